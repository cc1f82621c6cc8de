import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.core.printing import labels
from aidge_onnx.errors import InputError, ModelError
from tests.support.models import run

X = np.float32([-2, 3])


@pytest.fixture
def graph():
    """y = relu(x * w) + x * w."""
    graph = ax.Graph("diamond")
    x, w = graph.add_input("x", "float32", ["n"]), graph.add_weight("w", np.float32([10]))
    scaled = graph.add(ops.Mul(), x, w, name="scale", output="scaled")
    positive = graph.add(ax.ReLU(), scaled, name="relu", output="positive")
    graph.add_output(graph.add(ops.Add(), positive, scaled, name="add"), "y")
    ax.infer_types(graph)
    return graph


@pytest.fixture
def branching():
    """y = -x if c else x, where both branches read the outer graph."""
    graph = ax.Graph()
    x, c = graph.add_input("x", "float32", [2]), graph.add_input("c", "bool", [])
    negated = graph.add(ops.Neg(), x, name="neg", output="negated")
    branches = graph.subgraph("then"), graph.subgraph("else")
    for branch, value in zip(branches, (negated, x), strict=True):
        branch.add_output(branch.add(ops.Identity(), value))
    graph.add_output(graph.add(ops.If(*branches), c, name="if"), "y")
    return graph


def y(graph, **feeds):
    return ax.Scheduler(graph, "reference").forward(feeds or {"x": X})["y"].tolist()


def names(things):
    return [thing.name for thing in things]


def node(graph, name):
    return next(node for node in graph.nodes if node.name == name)


def test_values_know_their_producer_and_uses(graph):
    scaled = graph.value("scaled")
    assert (scaled.producer.name, scaled.shape) == ("scale", ("n",))
    assert [(reader.name, position) for reader, position in scaled.uses] == [("relu", 0), ("add", 1)]
    assert (names(graph.inputs), list(graph.weights), y(graph)) == (["x"], ["w"], [-20, 60])


def test_nodes_come_in_execution_order_however_they_were_added():
    graph = ax.Graph()
    later = graph.new_value("later")
    graph.add(ax.ReLU(), later, name="second")
    graph.add_node(ops.Neg(), [graph.add_input("x", "float32")], [later], name="first")
    assert names(graph.nodes) == ["first", "second"]


def test_a_cycle_is_named(graph):
    node(graph, "scale").inputs = [graph.value("positive"), graph.value("w")]
    with pytest.raises(ModelError, match=r"cycle.*'scale'"):
        names(graph.nodes)


def test_shorthand_becomes_constant_inputs():
    (sliced,) = ax.sequential([ax.Slice(starts=[1], ends=[3], steps=[2])]).nodes
    assert sliced.op == ax.Slice()
    assert [value and value.constant.tolist() for value in sliced.inputs[1:]] == [[1], [3], None, [2]]


def test_a_shorthand_bound_takes_the_dtype_of_the_input():
    assert run(ax.sequential([ops.Clip(0, 2)], "int8"), {"input": np.int8([-1, 5])})[0].tolist() == [0, 2]


def test_a_weight_is_a_copy_that_cannot_be_written():
    data = np.float32([1])
    weight = ax.Graph().add_weight("w", data)
    data[0] = 2
    assert weight.constant.tolist() == [1] and not weight.constant.flags.writeable


def test_mistakes_in_building_are_named(graph):
    with pytest.raises(ModelError, match="Two values are named 'x'"):
        graph.add_input("x", "float32")
    with pytest.raises(InputError, match="Did you mean 'scaled'"):
        graph.value("scalde")
    with pytest.raises(InputError, match="Expected an operator"):
        graph.add(ax.ReLU, graph.value("x"))
    with pytest.raises(InputError, match="subgraph"):
        graph.add(ops.If(ax.Graph(), ax.Graph()), np.True_)


def test_a_value_of_another_graph_is_refused(graph):
    with pytest.raises(InputError, match=r"'x'.*another graph"):
        graph.add(ax.ReLU(), graph.clone().value("x"))


def test_insert_reaches_every_reader(graph):
    graph.insert(graph.value("scaled"), ops.Neg(), name="neg")
    assert (names(graph.nodes), y(graph)) == (["scale", "neg", "relu", "add"], [40, -30])


def test_an_output_keeps_its_name_through_insert_and_remove(graph):
    inserted = graph.insert(graph.value("y"), ops.Neg())
    assert y(graph) == [20, -60]
    graph.remove(inserted)
    assert (names(graph.nodes), y(graph)) == (["scale", "relu", "add"], [-20, 60])


def test_removing_the_only_node_keeps_both_names():
    graph = ax.sequential([ax.ReLU()])
    graph.remove(graph.nodes[0])
    assert ax.Scheduler(graph, "reference").forward({"input": X})["output"].tolist() == [-2, 3]


def test_a_node_whose_second_output_is_used_stays(graph):
    split = graph.add_node(ops.Split(), [graph.value("x")], ["left", "right"])
    graph.add_output(graph.value("right"))
    with pytest.raises(InputError, match="'right' is still used"):
        graph.remove(split)


def test_removing_a_node_twice_is_refused(graph):
    relu = node(graph, "relu")
    graph.remove(relu)
    with pytest.raises(InputError, match="not in this graph"):
        graph.remove(relu)


def test_replace_drops_the_shorthand_of_the_old_operator():
    graph = ax.sequential([ax.Slice([0], [1])])
    assert names(graph.replace(graph.nodes[0], ax.ReLU()).inputs) == ["input"]


def test_replace_uses_spares_the_node_that_makes_the_new_value(graph):
    scaled = graph.value("scaled")
    graph.replace_uses(scaled, graph.add(ops.Neg(), scaled))
    assert y(graph) == [40, -30]


def test_a_scheduler_sees_edits(graph, backend):
    scheduler = ax.Scheduler(graph, backend)
    scheduler.forward({"x": X})
    graph.replace(node(graph, "relu"), ax.LeakyReLU(0.5))
    assert scheduler.forward({"x": X})["y"].tolist() == [-30, 60]
    graph.set_weight("w", np.float32([2]))
    assert scheduler.forward({"x": X})["y"].tolist() == [-6, 12]


def test_an_edit_that_changes_types_is_run_and_exported_with_the_new_ones(graph):
    graph.insert(graph.value("x"), ops.Unsqueeze([0]))
    graph.insert(graph.value("y"), ax.Cast("int32"))
    assert y(graph) == [[-20, 60]]
    assert str(ax.load_onnx(ax.export_onnx(graph)).outputs[0].declared) == "int32[1,n]"


@pytest.mark.parametrize(("name", "data"), [("w", np.float32([1, 2])), ("w", np.float64([1])), ("x", X)])
def test_set_weight_refuses_what_does_not_fit(graph, name, data):
    with pytest.raises(InputError, match=f"'{name}'"):
        graph.set_weight(name, data)


def test_prune_drops_what_no_output_needs(graph):
    graph.outputs = [graph.add(ops.Neg(), graph.value("x"), name="neg")]
    graph.prune()
    assert (names(graph.nodes), graph.weights) == (["neg"], {})


def test_what_a_subgraph_reads_is_used(branching):
    branching.prune()
    assert names(branching.nodes) == ["neg", "if"]
    branching.insert(branching.value("negated"), ax.ReLU())
    assert y(branching, x=X, c=np.array(True)) == [2, 0]


def test_a_clone_is_independent(graph):
    clone = graph.clone()
    assert str(clone) == str(graph) and clone.weights["w"] is graph.weights["w"]
    clone.remove(node(clone, "relu"))
    clone.set_weight("w", np.float32([1]))
    assert (y(clone), y(graph)) == ([-4, 6], [-20, 60])


def test_a_clone_has_subgraphs_of_its_own(branching):
    clone = branching.clone()
    assert {value.graph for value in node(clone, "if").captures} == {clone}
    clone.remove(node(clone, "neg"))
    assert [y(graph, x=X, c=np.array(True)) for graph in (clone, branching)] == [[-2, 3], [2, -3]]


def test_extract(graph):
    assert names(graph.extract(outputs=["positive"]).nodes) == ["scale", "relu"]
    tail = graph.extract(["scaled"])
    assert (names(tail.inputs), tail.weights, y(tail, scaled=X)) == (["scaled"], {}, [-2, 6])
    assert y(graph.extract(["x", "w"]), x=X, w=np.float32([1])) == [-2, 6]
    with pytest.raises(InputError, match="also depend on 'x'"):
        graph.extract(["positive"])


def test_printing(graph):
    assert str(graph).splitlines() == [
        "graph diamond(x: float32[n]):",
        "    weight w: float32[1] = [10.0]",
        "    scaled: float32[n] = Mul()(x, w)  # scale",
        "    positive: float32[n] = ReLU()(scaled)  # relu",
        "    y: float32[n] = Add()(positive, scaled)  # add",
        "    return y",
    ]


def test_printing_shows_subgraphs_and_spells_out_control_characters(branching):
    branching.value("negated").name = node(branching, "neg").name = "\x1b[2J"
    assert "\x1b" not in str(branching) and r"Identity()(\x1b[2J)" in str(branching)


def test_labels_are_unique_and_never_empty():
    graph = ax.sequential([ax.ReLU()] * 4)
    for each, name in zip(graph.nodes, ["", "a", "a", "a#1"], strict=True):
        each.name = name
    assert list(labels(graph).values()) == ["Relu#0", "a#1'", "a#2", "a#1"]


@pytest.mark.thorough
def test_a_long_chain_needs_no_recursion():
    length = 50_000
    graph = ax.Graph()
    values = [graph.add_input("x", "float32", [2]), *(graph.new_value(f"v{i}") for i in range(length))]
    for position in reversed(range(length)):  # last node first, so that ordering has to walk the whole chain
        graph.add_node(ops.Neg(), [values[position]], [values[position + 1]])
    graph.add_output(values[-1], "y")
    assert [node.outputs[0] for node in graph.nodes] == values[1:]
    assert len(graph.extract(["v9"]).nodes) == length - 10
    assert str(graph).count("Neg") == length
    for each in graph.nodes[2:]:
        graph.remove(each)
    assert y(graph) == [-2, 3]


@pytest.mark.parametrize(
    "edit",
    [
        lambda graph, x: graph.add_node(ax.ops.Split(), [x, np.array([1, 1])], ["new", x.name]),
        lambda graph, x: graph.add(ax.ops.If(ax.Graph(), ax.Graph()), x),
        lambda graph, x: graph.replace(graph.nodes[-1], ax.ops.If(ax.Graph(), ax.Graph()), [x]),
    ],
)
def test_a_refused_edit_leaves_the_graph_as_it_was(graph, edit):
    before = str(graph), [(value, value.uses) for value in graph.values]
    with pytest.raises(ax.AidgeError):
        edit(graph, graph.inputs[0])
    assert (str(graph), [(value, value.uses) for value in graph.values]) == before
