import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from aidge_onnx.ops.fixed_point import FixedPoint
from aidge_onnx.quantization.report import measure
from tests.support.models import assert_same, parse, run, run_ort
from tests.support.shared import corpus_model

DIGITS = str(Path(__file__).parents[2] / "models" / "digits_cnn.onnx")
EVERY_LAYER = """g (float[n,4,6,6] x) => (float[n,3] y, float[n,2,3,3] pooled) {
    [conv] a = Conv<pads = [1, 1, 1, 1], group = 2>(x, w, b)
    [leaky] l = LeakyRelu<alpha = 0.1>(a)
    [add] s = Add(l, x)
    [relu] r = Relu(s)
    [max] m = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
    [mean] v = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(l)
    [slice] pooled = Slice(v, starts, ends, starts)
    [concat] c = Concat<axis = 1>(m, pooled)
    [top] t = GlobalMaxPool(c)
    [level] g = GlobalAveragePool(c)
    [both] u = Add(t, g)
    [flatten] f = Flatten(u)
    [matmul] p = MatMul(f, k)
    [sine] h = Sin(p)
    [gemm] y = Gemm<transB = 1>(h, d, e)
}"""


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def every_layer(opset=11):
    weights = {"w": normal(4, 2, 3, 3) / 4, "b": normal(4), "k": normal(6, 5) / 8, "d": normal(3, 5), "e": normal(3)}
    return ax.load_onnx(parse(EVERY_LAYER, opset, 6, starts=[1], ends=[3], **weights))


def graph_of(body, dtype="float", **weights):
    return ax.load_onnx(parse(f"g ({dtype}[n,4] x) => ({dtype}[n,4] y) {{ {body} }}", **weights))


SAMPLES = [{"x": normal(4, 4, 6, 6, seed=seed)} for seed in range(3)]
ROWS = [{"x": normal(64, 4)}]


def steps_apart(quantized, feeds, backend):
    """For each integer tensor, how far onnxruntime is from us, from the model's inputs on."""
    probe = quantized.clone()
    probe.outputs = [value for node in probe.nodes for value in node.results if value.exponent is not None]
    pairs = zip(run(probe, feeds, backend), run_ort(ax.export_onnx(probe), feeds), strict=True)
    return [np.abs(ours.astype(int) - theirs).max() for ours, theirs in pairs]


@pytest.mark.parametrize(("bits", "opset", "least_db"), [(8, 13, 20), (16, 21, 65)])
def test_every_layer_is_integer_and_exports_as_standard_onnx(bits, opset, least_db, backend):
    graph = every_layer()
    before = ax.export_onnx(graph)
    quantized = ax.quantize(graph, iter(SAMPLES), bits)
    assert ax.export_onnx(graph) == before
    assert sum(isinstance(node.op, FixedPoint) for node in quantized.nodes) == 12
    assert quantized.value("s").dtype == f"int{bits}" and quantized.value("r").exponent == quantized.value("s").exponent

    report = measure(graph, quantized, SAMPLES)
    ratios = [layer.snr_db for layer in report.layers]
    assert ratios == sorted(ratios) and least_db < ratios[0] < least_db + 20
    assert {layer.label for layer in report.layers} == {node.name for node in graph.nodes}
    assert [(node.label, node.reason) for node in report.in_float] == [("sine", "no integer kernel")]

    model = ax.export_onnx(quantized)
    onnx.checker.check_model(model, full_check=True)
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", opset)]
    floats = [onnx.numpy_helper.to_array(w) for w in model.graph.initializer if w.data_type == onnx.TensorProto.FLOAT]
    assert all(scale.shape == () and np.frexp(scale)[0] == 0.5 for scale in floats)
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == ["x", "y", "pooled"]
    # Far beyond the calibrated range too. onnxruntime sums in float32, which is exact only for int8.
    for x in (SAMPLES[0]["x"], 5 * SAMPLES[1]["x"]) if bits == 8 else ():
        assert max(steps_apart(quantized, {"x": x}, backend)) == 0
    assert_same(run_ort(model, SAMPLES[0]), run(quantized, SAMPLES[0], backend), atol=2e-3)


def test_the_reported_ratio_is_signal_over_noise():
    graph = graph_of("y = MatMul(x, w)", w=normal(4, 4))
    quantized = ax.quantize(graph, ROWS)
    (exact,), (rounded,), (layer,) = (
        run(graph, ROWS[0]),
        run(quantized, ROWS[0]),
        measure(graph, quantized, ROWS).layers,
    )
    assert layer.snr_db == pytest.approx(10 * np.log10((exact**2).sum() / ((exact - rounded) ** 2).sum()), abs=0.01)
    assert (layer.tensor, layer.op_type) == ("y", "MatMul")


def test_least_error_gives_up_an_outlier_that_min_max_keeps():
    x = np.random.default_rng(0).uniform(-1, 1, (4000, 4)).astype(np.float32)
    x[0, 0] = 2.1
    graph = graph_of("y = LeakyRelu<alpha = 1.0>(x)")
    errors = [
        np.abs(run(ax.quantize(graph, [{"x": x}], calibration=how), {"x": x})[0] - x) for how in ("minmax", "mse")
    ]
    assert errors[0].max() <= 2**-6 < errors[1].max()
    assert (errors[1] ** 2).sum() < (errors[0] ** 2).sum() / 3


def test_accumulators_do_not_overflow():
    graph, x = ax.Graph(), np.full((1, 4096), 0.999, np.float32)
    graph.add_output(graph.add(ax.ops.Gemm(), graph.add_input("x", "float32", x.shape), x.T, np.float32([1e4])), "y")
    assert_same(run(ax.quantize(graph, [{"x": x}], 16), {"x": x}), run(graph, {"x": x}), rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "double"])
def test_other_floats_keep_their_inputs_and_outputs(dtype):
    x = ROWS[0]["x"].astype(dtype)
    graph = graph_of("a = MatMul(x, w) b = Sin(a) y = MatMul(b, w)", dtype, w=normal(4, 4).astype(dtype) / 2)
    quantized = ax.quantize(graph, [{"x": x}], 16)
    assert_same(run(quantized, {"x": x}), run(graph, {"x": x}), atol=5e-3)
    assert_same(run_ort(ax.export_onnx(quantized), {"x": x}), run(quantized, {"x": x}), atol=5e-3)
    assert [node.op_type for node in measure(graph, quantized, [{"x": x}]).in_float] == ["Sin"]


def test_zero_weights_leave_the_bias():
    graph = graph_of("y = Gemm(x, w, b)", w=np.zeros((4, 4), np.float32), b=normal(4))
    assert_same(run(ax.quantize(graph, ROWS), ROWS[0]), run(graph, ROWS[0]), atol=0.02)


def test_what_would_suffer_or_cannot_be_covered_stays_in_float():
    body = """a = MatMul(x, w) [masked] b = Add(a, mask) c = Softmax(b) [epsilon] d = Add(c, tiny) e = Log(d)
        [scaled] y = Gemm<alpha = 2.0>(e, w)"""
    graph = graph_of(body, w=normal(4, 4), mask=np.float32([0, 0, 0, -np.inf]), tiny=np.float32(1e-6))
    reasons = {node.label: node.reason for node in measure(graph, ax.quantize(graph, ROWS), ROWS).in_float}
    assert {"masked", "epsilon", "scaled"} <= set(reasons)
    assert "finite" in reasons["masked"] and "alpha" in reasons["scaled"]


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "no samples"),
        (iter([]), {}, "no samples"),
        ([{"x": np.zeros((0, 4), np.float32)}], {}, "no samples"),
        (ROWS[0], {}, "iterable of input dicts"),
        ([*ROWS, {"x": np.float32([[1, 2, np.nan, 4]])}], {}, "sample 1, the input 'x' has NaN"),
        ([{"z": normal(1, 4)}], {}, "In sample 0: .* no input named 'z'"),
        (ROWS, {"bits": 4}, "8 or 16"),
        (ROWS, {"scheme": "best"}, "'pow2' or 'affine'"),
        (ROWS, {"keep": ["MatMull"]}, "no node named 'MatMull' to keep. Did you mean 'MatMul'"),
        (ROWS, {"keep": ["y"]}, "but for what is to be kept"),
        (ROWS, {"min_snr": float("nan")}, "finite number"),
        (ROWS, {"min_snr": 200}, "do not reach 200 dB"),
        (ROWS, {"calibration": "best"}, "'minmax' or 'mse'"),
    ],
)
def test_bad_input(samples, options, message):
    with pytest.raises(ax.AidgeError, match=message):
        ax.quantize(graph_of("y = MatMul(x, w)", w=normal(4, 4)), samples, **options)


def test_a_model_without_an_integer_layer_is_refused():
    with pytest.raises(ax.AidgeError, match="Nothing in the model can be quantized"):
        ax.quantize(graph_of("y = Sin(x)"), ROWS)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["mnist_cntk", "nanodet_m"])
def test_onnxruntime_is_within_a_step_on_a_real_model(name):
    path, feeds = corpus_model(name)
    quantized = ax.quantize(ax.load_onnx(path), [feeds])
    assert [value.name for value in ax.export_onnx(quantized).graph.input] == list(feeds)
    assert max(steps_apart(quantized, feeds, "reference")) <= 1


def test_the_command(tmp_path, capsys):
    samples, output = str(tmp_path / "samples.npz"), tmp_path / "out.onnx"
    np.savez(samples, image=(images := normal(8, 1, 8, 8)))
    assert cli.invoke(["quantize", DIGITS, "-o", str(output)]) == 2
    assert "no samples" in capsys.readouterr().err and not output.exists()
    assert cli.invoke(["quantize", DIGITS, "--inputs", samples, "-o", str(output)]) == 0
    text = capsys.readouterr().out
    assert "ties to even" in text and "SNR (dB)" in text and "Softmax (no integer kernel)" in text
    assert cli.invoke(["quantize", DIGITS, "--inputs", samples, "-o", str(output), "--bits", "16", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["layers"][0]["snr_db"] > 60
    assert_same(run_ort(output, {"image": images}), run_ort(DIGITS, {"image": images}), atol=1e-3)


@pytest.mark.parametrize(("shape", "status"), [((6, 4), 0), ((3, 2, 4), 0), ((5, 4), 2)])
def test_a_file_may_stack_samples_for_a_model_of_fixed_batch(shape, status, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ax.export_onnx(ax.sequential([ax.ReLU()], shape=[2, 4]), "model.onnx")
    np.savez("samples.npz", input=np.arange(np.prod(shape), dtype=np.float32).reshape(shape))
    assert cli.invoke(["quantize", "model.onnx", "--inputs", "samples.npz", "-o", "out.onnx"]) == status
    if status == 0:  # the range is that of the last sample
        assert run_ort("out.onnx", {"input": np.full((2, 4), 23, np.float32)})[0].max() == 23
