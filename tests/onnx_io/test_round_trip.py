"""Load then export gives an equal message, which therefore passes the same checks and computes the same."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import aidge_onnx as ax
from tests.support.models import parse, run_ort
from tests.support.node_cases import node_cases
from tests.support.shared import corpus_model, corpus_names, trap_cases


def round_trip(source):
    return ax.export_onnx(ax.load_onnx(source))


def test_node_cases():
    plain = {name: case.model for name, case in node_cases().items() if "_expanded" not in name}
    assert [name for name, model in plain.items() if round_trip(model) != model] == []


@pytest.mark.parametrize("folder", trap_cases())
def test_trap_case(folder):
    assert round_trip(folder / "model.onnx") == onnx.load(folder / "model.onnx")


@pytest.mark.parametrize("name", corpus_names())
def test_real_model(name):
    path, _ = corpus_model(name)
    is_equal = round_trip(path) == onnx.load(path)  # a failed comparison of messages would print all their weights
    assert is_equal


def annotated():
    model = parse(
        """g (float[N, 2] x, float[2] w) => (float[N, 2] z, float[N, 2] y) <float[N, 2] a> {
            [first] a = LeakyRelu <alpha = 0.01> (x)
            k = Constant <value_floats = [1.0, 2.0]> ()
            b = Sum (a, k, w, s)
            [call] y = mine.Twice (b)
            z = elsewhere.Unknown <ints = [1, 2], text = "a"> (y)
        }
        <domain: "mine", opset_import: ["": 21]> Twice (p) => (q) { q = Add (p, p) }""",
        domains={"mine": 1, "elsewhere": 3, "unused": 2},
        w=np.float32([3, 4]),
        unused=np.int64([1]),
    )
    graph = model.graph
    values, indices = numpy_helper.from_array(np.float32([5]), "s"), numpy_helper.from_array(np.int64([1]), "i")
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2]))
    described = [*graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer, *model.functions]
    for position, message in enumerate([model, graph, *described]):
        message.doc_string = f"doc {position}"
        message.metadata_props.add(key="key", value=str(position))
    graph.node[0].attribute[0].doc_string = "the default, spelled out"
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    graph.quantization_annotation.add(tensor_name="x")
    model.producer_name, model.model_version = "someone", 7
    return model


def test_metadata_at_every_level_survives_byte_for_byte():
    source = annotated()
    graph = ax.load_onnx(source)
    assert ax.export_onnx(graph).SerializeToString() == annotated().SerializeToString()
    assert ax.export_onnx(graph) == source


def test_an_edit_changes_only_what_it_touches():
    graph, expected = ax.load_onnx(annotated()), annotated()
    graph.nodes[0].op = ax.LeakyReLU(negative_slope=0.5)
    graph.set_weight("w", np.float32([7, 8]))
    expected.graph.node[0].attribute[0].f = 0.5
    expected.graph.initializer[0].raw_data = np.float32([7, 8]).tobytes()
    assert ax.export_onnx(graph) == expected


def test_a_nan_keeps_its_payload():
    model = parse("g () => (float[1] y) { y = Identity (w) }", w=np.uint32([0x7FA00001]).view(np.float32))
    assert round_trip(model).graph.initializer[0].raw_data == model.graph.initializer[0].raw_data


def test_a_graph_built_in_python_gets_opset_21_or_what_it_needs():
    def versions(*ops):
        model = ax.export_onnx(ax.sequential(ops, shape=["batch", 4]))
        onnx.checker.check_model(model, full_check=True)
        assert run_ort(model, {"input": np.ones((2, 4), np.float32)})[0].shape[0] == 2
        return model.opset_import[0].version, model.ir_version

    assert versions(ax.Slice(starts=[1], ends=[3], axes=[1]), ax.ReLU()) == (21, 10)
    assert versions(ax.ops.Softmax(axis=0, flatten=True)) == (21, 10)
    assert versions(ax.ReLU(), ax.ops.Swish()) == (24, 12)


def test_a_new_node_is_written_at_the_source_s_opset():
    graph = ax.load_onnx(parse("g (float[2] x) => (float[2] y) { y = Neg (x) }", opset=13, ir_version=7))
    graph.insert(graph.value("y"), ax.ops.HardSwish())
    model = ax.export_onnx(graph)
    assert (model.opset_import[0].version, model.ir_version) == (13, 7)
    assert run_ort(model, {"x": np.float32([-3, 3])})[0].tolist() == [3, 0]


def test_a_node_that_cannot_take_its_inputs_is_named():
    with pytest.raises(ax.AidgeError, match=r"'Transpose_0'.*cannot take float32\[2\]"):
        ax.export_onnx(ax.sequential([ax.ops.Transpose(perm=[1, 0]), ax.ReLU()], shape=[2]))


def test_an_operator_of_one_s_own_needs_a_domain(scratch_registry):
    def define(**where):
        @ax.operator(**where)
        class Gain(ax.Operator):
            factor: float = 2.0

            def infer(self, inputs, outputs):
                return [inputs[0].type]

        return Gain

    gain = define(domain="com.example")
    model = ax.export_onnx(ax.sequential([gain(factor=3)], shape=[2]), opset=13)
    onnx.checker.check_model(model, full_check=True)
    assert {entry.domain: entry.version for entry in model.opset_import} == {"": 13, "com.example": 1}
    assert model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
    assert ax.load_onnx(model).nodes[0].op == gain(factor=3)
    with pytest.raises(ax.AidgeError, match="needs a domain"):
        ax.export_onnx(ax.sequential([define()()], shape=[2]))
