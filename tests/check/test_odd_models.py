"""What `forward` runs can be checked."""

import ctypes

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import aidge_onnx as ax
from aidge_onnx.check.passes.yardstick import TOGETHER
from aidge_onnx.check.verdict.difference import relative_gap
from tests.support.models import parse
from tests.support.too_new import skip_if_older

SPARSE = helper.make_sparse_tensor(
    numpy_helper.from_array(np.float32([1, 2]), "s"), numpy_helper.from_array(np.array([1, 5])), [2, 3]
)


def info(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 3])


@pytest.mark.parametrize("place", ["graph", "branch"])
@pytest.mark.parametrize("returned", ["s", "t"])
@pytest.mark.parametrize("is_node", [True, False])
def test_a_sparse_constant(is_node, returned, place):
    nodes = [helper.make_node("Constant", [], ["s"], sparse_value=SPARSE)] * is_node
    nodes.append(helper.make_node("Neg", ["s"], ["t"]))
    body = helper.make_graph(nodes, "body", [], [info(returned)], sparse_initializer=[] if is_node else [SPARSE])
    model = parse("g (bool c) => (float[2,3] y) { y = Abs(r) }")
    if place == "branch":
        model.graph.node.insert(0, helper.make_node("If", ["c"], ["r"], then_branch=body, else_branch=body))
    else:
        model.graph.node[0].input[0] = "t"
        body.node.extend(model.graph.node)
        body.output.append(info("y"))
        model.graph.CopyFrom(body)
    report = ax.compare(model)
    assert report.ok and report.outputs, report.to_text()


def test_a_model_without_outputs_gets_a_report():
    assert not ax.compare(parse("g (float[2] x) => () { y = Neg(x) }")).faults


def test_a_node_that_onnxruntime_fails_on_in_a_branch_leaves_the_others_judged():
    pool = 'AveragePool<kernel_shape=[2,2], dilations=[2,2], auto_pad="SAME_UPPER">'
    model = parse(f"""g (bool c, float[1,1,6,6] x) => (float[1,1,6,6] y) {{ [first] t = Neg(x)
        y = If(c) <then_branch = a () => (float[1,1,6,6] u) {{ u = {pool}(t) }},
                   else_branch = b () => (float[1,1,6,6] v) {{ v = Abs(t) }}> }}""")
    report = ax.compare(model, {"c": np.array(True), "x": np.ones((1, 1, 6, 6), np.float32)}, "reference")
    assert report.ok and report.nodes[0].verdict == "agreed", report.to_text()


@pytest.mark.parametrize("in_branch", [False, True])
@pytest.mark.parametrize(
    "call", ["Bernoulli(t)", "Range(one, t, one)", "RoiAlign(image, rois, first)"], ids=lambda call: call[:5]
)
def test_inputs_without_a_result_are_neither_a_fault_nor_a_pass(call, in_branch, backend):
    if call.startswith("RoiAlign"):
        skip_if_older()  # which makes up a result
    body = f"rois = Mul(t, box)  r = {call}  y = ReduceSum<keepdims=0>(r)"
    if in_branch:
        body = f"""y = If(yes) <then_branch = a () => (float u) {{ {body.replace("y =", "u =")} }},
            else_branch = b () => (float v) {{ v = Neg(t) }}>"""
    weights = {"one": np.float32(1), "image": np.ones((1, 1, 4, 4), np.float32), "box": np.float32([[1, 1, 2, 2]])}
    model = parse(f"g (float x) => (float y) {{ t = Abs(x)  {body} }}", first=[0], yes=np.array(True), **weights)
    report = ax.compare(model, {"x": np.array(np.inf, np.float32)}, backend)
    assert not report.ok and not report.faults and str(report).startswith("NO RESULT"), report.to_text()
    assert report.nodes[0].verdict == "agreed"


@pytest.mark.usefixtures("scratch_registry")
def test_a_kernel_that_raises_is_a_fault_where_onnxruntime_has_none():
    ax.register_forward(ax.ops.Tanh, backend="mine")(lambda op, x: 1 / 0)
    model = parse("g (float[4] x) => (float[4] y) { b = Cast<to=16>(x)  [act] t = Tanh(b)  y = Cast<to=1>(t) }")
    assert [node.label for node in ax.compare(model, backend="mine").faults] == ["act"]


@pytest.mark.usefixtures("scratch_registry")
@pytest.mark.parametrize("read", ["x", "s"])
def test_native_code_that_writes_to_its_input_is_blamed_and_not_the_next_reader(read):
    @ax.register_forward(ax.ops.Tanh, backend="mine")
    def tanh(op, x):
        y = np.tanh(x)
        ctypes.memset(x.ctypes.data, 0, x.nbytes)
        return y

    model = parse(f"g (float[4] x) => (float[4] y) {{ s = Abs(x)  [act] t = Tanh({read})  y = Add(t, {read}) }}")
    report = ax.compare(model, {"x": (x := np.float32([1, 2, 3, 4]))}, "mine")
    assert [(node.label, node.reason) for node in report.faults] == [("act", "its kernel writes to an input")]
    assert x.tolist() == [1, 2, 3, 4]


def test_subnormal_outputs_are_no_fault(backend):
    model = parse("g (float[3] x) => (float[3] y) { t = Tanh(x)  y = Neg(t) }")
    assert ax.compare(model, {"x": np.float32([1.53e-41, -4e-42, 7e-42])}, backend).ok


@pytest.mark.parametrize("theirs", [[1, 2, 3, 1e9], [1, 1e9, 1e9, 1e9], [1, 0, 0, 1e9], [1, 1, 1, 1]])
def test_half_a_percent_parts_two_outputs_whatever_lies_beside_it(theirs):
    assert relative_gap(np.float32(theirs) * np.float32([1.005, 1, 1, 1]), np.float32(theirs)) > TOGETHER
