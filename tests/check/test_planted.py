"""A sample of benchmarks/planted_operators.py, and each kind of accuracy on operators that it was not made for."""

from typing import get_args

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import aidge_onnx as ax
from aidge_onnx.core.accuracy import Kind
from aidge_onnx.core.operator import OPERATORS
from tests.support.faults import fuse_all, next_float, noise, scaled, spoil
from tests.support.models import one_node, parse
from tests.support.planting.templates import SETTINGS
from tests.support.planting.trial import FAULTS, trials

pytestmark = pytest.mark.usefixtures("scratch_registry")

SAMPLE = [("", name) for name in ("LogSoftmax", "MatMul", "LayerNormalization", "Resize")]
X = np.abs(noise(3, 4)) + 1
ODD_NODES = {
    "a scalar": ("Exp", [np.float32(2)], {}),
    "an empty input": ("ReduceProd", [X[:0]], {}),
    "integers": ("DequantizeLinear", [np.int8([-3, 5]), np.float32(0.1)], {}),
    "a condition": ("Where", [X > 2, X, X[0]], {}),
    "an input left out": ("Clip", [X, None, np.float32(2)], {}),
    "other shapes": ("MatMul", [X.astype(np.float64), X[0].astype(np.float64)], {}),
    "bfloat16": ("Cast", [X.astype(ml_dtypes.bfloat16)], {"to": 1}),
}


@pytest.mark.thorough
@pytest.mark.parametrize("operator", [*SAMPLE, ("com.microsoft", "FusedGemm")], ids=lambda operator: operator[1])
def test_faults_are_pinned_and_right_kernels_pass(operator):
    outcomes = [outcome for setting in SETTINGS for outcome in trials(operator, setting, seed=0, on_cpu=0)]
    assert sum(outcome.kernel in FAULTS for outcome in outcomes) >= 8
    assert not [outcome for outcome in outcomes if not outcome.is_right]


@pytest.mark.parametrize("kind", sorted(set(get_args(Kind)) - {"exact"}))
def test_every_kind_of_accuracy_takes_any_inputs(kind, monkeypatch):
    for case, (op_type, inputs, attributes) in ODD_NODES.items():
        op_class = OPERATORS["", op_type]
        monkeypatch.setattr(op_class, "accuracy", ax.Accuracy(kind, ulps=4, floor=1))
        for change, wrong in (next_float, False), (scaled(1.1), True):
            spoil(op_class, "mine", change)
            assert bool(ax.compare(*one_node(op_type, inputs, **attributes), "mine").faults) == wrong, case


def test_an_activation_that_saturates_hides_no_fault():
    node = one_node("FusedGemm", [X * 1e9, X.T], 1, domain="com.microsoft", activation="Tanh")
    ax.register_forward(ax.ops.FusedGemm, "mine")(lambda op, a, b: np.tanh(a @ b) * np.float32(0.995))
    assert ax.compare(*node, "mine").nodes[0].verdict == "fault"


def test_nor_does_the_rounding_of_what_is_fused_before_it(monkeypatch):
    text = """g (float[3, 4] x) => (float[3, 3] y) {
        t = Mul(x, x) y = com.microsoft.FusedGemm<activation = "Tanh">(t, w)
    }"""
    ax.register_forward(ax.ops.FusedGemm, "fusing")(lambda op, a, b: np.tanh(a @ b) * np.float32(0.995))
    fuse_all(monkeypatch, lambda y: y)
    report = ax.compare(parse(text, domains={"com.microsoft": 1}, w=X.T * 1e9), {"x": X}, "fusing")
    assert [node.op_type for node in report.faults] == ["FusedGemm"]


@pytest.mark.parametrize("constants", [(), (1, 2, 3, 4)])
def test_onnxruntime_does_not_change_the_statistics_that_it_is_given(constants):
    inputs = [X, *(np.ones(4, np.float32) for _ in range(4))]
    model, feeds = one_node("BatchNormalization", inputs, outputs=3, constants=constants, training_mode=1)
    model.graph.node.append(helper.make_node("Neg", ["y1"], ["z"]))
    model.graph.output[1].name = "z"
    assert ax.compare(model, feeds, "reference").ok
    assert all((x == 1).all() for x in inputs[1:])
