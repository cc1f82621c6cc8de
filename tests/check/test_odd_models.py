"""What `forward` runs can be checked."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import aidge_onnx as ax
from tests.support.models import parse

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
