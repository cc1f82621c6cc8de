import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.reference.fixed_point import integer_conv
from aidge_onnx.compile.program import compile
from aidge_onnx.ops.fixed_point import FixedPointConv
from tests.support.models import parse, run, run_ort
from tests.support.native import assert_all_native
from tests.support.shared import corpus_model

RANDOM = np.random.default_rng(0)
FEEDS = {"x": RANDOM.integers(-128, 128, (2, 4, 6, 6), np.int8)}
SCALES = RANDOM.uniform(0.001, 0.003, 6).astype(np.float32)
WEIGHTS = {
    "s": np.float32(0.0437),
    "z": np.int8(-9),
    "t": np.float32(0.0611),
    "u": np.uint8(101),
    "ws": SCALES,
    "wz": np.int8([0, 1, -2, 0, 3, 0]),
    "bs": SCALES * np.float32(0.0437),
    "w": RANDOM.integers(-127, 128, (6, 2, 3, 3), np.int8),
    "m": RANDOM.integers(-127, 128, (6, 6), np.int8),
    "b": RANDOM.integers(-9000, 9000, 6, np.int32),
    "real": RANDOM.normal(size=6).astype(np.float32),
    "low": np.float32(-1),
    "high": np.float32(2),
    "pads": [0, 0, 1, 2, 0, 0, 1, 0],
    "twice": np.float32([1, 1, 2, 2]),
    "rows": [8, 36],
}
CONV = """k = DequantizeLinear<axis = 0>(w, ws, wz) c = DequantizeLinear<axis = 0>(b, bs)
    e = Conv<group = 2, pads = [1, 1, 1, 1]>"""
MATRIX = "k = DequantizeLinear<axis = 1>(m, ws, wz) c = DequantizeLinear<axis = 0>(b, bs) "


def model_of(body):
    text = f"""g (int8[2,4,6,6] x) => (uint8 y) {{
        f = DequantizeLinear(x, s, z) {body} y = QuantizeLinear(r, t, u) }}"""
    model = parse(text, **WEIGHTS)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def steps_of(graph, backend="reference"):
    types = {value: value.type for value in graph.required_inputs}
    return compile(graph, types, Options(backend)).steps


def kinds_of(graph, backend="reference"):
    return " ".join(step.nodes[0].op_type.removeprefix("FixedPoint") for step in steps_of(graph, backend))


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        (CONV + "(f, k, c) r = Relu(e)", "Conv"),
        (CONV + "(f, k, real) r = Clip(e, low, high)", "Conv"),
        (CONV + "(f, k) r = Transpose<perm = [0, 2, 3, 1]>(e)", "Conv Transpose"),
        (CONV + "(f, k) q = QuantizeLinear(e, t, u) d = DequantizeLinear(q, t, u) r = Relu(d)", "Conv"),
        (MATRIX + "e = MatMul(f, k) a = Add(c, e) r = Relu(a)", "MatMul"),
        (MATRIX + "a = Flatten<axis = 3>(f) r = Gemm(a, k, c)", "Flatten MatMul"),
        ("r = MatMul(f, f)", "MatMul"),
        ("a = Transpose<perm = [0, 1, 3, 2]>(f) r = Sub(f, a)", "Transpose Binary"),
        ("a, e = Split<axis = 1, num_outputs = 2>(f) r = Mul(a, e)", "Split Binary"),
        ("r = Concat<axis = 1>(f, f)", "Concat"),
        ("r = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(f)", "Mean"),
        ("r = ReduceMean(f)", "Mean"),
        ("r = MaxPool<kernel_shape = [2, 2]>(f)", "MaxPool"),
        ("r = Pad(f, pads, high)", "Pad"),
        ('r = Resize<mode = "linear">(f, , twice)', "Resize"),
        ("r = Softmax(f)", "Softmax"),
        ("r = LeakyRelu(f)", "LeakyReLU"),
        ("r = Tanh(f)", "Table"),
        ("a = Add(f, high) e = Clip(a, low, high) r = Mul(f, e)", "Table"),
        ("r = Reshape(f, rows)", "Reshape Rescale"),
        # These do not fit, and stay in float.
        ("r = Add(f, real)", "DequantizeLinear Add QuantizeLinear"),
        ("k = DequantizeLinear<axis = 0>(m, ws, wz) r = MatMul(f, k)", "DequantizeLinear MatMul QuantizeLinear"),
    ],
)
def test_a_group_becomes_integer_steps_that_agree_with_onnxruntime(body, kinds):
    model = model_of(body)
    graph = ax.load_onnx(model)
    before = ax.export_onnx(graph)
    assert kinds_of(graph) == kinds
    (ours,), (theirs,) = run(graph, FEEDS), run_ort(model, FEEDS)
    assert np.abs(ours.astype(int) - theirs).max() <= 1 and (ours != theirs).mean() < 0.01
    assert ax.export_onnx(graph) == before
    assert ax.compare(model, FEEDS, "reference").ok
    assert_all_native(graph, FEEDS)
    assert ax.compare(model, FEEDS, "cpu").ok


def test_a_step_works_for_all_the_nodes_of_its_group():
    (step,) = steps_of(ax.load_onnx(model_of(CONV + "(f, k, c) r = Relu(e)")))
    assert [node.op_type for node in step.origins] == ["DequantizeLinear", "Conv", "Relu", "QuantizeLinear"]
    op = step.nodes[0].op
    assert op.bias_is_in_sums and op.limits == (101, 255)
    np.testing.assert_allclose(op.multipliers, 0.0437 * SCALES / 0.0611, rtol=1e-6)


@pytest.mark.parametrize("op", [ax.ops.Conv, ax.ops.QuantizeLinear, ax.ops.DequantizeLinear, ax.ReLU])
def test_a_kernel_that_a_user_registers_still_runs(op, scratch_registry):
    backend = f"with_{op.__name__}"

    @ax.register_forward(op, backend)
    def kernel(op, x, *rest):
        raise ValueError("it was called")

    with pytest.raises(ax.AidgeError, match="it was called"):
        run(ax.load_onnx(model_of(CONV + "(f, k, c) r = Relu(e)")), FEEDS, backend)


def test_a_fault_in_an_integer_kernel_is_pinned_on_its_layer(scratch_registry):
    ax.register_forward(FixedPointConv, "off_by_two")(lambda op, *inputs: integer_conv(op, *inputs) ^ 2)
    report = ax.compare(model_of(CONV + "(f, k, c) r = Relu(e)"), FEEDS, "off_by_two")
    assert [node.op_type for node in report.faults] == ["Conv"]


@pytest.mark.parametrize("quantized", [True, False])
def test_qgemm_is_one_step(quantized):
    inputs = "x, s, z, m, ws, wz, b" + (", t, z" if quantized else "")
    dtype = "int8" if quantized else "float"
    text = f"g (int8[3,6] x) => ({dtype}[3,6] y) {{ y = com.microsoft.QGemm<transB = 1>({inputs}) }}"
    model, feeds = parse(text, domains={"com.microsoft": 1}, **WEIGHTS), {"x": FEEDS["x"][0, 0, :3]}
    assert (kinds_of(ax.load_onnx(model)) == "MatMul") == quantized
    np.testing.assert_allclose(run(model, feeds)[0], run_ort(model, feeds)[0], rtol=1e-6)


@pytest.mark.parametrize("name", ["micro_kws_qdq", "micro_kws_qoperator"])
def test_other_tools_models_are_integer_from_end_to_end(name):
    path, feeds = corpus_model(name)
    plan = ax.Scheduler(ax.load_onnx(path), "reference").memory_plan({name: x.shape for name, x in feeds.items()})
    computing = [step.kernel for step in plan.steps if step.placement != "view" and "integer" not in step.kernel]
    assert set(computing) <= {"quantize_linear", "dequantize_linear", "max_pool", "reshape"}
    assert computing.count("quantize_linear") == computing.count("dequantize_linear") == 1
    assert ax.compare(path, feeds, "reference").ok


@pytest.mark.parametrize(
    ("body", "kernel"),
    [
        (CONV + "(f, k, c)", "FixedPointConv"),
        (CONV + "(f, k, real)", "FixedPointConv"),
        (MATRIX + "e = MatMul(f, k)", "FixedPointMatMul"),
        (MATRIX + "a = Flatten<axis = 3>(f) e = Gemm(a, k, real)", "FixedPointMatMul"),
    ],
)
def test_on_cpu_a_product_of_codes_is_summed_in_integers_even_if_its_result_is_not_rounded(body, kernel):
    model = parse(f"g (int8[2,4,6,6] x) => (float e) {{ f = DequantizeLinear(x, s, z) {body} }}", **WEIGHTS)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert steps_of(ax.load_onnx(model), "cpu")[-1].name == kernel
    assert kernel not in [step.nodes[0].op_type for step in steps_of(ax.load_onnx(model))]
    assert ax.compare(model, FEEDS).ok


def test_weights_are_kept_as_codes_alone():
    graph = ax.load_onnx(model_of(CONV + "(f, k, c) r = Relu(e)"))
    stretch = compile(graph, {value: value.type for value in graph.required_inputs}, Options("cpu")).stretch
    kept = [value.constant for values in stretch.operands.values() for value in values if value]
    kept += [x for results in stretch.from_weights.values() for x in results]
    assert {x.dtype.name for x in kept if x is not None and x.shape == WEIGHTS["w"].shape} == {"int8"}
