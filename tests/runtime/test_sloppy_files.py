"""Files that break ONNX's rules, or stretch them, but whose meaning is clear."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import set_external_data

import aidge_onnx as ax
from tests.support.models import assert_same, parse, run

X = np.float32([[-1, 2, 3], [4, -5, 6]])
W = np.float32([10, 20, 30])


def tidy():
    return parse("g (float[2,3] x) => (float[2,3] y) { [relu] h = Relu(x) [add] y = Add(h, w) }", w=W)


def dims(info):
    return info.type.tensor_type.shape.dim


def dimension_of_minus_one(model):
    dims(model.graph.input[0])[0].dim_value = dims(model.graph.output[0])[0].dim_value = -1


def dimension_of_zero(model):
    dims(model.graph.input[0])[0].dim_value = dims(model.graph.output[0])[0].dim_value = 0


def one_symbol_for_two_sizes(model):
    for dim in (*dims(model.graph.input[0]), *dims(model.graph.output[0])):
        dim.dim_param = "n"


def stale_value_info(model):
    for name, dtype, shape in (("h", TensorProto.INT64, [7]), ("w", 1, [1, 1]), ("gone", 1, [2])):
        model.graph.value_info.append(helper.make_tensor_value_info(name, dtype, shape))


def wrong_output_shape(model):
    dims(model.graph.output[0])[1].dim_value = 1000


def wrong_output_rank(model):
    del dims(model.graph.output[0])[:]


def untyped_output(model):
    model.graph.output[0].ClearField("type")


def unnamed_nodes(model):
    for node in model.graph.node:
        node.ClearField("name")


def equally_named_nodes(model):
    model.graph.node[0].name = model.graph.node[1].name


def nodes_out_of_order(model):
    model.graph.node.reverse()


def initializer_listed_as_input(model):
    model.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))


def unused_opset_imports(model):
    model.opset_import.extend([helper.make_opsetid("com.example", 7), helper.make_opsetid("ai.onnx.ml", 5)])


def default_domain_spelled_out(model):
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"


def unused_initializer_and_node(model):
    model.graph.initializer.append(numpy_helper.from_array(W, "spare"))
    model.graph.node.append(helper.make_node("Neg", ["h"], ["ignored"]))


def sparse_weight():
    values, indices = numpy_helper.from_array(W, "w"), numpy_helper.from_array(np.arange(3))
    return helper.make_sparse_tensor(values, indices, [3])


def sparse_initializer(model):
    del model.graph.initializer[:]
    model.graph.sparse_initializer.append(sparse_weight())


def sparse_constant(model):
    del model.graph.initializer[:]
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse_weight()))


@pytest.mark.parametrize(
    "spoil",
    [
        dimension_of_minus_one,
        dimension_of_zero,
        one_symbol_for_two_sizes,
        stale_value_info,
        wrong_output_shape,
        wrong_output_rank,
        untyped_output,
        unnamed_nodes,
        equally_named_nodes,
        nodes_out_of_order,
        initializer_listed_as_input,
        unused_opset_imports,
        default_domain_spelled_out,
        unused_initializer_and_node,
        sparse_initializer,
        sparse_constant,
    ],
)
def test_it_runs_and_so_does_its_export(spoil, backend):
    model = tidy()
    spoil(model)
    for version in (model, ax.export_onnx(ax.load_onnx(model))):
        assert_same(run(version, {"x": X}, backend), [np.maximum(X, 0) + W])


def test_an_initializer_that_is_an_input_is_a_default(backend):
    model = tidy()
    initializer_listed_as_input(model)
    scheduler = ax.Scheduler(ax.load_onnx(model), backend)
    for extra in ({}, {"w": -W}, {}):
        assert_same(scheduler.forward({"x": X, **extra})["y"], np.maximum(X, 0) + extra.get("w", W))


def test_outputs_may_be_inputs_weights_or_one_value_read_twice(backend):
    model = parse("g (float[2,3] x, float[1] unused) => (x, w, y) { y = Mul(x, x) }", w=W)
    outputs = run(model, {"x": X, "unused": W[:1]}, backend)
    assert_same(outputs, [X, W, X * X])
    assert not np.shares_memory(outputs[0], X)


def test_names_may_have_any_punctuation(backend):
    model = tidy()
    name = model.graph.input[0].name = model.graph.node[0].input[0] = "a/b:0 {é}\n"
    assert_same(run(model, {name: X}, backend), [np.maximum(X, 0) + W])


def test_an_optional_input_may_be_an_empty_name(backend):
    model = parse('g (float[2,3] x) => (y) { y = Clip(x, "", top) }', top=np.float32(2))
    assert_same(run(model, {"x": X}, backend), [np.minimum(X, 2)])


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("value_float = 1.5", np.float32(1.5)),
        ("value_floats = [1.5]", np.float32([1.5])),
        ("value_int = 2", np.int64(2)),
        ("value_ints = [2, 3]", np.int64([2, 3])),
        ('value_string = "a"', np.array("a", object)),
        ('value_strings = ["a"]', np.array(["a"], object)),
    ],
)
def test_a_constant_has_many_forms(form, expected, backend):
    assert_same(run(parse(f"g () => (y) {{ y = Constant<{form}>() }}"), {}, backend), [expected])


def test_external_data_may_start_at_any_byte(tmp_path, backend):
    model = tidy()
    (tmp_path / "data").write_bytes(b"odd" + W.tobytes() + b"more")
    set_external_data(model.graph.initializer[0], "data", offset=3, length=W.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    assert_same(run(ax.load_onnx(model, base_dir=tmp_path), {"x": X}, backend), [np.maximum(X, 0) + W])
