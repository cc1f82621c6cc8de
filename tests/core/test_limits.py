"""Each limit holds, names its variable, and gives way when that is set."""

import numpy as np
import onnx
import pytest
from onnx import helper

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.compile import specialise
from aidge_onnx.core.dtypes import as_dtype
from aidge_onnx.errors import LimitError, ModelError
from tests.support.drawn import int64
from tests.support.faults import noise
from tests.support.models import assert_same, one_node, parse, run

ONE = np.ones((), np.float32)
FEEDS = {"x": ONE, "c": np.array(True)}


def nested_ifs(levels):
    """Built in place, since protobuf copies no message that is deeper than it parses."""
    model = parse("g (float x, bool c) => (float y0) { }")
    graph = model.graph
    for level in range(levels):
        otherwise = onnx.parser.parse_graph(f"e () => (float z{level}) {{ z{level} = Identity(x) }}")
        graph.node.append(helper.make_node("If", ["c"], [f"y{level}"], else_branch=otherwise))
        graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = "t"
        graph.output.add(name=f"y{level + 1}")
    graph.node.append(helper.make_node("Neg", ["x"], [f"y{levels}"]))
    return model


def with_functions(main, levels, body):
    """`body` is the text of each function, in which F stands for the one before it."""
    texts = ["b = Neg(a)", *(body.replace("F", f"my.f{level}") for level in range(levels))]
    head = '<domain: "my", opset_import: ["": 21, "my": 1]>'
    functions = " ".join(f"{head} f{level} (a, c) => (b) {{ {text} }}" for level, text in enumerate(texts))
    return parse(f"g (float x, bool c) => (float y) {{ {main} }} {functions}", domains={"my": 1})


def test_subgraphs_nest_up_to_the_limit(backend):
    graph = ax.load_onnx(nested_ifs(30).SerializeToString())
    assert_same(run(ax.export_onnx(graph, opset=13), FEEDS, backend), [-ONE])


@pytest.mark.parametrize("levels", [31, 1000])
def test_deeper_subgraphs_are_refused(levels):
    with pytest.raises(LimitError, match=r"nesting of subgraphs needs 31 levels.*AIDGE_ONNX_MAX_NESTING"):
        ax.load_onnx(nested_ifs(levels))


def test_a_file_that_is_too_deep_for_protobuf_says_so():
    with pytest.raises(ModelError, match="nests subgraphs deeper"):
        ax.load_onnx(nested_ifs(40).SerializeToString())


def test_subgraphs_built_in_python_are_limited_too():
    graph = ax.Graph()
    body, x = graph.subgraph(), graph.add_input("x", "float32", [])
    with pytest.raises(LimitError, match="nesting"):
        for _ in range(1000):
            body, inner = graph.subgraph(), body
            body.add_output(body.add(ops.SequenceMap(inner), x))


def test_the_nesting_can_be_raised_past_pythons_own_limit(monkeypatch, backend):
    monkeypatch.setenv("AIDGE_ONNX_MAX_NESTING", "150")
    assert_same(run(nested_ifs(150), FEEDS, backend), [-ONE])


def test_functions_and_subgraphs_nest_together():
    branch = (
        "b = If(c) <then_branch = t () => (float u) { u = F(a, c) }, else_branch = e () => (float v) { v = Abs(a) }>"
    )
    assert_same(run(with_functions("y = my.f14(x, c)", 14, branch), FEEDS), [-ONE])
    with pytest.raises(LimitError, match="nesting of subgraphs and functions"):
        run(with_functions("y = my.f15(x, c)", 15, branch), FEEDS)


def test_depth_counts_where_each_function_was_met_before():
    calls = " ".join(f"t{level} = my.f{level}(x, c)" for level in range(40))
    with pytest.raises(LimitError, match="nesting"):
        ax.Scheduler(ax.load_onnx(with_functions(f"{calls} y = Neg(t39)", 39, "b = F(a, c)")))


def test_functions_that_multiply_are_refused_before_they_are_expanded():
    tenfold = "t0 = F(a, c) " + " ".join(f"t{i + 1} = F(t{i}, c)" for i in range(8)) + " b = F(t8, c)"
    graph = ax.load_onnx(with_functions("y = my.f20(x, c)", 20, tenfold))
    assert len(ax.export_onnx(graph, opset=17).functions) == 21
    with pytest.raises(LimitError, match="AIDGE_ONNX_MAX_EXPANDED_NODES"):
        ax.Scheduler(graph)


def test_expansion_is_summed_over_calls(monkeypatch):
    graph = ax.load_onnx(with_functions("t = my.f1(x, c) y = my.f1(t, c)", 1, "t = F(a, c) b = F(t, c)"))
    monkeypatch.setenv("AIDGE_ONNX_MAX_EXPANDED_NODES", "7")
    with pytest.raises(LimitError, match="needs 8 nodes"):
        ax.Scheduler(graph)
    monkeypatch.setenv("AIDGE_ONNX_MAX_EXPANDED_NODES", "8")
    assert_same(run(graph, FEEDS), [ONE])


def test_recursion_is_refused_on_export_too():
    with pytest.raises(LimitError, match="may not call themselves"):
        ax.export_onnx(ax.load_onnx(with_functions("y = my.f1(x, c)", 1, "b = my.f1(a, c)")), opset=17)


TERABYTES = {
    "ConstantOfShape": [int64(1 << 20, 1 << 20)],
    "Expand": [ONE, int64(1 << 40)],
    "Tile": [ONE[None], int64(1 << 40)],
    "Pad": [ONE[None], int64(0, 1 << 40)],
    "Range": [*int64(0, 1 << 40, 1)],
    "Resize": [ONE[None], None, None, int64(1 << 40)],
    "OneHot": [int64(0), np.int64(1 << 40), np.float32([0, 1])],
    "Add": [np.zeros((1 << 19, 1), np.float32), np.zeros((1, 1 << 19), np.float32)],
}


@pytest.mark.parametrize("op_type", TERABYTES)
@pytest.mark.parametrize("constants", [(), range(4)], ids=["fed", "constant"])
def test_a_terabyte_is_refused_before_it_is_allocated(op_type, constants, backend):
    with pytest.raises(LimitError, match=r"node 'node'.*AIDGE_ONNX_MAX_TENSOR_BYTES"):
        run(*one_node(op_type, TERABYTES[op_type], constants=constants), backend)


@pytest.mark.parametrize(("op_type", "dtype", "result"), [("Conv", "float", "float"), ("ConvInteger", "int8", "int32")])
def test_a_convolution_whose_tensors_fit_does_without_scratch_that_does_not(op_type, dtype, result, monkeypatch):
    x, w = (noise(*shape).astype(as_dtype(dtype)) for shape in [(1, 32, 34, 34), (32, 32, 3, 3)])
    model = parse(f"g ({dtype}[1,32,h,34] x) => ({result}[1,32,?,32] y) {{ y = {op_type}(x, w) }}", w=w)
    (expected,) = run(model, {"x": x})
    monkeypatch.setenv("AIDGE_ONNX_MAX_TENSOR_BYTES", "200000")
    scheduler = ax.Scheduler(ax.load_onnx(model))
    for height in 34, 31:
        assert_same([scheduler.forward({"x": x[:, :, :height]})["y"]], [expected[:, :, : height - 2]], atol=1e-4)


def test_the_size_of_a_tensor_can_be_raised(monkeypatch, backend):
    model, feeds = one_node("Expand", [ONE, int64(100)])
    monkeypatch.setenv("AIDGE_ONNX_MAX_TENSOR_BYTES", "399")
    with pytest.raises(LimitError, match="needs 400 bytes"):
        run(model, feeds, backend)
    monkeypatch.setenv("AIDGE_ONNX_MAX_TENSOR_BYTES", "400")
    assert run(model, feeds, backend)[0].shape == (100,)
    monkeypatch.setenv("AIDGE_ONNX_MAX_TENSOR_BYTES", "1GB")
    with pytest.raises(ax.AidgeError, match="must be a whole number of bytes"):
        run(model, feeds, backend)


@pytest.mark.parametrize(("budget", "folded"), [(0, 0), (4000, 1), (11_999, 2)])
def test_what_is_past_the_budget_for_folding_runs_with_each_call(budget, folded, monkeypatch, backend):
    model = parse("g () => (float[1000] y) { a = Neg(w) b = Abs(a) y = Neg(b) }", w=np.ones(1000, np.float32))
    calls, fold = [], specialise.fold
    monkeypatch.setattr(specialise, "fold", lambda *arguments: calls.append(fold(*arguments)) or calls[-1])
    monkeypatch.setenv("AIDGE_ONNX_MAX_FOLDED_BYTES", str(budget))
    assert_same(run(model, {}, backend), [-np.ones(1000, np.float32)])
    assert len([results for results in calls if results]) == folded
    assert len(ax.simplify(ax.load_onnx(model)).nodes) == 3 - folded


LOOP = """g (int64 n, float[100] x) => (float[n, 100] y) { y = Loop(n, "") <body = b (int64 i, bool c) =>
    (bool d, float[100] z) { d = Identity(c)  z = Neg(x) }> }"""


@pytest.mark.parametrize(("variable", "limit"), [("ITERATIONS", 5), ("TENSOR_BYTES", 2000)])
def test_a_loop_stops_at_its_limits(variable, limit, monkeypatch, backend):
    monkeypatch.setenv(f"AIDGE_ONNX_MAX_{variable}", str(limit))
    x = np.ones(100, np.float32)
    assert run(parse(LOOP), {"n": np.array(5), "x": x}, backend)[0].shape == (5, 100)
    with pytest.raises(LimitError, match=f"Loop.*{variable}"):
        run(parse(LOOP), {"n": np.array(1 << 62), "x": x}, backend)
