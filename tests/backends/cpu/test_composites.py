"""The compiler is asked for a Composite before that is expanded."""

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Declined
from aidge_onnx.backends.cpu.loops.tensor import apply
from aidge_onnx.backends.cpu.native.maths import finite
from aidge_onnx.backends.cpu.rulebook import RULES, SINGLES, Rule
from aidge_onnx.ops.composite import Composite
from tests.support.models import assert_same, run
from tests.support.native import steps

X = np.float32([[1, 2, 3], [4, 5, 6]])


@ax.operator(onnx="")
class SquarePlusSelf(Composite):
    def define(self, g, x):
        return g.add(ops.Add(), g.add(ops.Mul(), x, x), x)


@pytest.fixture
def with_rule(monkeypatch):
    def graph(function):
        monkeypatch.setitem(RULES, SquarePlusSelf, Rule(function, SINGLES, elementwise=False))
        return ax.sequential([SquarePlusSelf()], dtype="float32", shape=X.shape)

    return graph


def feeds(graph, x):
    return {graph.inputs[0].name: x}


def kernels(graph):
    return [(step.backend, step.kernel) for step in steps(graph, feeds(graph, X))]


def test_a_rule_for_a_composite_runs_as_one_step(with_rule):
    graph = with_rule(lambda b, op, x: x * (x + 1))
    assert_same(run(graph, feeds(graph, X), "cpu"), [X * X + X])
    assert kernels(graph) == [("cpu", "SquarePlusSelf")]


def test_a_declining_rule_gives_the_expansion(with_rule):
    asked = []

    def declines(b, op, x):
        asked.append(op)
        raise Declined

    graph = with_rule(declines)
    assert_same(run(graph, feeds(graph, X), "cpu"), [X * X + X])
    assert asked == [SquarePlusSelf()]
    assert kernels(graph) == [("cpu", "Mul+Add")]


def test_a_call_that_generated_code_abandons_gives_the_result_of_the_expansion(with_rule):
    """The rule is wrong on purpose, to tell which of the two has answered."""
    graph = with_rule(lambda b, op, x: apply(finite, x) * 0)
    scheduler = ax.Scheduler(graph, "cpu")
    infinite = np.where(X == 2, np.inf, X)
    for x, expected in 2 * [(X, 0 * X), (X, 0 * X), (infinite, infinite * infinite + infinite)]:
        (y,) = scheduler.forward(feeds(graph, x)).values()
        assert_same([y], [expected])
