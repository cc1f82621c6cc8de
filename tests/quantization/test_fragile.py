"""What rounding would break, and not just blur, stays in float."""

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.quantization.report import measure
from tests.support.models import parse, run_ort

pytestmark = pytest.mark.parametrize("scheme", ["pow2", "affine"])
RANDOM = np.random.default_rng(0)
X, W, TABLE = (RANDOM.normal(size=shape).astype(np.float32) for shape in [(8, 8), (8, 8), (3000, 8)])
SEEN = np.tri(8, dtype=np.float32)
ATTENTION = "s = MatMul(x, w) t = Add(s, mask) p = Softmax(t) y = MatMul(p, w)"


def reasons_when_accurate(body, scheme, sample, unseen=None, **weights):
    inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in sample.items())
    model = parse(f"g ({inputs}) => (float[8,8] y) {{ {body} }}", 17, w=W, **weights)
    graph, feeds = ax.load_onnx(model), unseen or sample
    quantized = ax.quantize(graph, [sample], scheme=scheme)
    (expected,), (actual,) = run_ort(model, feeds), run_ort(ax.export_onnx(quantized), feeds)
    assert np.linalg.norm(actual - expected) < 0.1 * np.linalg.norm(expected)
    in_float = measure(graph, quantized, [feeds]).in_float
    assert not {"MatMul", "Gemm"} & {node.op_type for node in in_float}
    return {node.reason for node in in_float}


@pytest.mark.parametrize("mask", [(1 - SEEN) * -1e4, (1 - SEEN) * -1e9, (1 - SEEN[3]) * -1e4])
def test_a_constant_mask_leaves_the_scores_their_digits(scheme, mask):
    assert "no scale covers both a mask and the scores" in reasons_when_accurate(ATTENTION, scheme, {"x": X}, mask=mask)


def test_a_mask_may_be_an_input(scheme):
    reasons_when_accurate(ATTENTION, scheme, {"x": X, "mask": (1 - SEEN) * -1e4})


def test_a_mask_that_hid_nothing_in_the_samples_still_hides(scheme):
    body = "f = Transpose(seen) hidden = Sub(one, f) mask = Mul(hidden, low) " + ATTENTION
    sample, unseen = {"x": X, "seen": np.ones_like(SEEN)}, {"x": X, "seen": SEEN}
    reasons_when_accurate(body, scheme, sample, unseen, one=np.float32(1), low=np.float32(-1e9))


def test_a_norm_keeps_its_epsilon(scheme):
    body = "a = MatMul(x, w) q = Mul(a, a) m = ReduceMean<axes = [1]>(q) v = Add(m, eps) d = Sqrt(v) y = Div(a, d)"
    sample = {"x": X * SEEN[6, :, None]}
    assert "rounding to 0 would give infinity" in reasons_when_accurate(body, scheme, sample, eps=np.float32(1e-6))


def test_the_log_of_a_small_probability_is_finite(scheme):
    reasons_when_accurate("s = MatMul(x, w) p = Softmax(s) y = Log(p)", scheme, {"x": X})


def test_indices_that_come_as_floats_are_exact(scheme):
    body = "n = Add(x, one) i = Cast<to = 7>(n) rows = Gather(table, i) y = MatMul(rows, w)"
    sample = {"x": np.arange(8, dtype=np.float32) * 401}
    assert "it calculates indices or sizes" in reasons_when_accurate(
        body, scheme, sample, one=np.float32(1), table=TABLE
    )


def test_weights_of_zero_leave_the_bias(scheme):
    reasons_when_accurate("y = Gemm(x, zeros, b)", scheme, {"x": X}, zeros=0 * W, b=W[0] / 200)


@pytest.mark.parametrize("body", ["a = Relu(x) y = Log(a)", "a = Add(x, x) y = Div(x, a)"])
def test_plain_layers_before_a_division_are_integer(scheme, body):
    graph = ax.load_onnx(parse(f"g (float[8,8] x) => (float[8,8] y) {{ {body} }}"))
    assert ax.quantize(graph, [{"x": X}], scheme=scheme).value("a").dtype == "int8"
