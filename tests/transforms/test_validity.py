"""What is written obeys ONNX's type rules, at its opset and IR version."""

import numpy as np
import onnx
import pytest
from onnx import helper

import aidge_onnx as ax
from tests.support.models import assert_same, parse, run_ort

X = np.float32([1, -2])
NEGATE = "g (float[2] x) => (float[2] y) { y = Neg (x) }"
BRANCHES = "If (c) <then_branch = t () => (float[2] a) { a = Neg (x) }, else_branch = e () => %s>"


def exported(graph, **versions):
    model = ax.export_onnx(graph, **versions)
    onnx.checker.check_model(model, full_check=True)
    return model


@pytest.mark.parametrize("opset", [None, 11])
@pytest.mark.parametrize(
    ("op", "operands"),
    [
        (ax.ops.Div(), [np.float64([2, 3])]),
        (ax.ops.Add(), [np.float16([2, 3])]),
        (ax.ops.Max(), [X, np.int64([2, 3])]),
        (ax.ops.Concat(0), [np.int32([1])]),
        (ax.ops.Gather(), [X]),
        (ax.ops.Not(), []),
        (ax.ops.Add(), [np.float32([1, 2, 3])]),
    ],
)
def test_a_new_node_that_cannot_take_its_inputs_is_named(op, operands, opset):
    graph = ax.load_onnx(parse(NEGATE))
    graph.insert(graph.inputs[0], op, *operands, name="it")
    with pytest.raises(ax.AidgeError, match="node 'it'"):
        ax.export_onnx(graph, opset=opset)


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (float[2] y) { [it] y = Add (x, w) }",
        """g (float[2] x, bool c) => (float[2] y) { y = If (c) <
            then_branch = t () => (float[2] a) { [it] a = Add (x, w) },
            else_branch = e () => (float[2] b) { b = Neg (w) }> }""",
        """g (float[2] x) => (float[2] y) { y = mine.F (x, w) }
        <domain: "mine", opset_import: ["": 21]> F (p, q) => (r) { [it] r = Add (p, q) }""",
    ],
)
def test_an_old_node_that_an_edit_gave_other_types_is_named(text):
    graph = ax.load_onnx(parse(text, domains={"mine": 1}, w=X))
    graph.insert(graph.inputs[0], ax.ops.Cast("float64"))
    with pytest.raises(ax.AidgeError, match="node 'it'"):
        ax.export_onnx(graph)


def test_an_old_node_is_respelled_for_a_dtype_that_its_opset_lacks():
    graph = ax.load_onnx(parse("g (float[2] x) => (float[2] y) { y = Relu (x) }", 13, 7))
    graph.insert(graph.inputs[0], ax.ops.Cast("int32"))
    assert_same(run_ort(exported(graph), {"x": X}), [np.int32([1, 0])])


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x, bool c) => (float[7, 7] y) <float[3] a> { a = Neg (x)  y = Add (a, x) }",
        """g (float[2] x, bool c) => (float[N] y) { y = If (c) <
            then_branch = t () => (float[N] a) { a = Neg (x) },
            else_branch = e () => (float[N] b) {
                s = Shape (x)  m = Add (s, s)  n = Abs (m)  r = Reshape (x, n)  b = Add (r, x)
        }> }""",
    ],
)
def test_sloppy_files_that_onnxruntime_takes_are_written(text):
    model, feeds = parse(text), {"x": X, "c": np.array(True)}
    assert ax.export_onnx(ax.load_onnx(model)) == model
    assert_same(run_ort(ax.export_onnx(ax.load_onnx(model), opset=11), feeds), run_ort(model, feeds))


@pytest.mark.parametrize(
    "node",
    [
        BRANCHES % "(float[4] b) { b = Tile (x, k) }",
        BRANCHES % "(float[N] b) { b = Neg (z) }",
        "Loop (n, c) <body = b (int64 i, bool p) => (bool q, int64 s) { q = Identity (p)  s = Identity (i) }>",
    ],
)
def test_control_flow_that_opset_10_cannot_hold(node):
    text = f"g (float[2] x, float[N] z, bool c) => (y) {{ [it] y = {node} }}"
    with pytest.raises(ax.AidgeError, match=r"node 'it'.*\n.*works is 11"):
        ax.export_onnx(ax.load_onnx(parse(text, n=np.int64(2), k=np.int64([2]))), opset=10)


def test_integers_in_a_function_at_an_opset_whose_constants_are_floats():
    model = parse(
        """g (float[2] x) => (float[2, 1] y) { y = mine.F (x) }
        <domain: "mine", opset_import: ["": 21]>
        F (p) => (q) { s = Constant <value_ints = [-1, 1]> ()  q = Reshape (p, s) }""",
        domains={"mine": 1},
    )
    assert_same(run_ort(exported(ax.load_onnx(model), opset=8), {"x": X}), [X[:, None]])


def test_an_equivalent_trusts_no_declared_shape():
    model = parse(
        """g (float[2] x) => (float[N] z, int64[3, 1] y) { z, y = Loop (n, go, x) <body =
            b (int64 i, bool c, float[2] v) => (bool d, float[M] w, int64[1] s) {
                d = Identity (c)  w = Concat <axis = 0> (v, x)  s = Shape <end = 1> (v)
        }> }""",
        n=np.int64(3),
        go=np.True_,
    )
    assert run_ort(ax.export_onnx(ax.load_onnx(model), opset=13), {"x": X})[1].tolist() == [[2], [4], [6]]


def sharded():
    model = parse("g (float[2] x) => (float[1] y) { y = ReduceSum (x, axes) }", ir_version=11, axes=np.int64([0]))
    model.configuration.add(name="pair", num_devices=2)
    specs = model.graph.node[0].device_configurations.add(configuration_id="pair").sharding_spec
    for name in "x", "axes", "y":
        specs.add(tensor_name=name, device=[0, 1])
    return model


def test_sharding_follows_its_tensors_and_needs_ir_11():
    graph = ax.load_onnx(sharded())
    assert ax.export_onnx(graph) == sharded()
    model = exported(ax.rename(graph, {"x": "y", "y": "x"}), opset=11)
    assert [spec.tensor_name for spec in model.graph.node[0].device_configurations[0].sharding_spec] == ["y", "x"]
    assert model.ir_version == 11
    with pytest.raises(ax.AidgeError, match="several devices"):
        ax.export_onnx(graph, ir_version=10)


def test_a_training_algorithm_follows_a_new_name():
    model = parse("g (float[2] x) => (float[2] y) { y = Mul (x, w) }", w=X)
    info = model.training_info.add(
        algorithm=helper.make_graph([helper.make_node("Sub", ["w", "y"], ["next"])], "a", [], [])
    )
    info.update_binding.add(key="w", value="next")
    info.initialization_binding.add(key="w", value="w")
    (info,) = ax.export_onnx(ax.rename(ax.load_onnx(model), {"w": "gain", "y": "out"})).training_info
    assert info.algorithm.node[0].input == ["gain", "out"]
    assert [(e.key, e.value) for e in (*info.update_binding, *info.initialization_binding)] == [
        ("gain", "next"),
        ("gain", "w"),
    ]
    with pytest.raises(ax.AidgeError, match="training algorithm has taken it"):
        ax.rename(ax.load_onnx(model), {"w": "next"})


def test_the_ir_version_must_hold_the_dtypes_in_functions():
    model = parse(
        """g (float[2] x) => (float[2] y) { y = mine.F <via = 22> (x) }
        <domain: "mine", opset_import: ["": 21]>
        F <via> (p) => (q) { n = Cast <to: int = @via> (p)  q = Cast <to = 1> (n) }""",
        domains={"mine": 1},
    )
    with pytest.raises(ax.AidgeError, match="int4 tensor in the function 'F'"):
        ax.export_onnx(ax.load_onnx(model), ir_version=9)
