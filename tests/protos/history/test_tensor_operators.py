"""What an older or newer opset can say of the element-wise, shape and indexing operators, and what it cannot."""

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.protos.operators import spell
from tests.support.drawn import int64, tensor
from tests.support.models import assert_same, one_node, run

X = tensor((2, 3, 4))


def loaded(op_type, inputs, opset, **attributes):
    model, feeds = one_node(op_type, inputs, opset, constants=range(1, len(inputs)), **attributes)
    return ax.load_onnx(model), model, feeds


@pytest.mark.parametrize(
    ("op_type", "inputs", "opset", "attributes"),
    [
        ("Add", [X, tensor(3)], 1, {"broadcast": 1, "axis": 1, "consumed_inputs": [0, 0]}),
        ("Add", [X, tensor(4)], 6, {"broadcast": 1}),
        ("Add", [X, X], 6, {"broadcast": 0, "axis": 2}),
        ("Less", [X, X], 1, {}),
        ("PRelu", [X, tensor(3)], 6, {}),
        ("Selu", [X], 1, {}),
        ("Clip", [X], 1, {"max": 1.0}),
        ("Clip", [X.astype(np.float64)], 6, {"min": 0.1}),
        ("Clip", [X.astype(np.float16)], 6, {}),
        ("Softmax", [X], 1, {}),
        ("Softmax", [X], 9, {"axis": -1}),
        ("ReduceMax", [X], 1, {"axes": [-1]}),
        ("Reshape", [X], 1, {"shape": [0, -1]}),
        ("Concat", [X, X], 1, {}),
        ("Split", [X], 1, {"outputs": 2}),
        ("Split", [X], 2, {"outputs": 2, "axis": 1, "split": [1, 2]}),
        ("Split", [X], 13, {"outputs": 2}),
        ("Split", [X], 18, {"outputs": 2, "axis": 1, "num_outputs": 2}),
        ("Pad", [X], 1, {"paddings": [0, 0, 1, 0, 0, 2], "value": 0.1}),
        ("Pad", [X], 2, {"pads": [0, 0, 1, 0, 0, 2], "mode": "edge"}),
        ("TopK", [X], 1, {"outputs": 2, "k": 2}),
        ("OneHot", [int64(1), np.int64(2), tensor(2)], 9, {}),
    ],
)
def test_a_node_is_written_back_as_it_was(op_type, inputs, opset, attributes):
    graph, model, _ = loaded(op_type, inputs, opset, **attributes)
    assert not isinstance(graph.nodes[0].op, ax.GenericOperator)
    assert ax.export_onnx(graph).graph.node == model.graph.node


@pytest.mark.parametrize(
    ("op_type", "inputs", "opset", "attributes", "target", "written"),
    [
        ("Add", [X, tensor(4)], 6, {"broadcast": 1}, 21, {}),
        ("Selu", [X], 1, {}, 7, {"alpha": np.float32(1.6732), "gamma": np.float32(1.0507)}),
        ("Clip", [X.astype(np.float64), np.float64(1)], 21, {}, 7, {"min": 1, "max": np.inf}),
        ("Softmax", [X], 21, {}, 9, {"axis": 2}),
        ("Softmax", [tensor((2, 5, 1, 1))], 9, {}, 21, {"axis": 1}),
        ("ReduceSum", [X, int64(-1)], 21, {"noop_with_empty_axes": 1}, 9, {"axes": [2]}),
        ("ReduceSum", [X, int64()], 21, {}, 11, {}),
        ("Unsqueeze", [X, int64(-1, 0)], 21, {}, 9, {"axes": [4, 0]}),
        ("Reshape", [X, int64(6, 4)], 21, {"allowzero": 1}, 13, {}),
        ("Split", [X], 13, {"outputs": 2}, 18, {"num_outputs": 2}),
        ("Split", [X], 18, {"outputs": 2, "axis": -2, "num_outputs": 2}, 9, {"axis": 1, "split": [2, 1]}),
        ("Pad", [X, int64(1, 2), None, int64(-2)], 21, {}, 9, {"pads": [0, 1, 0, 0, 2, 0]}),
        ("Gather", [X, int64(-1, 0)], 21, {}, 9, {}),
        ("TopK", [X, int64(2)], 21, {"outputs": 2}, 9, {"k": 2}),
    ],
)
def test_a_node_keeps_its_meaning_at_another_opset(op_type, inputs, opset, attributes, target, written):
    graph, _, feeds = loaded(op_type, inputs, opset, **attributes)
    moved = ax.export_onnx(graph, opset=target)
    (node,) = (node for node in moved.graph.node if node.op_type != "Constant")
    assert {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute} == written
    assert_same(run(moved, feeds), run(graph, feeds))


@pytest.mark.parametrize(
    ("op_type", "inputs", "opset", "attributes", "target"),
    [
        ("Add", [X, tensor((3, 1))], 21, {}, 6),
        ("Add", [tensor(4), X], 21, {}, 6),
        ("Add", [X, tensor(3)], 6, {"broadcast": 1, "axis": 1}, 7),
        ("PRelu", [X, tensor(4)], 21, {}, 6),
        ("PRelu", [X, tensor(3)], 6, {}, 7),
        ("Sum", [X, tensor(4)], 21, {}, 7),
        ("Mod", [X, X], 28, {}, 21),
        ("Clip", [X.astype(np.float64), np.float64(0.1)], 21, {}, 10),
        ("Clip", [X, np.float32(1), np.float32(0)], 21, {}, 10),
        ("Softmax", [X], 21, {"axis": 1}, 12),
        ("Softmax", [X], 12, {"axis": 1}, 13),
        ("ReduceSum", [X], 21, {"noop_with_empty_axes": 1}, 12),
        ("ArgMax", [X], 21, {"select_last_index": 1}, 11),
        ("Reshape", [tensor((0, 2)), int64(3, 0)], 21, {"allowzero": 1}, 13),
        ("Pad", [tensor(2), int64(1, 1)], 21, {"mode": "wrap"}, 18),
        ("Tile", [X, np.float32(2), np.float32(0)], 1, {}, 6),
        ("Tile", [X, int64(1, 1, 2)], 6, {}, 5),
        ("ScatterND", [tensor(2), int64(0), tensor(())], 21, {"reduction": "max"}, 16),
        ("TopK", [X, int64(2)], 21, {"outputs": 2, "largest": 0}, 10),
        ("OneHot", [int64(1), np.int64(2), tensor(2)], 11, {}, 9),
        ("OneHot", [int64(1), np.int64(2), tensor(2)], 9, {}, 11),
    ],
)
def test_what_an_opset_cannot_say_in_one_node_is_not_written(op_type, inputs, opset, attributes, target):
    graph, _, _ = loaded(op_type, inputs, opset, **attributes)
    with pytest.raises(Inexpressible):
        spell(graph.nodes[0], target)


def test_a_node_that_joins_a_graph_of_opset_6_asks_for_broadcasting():
    graph, _, _ = loaded("Add", [X, tensor((3, 4))], 21)
    assert spell(graph.nodes[0], 6).attributes == {"broadcast": 1}
