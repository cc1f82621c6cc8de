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


@pytest.mark.thorough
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


def plain(nodes="y = Neg (x)", opset=21, ir_version=10, shape="float[2]", **weights):
    return parse(f"g ({shape} x) => ({shape} y) {{ {nodes} }}", opset, ir_version, **weights)


def holding(dtype, **data):
    model = plain()
    model.graph.initializer.add(name="w", data_type=dtype, dims=[1], **data)
    return model


def changed(model, change):
    change(model)
    return model


def cleared(field, nodes="y = Softmax <axis = 0> (x)"):
    return changed(plain(nodes), lambda m: m.graph.node[0].attribute[0].ClearField(field))


def sparse(**indices):
    values = TensorProto(name="s", data_type=TensorProto.FLOAT, dims=[0])
    return changed(plain(), lambda m: m.graph.sparse_initializer.add(values=values, dims=[2], **indices))


def with_alpha(alpha):
    return changed(
        plain("y = Elu (x)"), lambda m: m.graph.node[0].attribute.append(helper.make_attribute("alpha", alpha))
    )


OPTIONAL = "o = Optional <type = float[2]> ()  y = Neg (x)"
NORMALIZATION = "y = BatchNormalization <is_test = 1%s> (x, x, x, x, x)"
FUNCTION = '<domain: "a", opset_import: ["": 21]> F (p) => (q) { q = %s (p) } '
CALL = "g (float x) => (float y) { y = a.F (x) } "
RESPELLED = {
    "nodes out of order": (plain("y = Neg (a)  a = Abs (x)"), plain("a = Abs (x)  y = Neg (a)")),
    "float16": (holding(TensorProto.FLOAT16, int32_data=[0x3C00]), holding(TensorProto.FLOAT16, raw_data=b"\0\x3c")),
    "int4": (holding(TensorProto.INT4, int32_data=[1]), holding(TensorProto.INT4, raw_data=b"\1")),
    "complex": (holding(TensorProto.COMPLEX64, float_data=[0, 0]), holding(TensorProto.COMPLEX64, raw_data=bytes(8))),
    "signed NaN": (holding(1, float_data=[-np.nan]), holding(1, raw_data=b"\0\0\xc0\xff")),
    "two data fields": (holding(1, float_data=[1], raw_data=bytes(4)), holding(1, raw_data=bytes(4))),
    "padding": (holding(TensorProto.INT4, raw_data=b"\xf1"), holding(TensorProto.INT4, raw_data=b"\1")),
    "boolean": (holding(TensorProto.BOOL, int32_data=[2]), holding(TensorProto.BOOL, int32_data=[1])),
    "opset import": (
        plain("y = com.microsoft.Gelu (x)"),
        changed(plain("y = com.microsoft.Gelu (x)"), lambda m: m.opset_import.add(domain="com.microsoft", version=1)),
    ),
    "IR version": (changed(plain(opset=9), lambda m: m.ClearField("ir_version")), plain(opset=9, ir_version=4)),
    "num_outputs": (plain("y = Split (x)"), plain("y = Split <num_outputs = 1> (x)")),
    "consumed_inputs": (
        plain(NORMALIZATION % "", 5, 3),
        plain(NORMALIZATION % ", consumed_inputs = [0, 0, 0, 1, 1]", 5, 3),
    ),
    "attribute without a type": (cleared("type"), plain("y = Softmax <axis = 0> (x)")),
    "attribute without a value": (cleared("i"), plain("y = Softmax <axis = 0> (x)")),
    "integer for a float": (with_alpha(2), with_alpha(2.0)),
    "empty names": (plain('y = Neg (x, "")'), plain()),
    "output listed again": (
        changed(plain(), lambda m: m.graph.output.add(name="y")),
        changed(plain(), lambda m: m.graph.output.append(m.graph.output[0])),
    ),
    "sparse": (sparse(), sparse(indices=TensorProto(data_type=TensorProto.INT64, dims=[0]))),
    "function defined twice": (
        parse(CALL + FUNCTION % "Neg" + FUNCTION % "Abs", domains={"a": 1}),
        parse(CALL + FUNCTION % "Abs", domains={"a": 1}),
    ),
    "denotation": (
        changed(plain(OPTIONAL), lambda m: setattr(m.graph.node[0].attribute[0].tp, "denotation", "TENSOR")),
        plain(OPTIONAL),
    ),
    "unknown field": (changed(plain(), lambda m: m.MergeFromString(b"\xf8\x07\x01")), plain()),
}


@pytest.mark.parametrize("case", RESPELLED)
def test_what_the_manual_lists_as_not_equal(case):
    source, expected = RESPELLED[case]
    assert round_trip(source) == expected != source
    assert round_trip(expected) == expected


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
