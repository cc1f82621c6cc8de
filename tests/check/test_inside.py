"""Functions, Composites and control flow are judged inside, and a fault is that of the inner node."""

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.check.reduce import reduce
from tests.support.faults import noise, scaled, spoil
from tests.support.models import one_node, parse, run

pytestmark = pytest.mark.usefixtures("scratch_registry")


def with_functions(graph, *functions):
    header = '<domain: "my", opset_import: ["": 21, "my": 1]>'
    text = f'<ir_version: 10, opset_import: ["": 21, "my": 1]> {graph}' + "".join(header + each for each in functions)
    return onnx.parser.parse_model(text)


def masked_scores():
    return with_functions(
        """g (float[4,8] q, float[8,4] k) => (float[4,4] p) <float[4] mask = {0, 0, 0, -1e9}> {
            [outer] s = my.Masked(q, k, mask)  [softmax] p = Softmax(s) }""",
        "Masked (q, k, mask) => (s) { [inner] raw = my.Scores(q, k)  [mask] s = Add(raw, mask) }",
        "Scores (q, k) => (s) { [product] s = MatMul(q, k) }",
    )


def test_the_nodes_of_a_function_are_listed_before_its_call(backend):
    report = ax.compare(masked_scores(), backend=backend)
    assert report.passes(strict=True)
    labels = [node.label for node in report.nodes]
    assert labels == ["outer/inner/product", "outer/inner", "outer/mask", "outer", "softmax"]


@pytest.mark.parametrize("factor", [0, 1.005])
def test_a_fault_in_a_function_is_the_inner_node_s(factor):
    spoil(ax.ops.MatMul, "mine", scaled(factor))
    assert [node.label for node in ax.compare(masked_scores(), backend="mine").faults] == ["outer/inner/product"]
    assert [node.op_type for node in reduce(masked_scores(), backend="mine").model.graph.node] == ["MatMul"]


def test_rounding_inside_a_function_is_no_fault_where_it_cancels(backend):
    model = with_functions(
        "g (float[64] x) => (float[64] y) { y = my.Noise(x) }",
        "Noise (x) => (y) { e = Exp(x)  l = Log(e)  y = Sub(l, x) }",
    )
    ax.compare(model, backend=backend).raise_for_fault()


@pytest.mark.parametrize("mask", [-1e9, -1e30])
def test_a_row_that_is_wholly_masked_does_not_widen_the_tolerance(backend, mask):
    inputs = [noise(1, 3, 8, seed=seed) for seed in range(3)] + [None, np.zeros((1, 3), np.int32)]
    model = one_node("MultiHeadAttention", inputs, 1, domain="com.microsoft", num_heads=2, mask_filter_value=mask)
    ax.compare(*model, backend).raise_for_fault()
    (right,) = run(*model)
    ax.register_forward(ax.ops.MultiHeadAttention, "mine")(lambda op, *inputs: right * np.float32(1.005))
    assert [node.op_type for node in ax.compare(*model, "mine").faults] == ["MultiHeadAttention"]


def test_a_composite_lists_only_the_inner_node_that_is_wrong(backend):
    model = one_node(
        "SkipLayerNormalization", [noise(1, 3, 8), noise(1, 3, 8, seed=1), noise(8)], 1, domain="com.microsoft"
    )
    assert [node.verdict in ("agreed", "rounding") for node in ax.compare(*model, backend).nodes] == [True]
    spoil(ax.ops.Add, "mine", scaled(1.005))  # the normalisation all but hides it
    assert [node.op_type for node in ax.compare(*model, "mine").faults] == ["Add"]


def test_a_composite_that_is_defined_wrongly_is_itself_the_fault(monkeypatch):
    monkeypatch.setattr(ax.ops.QuickGelu, "define", lambda op, g, x: g.add(ax.ops.Tanh(), x))
    report = ax.compare(*one_node("QuickGelu", [noise(8)], 1, domain="com.microsoft"))
    assert [node.op_type for node in report.faults] == ["QuickGelu"]


@pytest.mark.parametrize("at_a_threshold", [False, True])
def test_a_loop_that_drops_a_turn_is_no_tie(at_a_threshold):
    model = parse(
        """g (float[64] x) => (float[64] y) { [loop] y = Loop(n, yes, x) <body = b (int64 i, bool c, float[64] v)
            => (bool on, float[64] w) { t = Tanh(v)  w = Add(v, t)  s = ReduceSum<keepdims=0>(w)  on = Less(s, big)
            unused = Floor(t) }> }""",
        n=np.int64(4),
        yes=np.array(True),
        big=np.float32(1e6),
    )

    @ax.register_forward(ax.ops.Loop, "mine")
    def loop(op, turns, go, *state, bodies):
        for turn in range(int(turns) - 1):
            go, *state = bodies["body"](np.array(turn), go, *state)
        return tuple(state)

    feeds = {"x": noise(64) * (9 if at_a_threshold else 1)}
    assert [node.label for node in ax.compare(model, feeds, "mine").faults] == ["loop"]


def test_a_stale_shape_on_an_if_does_not_stop_the_check(backend):
    model = parse(
        """g (float[2,3] x) => (float[6] y) { y = If(yes) <then_branch = t () => (u) { u = Neg(x) },
            else_branch = e () => (v) { v = Reshape(x, flat) }> }""",
        yes=np.array(True),
        flat=[6],
    )
    assert ax.compare(model, backend=backend).ok
