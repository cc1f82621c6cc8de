"""A rule leaves a node to its kernel only on purpose, and then leaves no trace."""

from dataclasses import replace

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Declined
from aidge_onnx.backends.cpu.rulebook import RULES
from tests.support.models import assert_same, parse, run
from tests.support.native import steps

MODEL = "g (float[3,4] x) => (y) { s = Softmax(x)  t = Tanh(s)  y = Transpose(t) }"
FEEDS = {"x": np.arange(12, dtype=np.float32).reshape(3, 4)}


@pytest.fixture
def with_rule(monkeypatch):
    def graph(function):
        monkeypatch.setitem(RULES, ops.Transpose, replace(RULES[ops.Transpose], function=function))
        return ax.load_onnx(parse(MODEL))

    return graph


@pytest.mark.parametrize("wrong", [lambda b, op, x: b.stored(x).at(0, 3), lambda b, op, x: x], ids=["view", "shape"])
def test_a_mistake_in_a_rule_is_not_taken_for_declining(wrong, with_rule):
    with pytest.raises(ax.AidgeError, match=r"Transpose node.*shape"):
        run(with_rule(wrong), FEEDS, "cpu")


def test_what_a_declining_rule_has_stored_is_taken_back(with_rule):
    def at_once(b, op, x):
        raise Declined

    def after_storing(b, op, x):
        home = b.write(x, b.scratch((300, 400), x.dtype).sliced({0: range(3), 1: range(4)}))
        b.store([(home, home + 1)])
        raise Declined

    def plan(graph):
        assert_same(run(graph, FEEDS, "cpu"), run(graph, FEEDS), atol=1e-6)
        return [step.kernel for step in steps(graph, FEEDS)], ax.Scheduler(graph).memory_plan().peak_bytes

    assert plan(with_rule(after_storing)) == plan(with_rule(at_once))


def test_exponents_that_differ_are_left_to_the_kernel(backend):
    model = parse("g (float[2] x) => (y) { y = Pow(x, e) }", e=np.float32([2, 3]))
    assert_same(run(model, {"x": np.float32([3, 2])}, backend), [np.float32([9, 8])])
