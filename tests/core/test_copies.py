"""A weight's memory is the graph's alone, also after deepcopy and pickle."""

import copy
import pickle

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.core.types import SparseTensor
from tests.support.models import assert_same, parse, run

copiers = pytest.mark.parametrize(
    "copied",
    [copy.deepcopy, *(lambda x, protocol=protocol: pickle.loads(pickle.dumps(x, protocol)) for protocol in (2, 4, 5))],
    ids=["deepcopy", "pickle2", "pickle4", "pickle5"],
)
BRANCHING = """g (float[2] x, bool c) => (float[2] y, float[2] w, float[2] k, float[2] f) <float[2] w = {1, 2}> {
    k = Constant<value = float[2] {3, 4}>()
    f = Constant<value_floats = [5.0, 6.0]>()
    h = Add(x, w)
    y = If(c) <
        then_branch = t () => (float[2] u) <float[2] u = {7, 8}> {},
        else_branch = e () => (float[2] v) { v = Mul(h, k) }
    >
}"""


def flagged(path):
    owner = np.ones(4, np.float32)
    writer = owner.view()
    owner.flags.writeable = False
    return owner, writer


def broadcast(path):
    writer = np.ones(4, np.float32)
    return np.broadcast_to(writer, 4), writer


def buffered(path):
    memory = bytearray(np.ones(4, np.float32))
    return np.frombuffer(memoryview(memory).toreadonly(), np.float32), np.frombuffer(memory, np.float32)


def mapped(path):
    np.ones(4, np.float32).tofile(path)
    return np.memmap(path, np.float32, "r"), np.memmap(path, np.float32, "r+")


@pytest.mark.parametrize("source", [flagged, broadcast, buffered, mapped])
def test_read_only_memory_that_can_still_change_is_copied(source, tmp_path):
    view, writer = source(tmp_path / "data")
    graph = ax.Graph()
    graph.add_weight("set", np.zeros(4, np.float32))
    graph.set_weight("set", view)
    held = [
        graph.weights["set"],
        graph.add_weight("added", view).constant,
        graph.add(ops.Neg(), view).producer.inputs[0].constant,
        ops.Constant(value=view).value,
        ax.GenericOperator("Mine", attributes={"table": view}).attributes["table"],
        SparseTensor(view, np.arange(4), (4,)).values,
    ]
    writer[...] = 2
    assert view.tolist() == [2] * 4
    assert [array.tolist() for array in held] == [[1] * 4] * len(held)


def test_a_weight_is_never_copied_again(tmp_path):
    model = parse("g (float[512] x) => (float[512] y) { y = Add(x, w) }", w=np.ones(512, np.float32))
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="data")
    graph = ax.load_onnx(tmp_path / "model.onnx")
    weight = owner = graph.weights["w"]
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    assert isinstance(owner, np.memmap)
    assert np.shares_memory(graph.clone().add_weight("half", weight[::2]).constant, weight)


@copiers
@pytest.mark.parametrize("condition", [True, False])
def test_a_copy_runs_and_exports_alike_and_gives_none_of_its_weights_away(copied, condition, backend):
    graph, feeds = ax.load_onnx(parse(BRANCHING)), {"x": np.float32([1, 1]), "c": np.array(condition)}
    expected, twin = run(graph, feeds), copied(graph)
    scheduler = ax.Scheduler(twin, backend)
    for _ in range(3):
        outputs = list(scheduler.forward(feeds).values())
        assert_same(outputs, expected)
        for output in outputs:
            output *= 100
    assert ax.export_onnx(twin) == ax.export_onnx(graph)
    twin.set_weight("w", np.float32([0, 0]))
    twin.remove(twin.value("h").producer)
    assert_same(run(graph, feeds), expected)
    assert scheduler.forward(feeds)["y"].tolist() == ([7, 8] if condition else [3, 4])


@copiers
def test_the_tensors_of_a_copied_operator_are_read_only(copied):
    ones = np.ones(2, np.float32)
    sparse = ops.Constant(sparse_value=SparseTensor(ones, np.arange(2), (3,)))
    assert sparse.array.tolist() == [1, 1, 0]
    arrays = [
        copied(ops.ConstantOfShape(value=ones[:1])).value,
        copied(ax.GenericOperator("Mine", attributes={"table": ones})).attributes["table"],
        copied(sparse).array,
        copied(sparse).sparse_value.values,
    ]
    assert not any(array.flags.writeable for array in arrays)


@copiers
def test_a_part_is_copied_with_its_graph_whichever_comes_first(copied):
    graph = ax.load_onnx(parse(BRANCHING))
    branch = graph.value("y").producer.op.else_branch
    value, node, body, twin = copied((graph.value("h"), branch.nodes[0], branch, graph))
    assert value is twin.value("h") and value.uses == ((node, 0),) and value.producer in twin.nodes
    assert body is twin.value("y").producer.op.else_branch and body.nodes == (node,)
    for part in branch.nodes[0], branch.outputs[0]:
        assert str(copied(part).graph.captures[0].graph) == str(graph)


@copiers
def test_a_long_and_deeply_nested_graph_is_copied(copied):
    def fill(graph, value, depth):
        for _ in range(200 if depth in (0, 30) else 2):
            value = graph.add(ops.Neg(), value)
        if depth:
            taken, other = graph.subgraph(), graph.subgraph()
            fill(taken, value, depth - 1)
            other.add_output(other.add(ops.Abs(), value))
            value = graph.add(ops.If(taken, other), np.array(True))
        graph.add_output(value)

    graph = ax.Graph()
    fill(graph, graph.add_input("x", "float32", [1]), 30)
    assert str(copied(graph)) == str(graph)
