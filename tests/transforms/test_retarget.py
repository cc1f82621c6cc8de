import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.support.models import assert_same, parse, run_ort

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)


def retarget(model, feeds=None, **versions):
    result = ax.export_onnx(ax.load_onnx(model), **versions)
    onnx.checker.check_model(result, full_check=True)
    assert_same(run_ort(result, feeds or {"x": X}), run_ort(model, feeds or {"x": X}), 1e-5, 1e-6)
    return result


def kinds(holder):
    return [node.op_type for node in holder.node]


def test_a_rewritten_node_hands_on_its_names_and_metadata():
    model = parse("g (float[N, 3, 4] x) => (float[N, 3, 4] y) { [soft] a = Softmax <axis = 1> (x) [n] y = Neg (a) }")
    model.graph.node[0].doc_string = "kept"
    graph = retarget(model, opset=11).graph
    assert kinds(graph) == ["Transpose", "Softmax", "Transpose", "Neg"]
    assert (graph.node[2].name, graph.node[2].output, graph.node[2].doc_string) == ("soft", ["a"], "kept")
    assert (graph.node[3], graph.input, graph.output) == (model.graph.node[1], model.graph.input, model.graph.output)


def test_the_graph_itself_is_left_alone():
    model = parse("g (float[2] x) => (float[2] y) { y = Gelu (x) }")
    graph = ax.load_onnx(model)
    assert ax.export_onnx(graph, opset=11) == ax.export_onnx(graph, opset=11)
    assert ax.export_onnx(graph) == model


def test_constants_that_became_attributes_are_gone_and_no_others():
    model = parse(
        """g (float[2, 3, 4] x) => (float[1, 2, 1, 1] y, int64[1] z) {
            one = Constant <value_int = 1> ()  axes = Unsqueeze (one, zero)  two = Constant <value_ints = [2]> ()
            a = ReduceSum (x, axes)  b = ReduceSum (a, two)  y = Unsqueeze (b, shared)  z = Neg (shared)
        }""",
        zero=np.int64([0]),
        shared=np.int64([0]),
        unused=np.int64([0]),
    )
    graph = retarget(model, opset=11).graph
    assert kinds(graph) == ["ReduceSum", "ReduceSum", "Unsqueeze", "Neg"]
    assert [tensor.name for tensor in graph.initializer] == ["shared", "unused"]


@pytest.mark.parametrize(("source", "target"), [(21, 11), (11, 21)])
def test_inside_subgraphs(source, target):
    model = parse(
        """g (float[2, 3, 4] x, bool c) => (float[2, 3, 4] y) {
            y = If (c) <
                then_branch = t () => (float[2, 3, 4] a) { a = Softmax <axis = 1> (x) },
                else_branch = e () => (float[2, 3, 4] b) { b = LogSoftmax <axis = 0> (x) }>
        }""",
        source,
    )
    for condition in True, False:
        retarget(model, {"x": X, "c": np.array(condition)}, opset=target)


FUNCTIONS = """
g (float[2, 3, 4] x) => (float[2, 3, 4] y) {
    a = mine.Outer <along = 0> (x)  b = mine.Outer <along = 1> (a)  c = mine.Outer <along = 0> (b)
    y = mine.Leak <slope = 0.5> (c)
}
<domain: "mine", opset_import: ["": 21, "mine": 1]> Outer <along> (p) => (q) {
    r = mine.Inner <along: int = @along> (p)  q = Gelu (r)
}
<domain: "mine", opset_import: ["": 21]> Inner <along> (p) => (q) { q = Softmax <axis: int = @along> (p) }
<domain: "mine", opset_import: ["": 21]> Leak <slope> (p) => (q) { q = LeakyRelu <alpha: float = @slope> (p) }
<domain: "mine", opset_import: ["": 21]> Idle (p) => (q) { q = HardSwish (p) }
"""


def test_a_function_is_copied_for_each_body_that_its_calls_need():
    model = parse(FUNCTIONS, domains={"mine": 1})
    result = retarget(model, opset=11)
    functions = {function.name: function for function in result.functions}
    assert list(functions) == ["Outer", "Outer_1", "Inner", "Inner_1", "Leak"]
    assert kinds(result.graph) == ["Outer", "Outer_1", "Outer", "Leak"]
    assert functions["Leak"].node == model.functions[2].node
    assert {function.opset_import[0].version for function in result.functions} == {11}
    assert result.ir_version == 8


def test_functions_that_need_no_change_keep_their_attributes():
    model = parse(FUNCTIONS, domains={"mine": 1})
    result = retarget(model, opset=20)
    assert [function.node for function in result.functions] == [function.node for function in model.functions]


def test_recursion_is_refused():
    model = parse(
        """g (float x) => (float y) { y = mine.F (x) }
        <domain: "mine", opset_import: ["": 21, "mine": 1]> F (p) => (q) { q = mine.F (p) }""",
        domains={"mine": 1},
    )
    with pytest.raises(ax.AidgeError, match=r"call (itself|themselves)"):
        ax.export_onnx(ax.load_onnx(model), opset=13)


def test_a_refusal_lists_every_blocker_and_the_nearest_opset():
    model = parse(
        """g (int32[2] x, float[2] v, int64[1] axes) => (int32[2] y, float[1] z) {
            [flip] a = BitwiseNot (x)  y = mine.F (a)  [total] z = ReduceSum (v, axes)
        }
        <domain: "mine", opset_import: ["": 21]> F (p) => (q) { [inner] q = BitwiseOr (p, p) }""",
        domains={"mine": 1},
    )
    with pytest.raises(ax.AidgeError) as refusal:
        ax.export_onnx(ax.load_onnx(model), opset=11)
    assert str(refusal.value).splitlines()[1:] == [
        "  node 'flip' (BitwiseNot): it does not exist yet (it came in 18)",
        "  node 'inner' (BitwiseOr) in the function 'F': it does not exist yet (it came in 18)",
        "  node 'total' (ReduceSum): its axes must be a constant",
        "The nearest opset that works is 18.",
    ]


def test_an_unknown_operator_blocks_only_in_the_default_domain():
    text = "g (float[2] x) => (float[2] y) { [odd] y = %sMystery (x) }"
    assert ax.export_onnx(ax.load_onnx(parse(text % "a.", domains={"a": 2})), opset=13).opset_import[1].version == 2
    with pytest.raises(ax.AidgeError, match=r"'odd' \(Mystery\): its meaning is unknown.*\n.*works is 21"):
        ax.export_onnx(ax.load_onnx(parse(text % "")), opset=13)


def test_a_sequence_is_not_given_to_an_operator_too_old_for_it():
    model = parse("g (seq(float[2]) x) => (seq(float[2]) y) { y = Identity (x) }")
    with pytest.raises(ax.AidgeError, match=r"cannot be sequence.*\n.*works is 14"):
        ax.export_onnx(ax.load_onnx(model), opset=13)


@pytest.mark.parametrize(("versions", "ir_version"), [({"opset": 13}, 7), ({"ir_version": 4}, 4), ({"opset": 8}, 3)])
def test_leaving_ir_3_drops_the_weights_from_the_inputs(versions, ir_version):
    model = parse("g (float[4] w, float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Add (x, w) }", 7, 3, w=X[0, 0])
    result = retarget(model, **versions)
    assert result.ir_version == ir_version
    assert [info.name for info in result.graph.input] == (["x"] if ir_version > 3 else ["w", "x"])


def test_ir_3_lists_every_weight():
    model = parse("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = LayerNormalization (x, w) }", w=X[0, 0])
    graph = retarget(model, opset=8, ir_version=3).graph
    assert [info.name for info in graph.input[1:]] == [tensor.name for tensor in graph.initializer]


@pytest.mark.parametrize(("source", "target", "expected"), [((21, 10), 13, 7), ((21, 10), 7, 4), ((11, 9), 13, 9)])
def test_the_ir_version_follows_the_opset(source, target, expected):
    model = parse("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Neg (x) }", *source)
    assert retarget(model, opset=target).ir_version == expected


@pytest.mark.parametrize(
    ("versions", "message"),
    [
        ({"opset": 6}, "from 7 to 29"),
        ({"opset": 30}, "from 7 to 29"),
        ({"opset": "13"}, "whole number"),
        ({"ir_version": 0}, "from 3 to 14"),
        ({"ir_version": 8}, "cannot hold the int4 tensor 'x'. The lowest that can is 10"),
    ],
)
def test_versions_that_cannot_be(versions, message):
    with pytest.raises(ax.AidgeError, match=message):
        ax.export_onnx(ax.load_onnx(parse("g (int4[2] x) => (float[2] y) { y = Cast <to = 1> (x) }")), **versions)
