import json

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from aidge_onnx.ops.fixed_point import FixedPoint
from aidge_onnx.quantization.report import measure
from tests.support.models import parse, run, run_ort

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def snr(graph, quantized, sample):
    x, y = run(graph, sample)[0], run(quantized, sample)[0]
    return 10 * np.log10((x**2).sum() / ((x - y) ** 2).sum())


UNEVEN = np.geomspace(0.03, 3, 8, dtype=np.float32)
SHUFFLING = parse(
    """g (float[n,3,8,8] x) => (float[n,5] y) {
    [first] a = Conv<pads = [1, 1, 1, 1]>(x, w, b)
    r = Relu(a)
    [depthwise] d = Conv<group = 8, pads = [1, 1, 1, 1]>(r, k)
    left, right = Split<axis = 1, num_outputs = 2>(d)
    c = Concat<axis = 1>(right, left)
    five = Reshape(c, groups) t = Transpose<perm = [0, 2, 1, 3, 4]>(five) four = Reshape(t, plain)
    [mixing] e = Conv(four, m)
    l = LeakyRelu<alpha = 0.1>(e) p = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(l) f = Flatten(p)
    [last] s = MatMul(f, v) y = Add(s, u) }""",
    w=normal(8, 3, 3, 3) * UNEVEN[:, None, None, None],
    b=normal(8) * UNEVEN,
    k=normal(8, 1, 3, 3),
    m=normal(6, 8, 1, 1) / UNEVEN[[4, 0, 5, 1, 6, 2, 7, 3], None, None],
    v=normal(24, 5),
    u=normal(5),
    groups=[-1, 2, 4, 8, 8],
    plain=[-1, 8, 8, 8],
)
MOVING = parse(
    """g (float[1,3,8,8] x) => (float[1,4] y) {
    a = Conv(x, w) six = Clip(a, zero, top) p = Pad(six, pads) h = HardSwish(p) s = Sigmoid(p) m = Mul(h, s)
    r = Resize<mode = "linear">(m, , twice) t = Gather<axis = 1>(r, order)
    mean = ReduceMean<keepdims = 0>(t, axes) y = Softmax(mean) }""",
    w=normal(4, 3, 3, 3) * 8,
    zero=np.float32(0),
    top=np.float32(6),
    pads=[0, 0, 1, 1, 0, 0, 1, 1],
    twice=np.float32([1, 1, 2, 2]),
    order=[3, 1, 0, 2],
    axes=[2, 3],
)
SAMPLES, UNSEEN = [{"x": normal(32, 3, 8, 8)}], {"x": normal(32, 3, 8, 8)}
SINGLES = [{"x": x[None]} for x in SAMPLES[0]["x"][:8]]


@pytest.mark.parametrize("scheme", ["pow2", "affine"])
def test_tuning_saves_a_model_whose_channels_are_uneven(scheme):
    graph = ax.load_onnx(SHUFFLING)
    tuned, plain = (ax.quantize(graph, SAMPLES, scheme=scheme, calibration=how) for how in ("tuned", "minmax"))
    assert snr(graph, tuned, UNSEEN) > max(25, snr(graph, plain, UNSEEN) + 8)
    assert snr(graph, ax.quantize(graph, SAMPLES, 16, scheme=scheme), SAMPLES[0]) > 65
    assert measure(graph, tuned, [UNSEEN]).layers[0].snr_db > 20
    # What no longer holds the float model's numbers has another name in the file.
    exported = ax.export_onnx(tuned)
    assert tuned.value("r").gain is not None and "r" not in ax.load_onnx(exported)
    assert ax.compare(SHUFFLING, SAMPLES[0], against=exported).ok


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("scheme", ["pow2", "affine"])
@pytest.mark.parametrize("model", [SHUFFLING, MOVING], ids=["shuffling", "moving"])
def test_the_chain_is_integer_and_its_export_runs_and_plans_alike(model, scheme, bits):
    graph = ax.load_onnx(model)
    quantized = ax.quantize(graph, SINGLES, bits, scheme=scheme)
    left = [node.op_type for node in measure(graph, quantized, SINGLES[:1]).in_float]
    assert left == ["Softmax"] * (model is MOVING and scheme == "pow2")
    exported = ax.export_onnx(quantized)
    onnx.checker.check_model(exported, full_check=True)
    assert ax.compare(exported, SINGLES[0], "reference").ok
    ours, theirs = run(quantized, SINGLES[0])[0], run_ort(exported, SINGLES[0])[0]
    np.testing.assert_allclose(ours, theirs, atol=0.02 * np.abs(theirs).max())
    plans = [ax.Scheduler(g, "reference").memory_plan({"x": (1, 3, 8, 8)}) for g in (quantized, ax.load_onnx(exported))]
    before, after = ([(step.kernel, step.live_bytes) for step in plan.steps] for plan in plans)
    assert before == after and plans[0].peak_bytes == plans[1].peak_bytes


def test_affine_weights_have_a_scale_for_each_channel_and_relu6_has_every_level():
    quantized = ax.quantize(ax.load_onnx(MOVING), SINGLES, scheme="affine", calibration="minmax")
    conv = quantized.value("a").producer.op
    assert len(set(conv.encodings[1].scales)) == 4 and not any(conv.encodings[1].zeros)
    assert conv.result.zeros == (-128,) and conv.result.scales[0] == pytest.approx(6 / 255)
    assert ax.quantize(ax.load_onnx(MOVING), SINGLES).value("six").exponent == -4


def test_a_clip_with_only_an_upper_bound_gives_its_levels_to_what_is_below():
    text = "g (float[n,1] x) => (float[n,1] y) { a = MatMul(x, w) y = Clip(a, , top) }"
    graph = ax.load_onnx(parse(text, w=np.float32([[1]]), top=np.float32(6)))
    samples = [{"x": np.float32([[0], [3], [1000]])}]
    quantized = ax.quantize(graph, samples, scheme="affine", calibration="minmax")
    assert quantized.value("a").producer.op.result.scales[0] == pytest.approx(6 / 255)


def test_weights_make_up_for_each_other():
    x = normal(512, 4) @ normal(4, 64) + 2  # inputs that go together, and have a mean
    graph = ax.load_onnx(parse("g (float[n,64] x) => (float[n,8] y) { y = Gemm(x, w) }", w=normal(64, 8)))
    errors = []
    for how in "tuned", "minmax":
        (layer,) = [n for n in ax.quantize(graph, [{"x": x}], calibration=how).nodes if isinstance(n.op, FixedPoint)]
        w, *bias = (v.constant * e.scales[0] for v, e in zip(layer.inputs[1:], layer.op.encodings[1:], strict=True))
        errors.append(np.square(x @ w + sum(bias) - x @ graph.weights["w"]).mean())
    assert errors[0] < errors[1] / 4


def test_a_bias_that_tuning_adds_is_exported_at_its_full_weight():
    sample = {"x": normal(64, 64) + 9}
    model = parse("g (float[n,64] x) => (float[n,8] y) { y = Gemm<beta = 0.0>(x, w) }", w=normal(64, 8))
    quantized = ax.quantize(ax.load_onnx(model), [sample])
    np.testing.assert_array_equal(run_ort(ax.export_onnx(quantized), sample)[0], run(quantized, sample)[0])


FRAGILE = parse(
    """g (float[n,8] x) => (float[n,8] y) {
    [sound] a = MatMul(x, w) b = Sin(a) [fragile] c = Gemm(b, w, offset) d = Sin(c) [safe] y = MatMul(d, w) }""",
    w=normal(8, 8) / 3,
    offset=np.full(8, 200, np.float32),
)
ROWS = [{"x": normal(200, 8)}]


def test_the_culprit_is_the_layer_that_does_the_harm_and_keeping_it_helps():
    graph = ax.load_onnx(FRAGILE)
    report = measure(graph, ax.quantize(graph, ROWS), ROWS)
    assert report.outputs[0].snr_db < 10 and report.outputs[0].top1 < 1
    assert report.culprits[0].label == "fragile" and report.culprits[1].snr_db > 25
    for options in {"keep": ["fragile"]}, {"keep": ["fr...le"]}, {"min_snr": 25}:
        quantized = ax.quantize(graph, ROWS, **options)
        assert [node.name for node in quantized.nodes if isinstance(node.op, FixedPoint)] == ["sound", "safe"]
        assert snr(graph, quantized, ROWS[0]) > 25


def test_the_command_warns_advises_and_gives_up(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(FRAGILE, "model.onnx")
    np.savez("rows.npz", **ROWS[0])
    command = ["quantize", "model.onnx", "--inputs", "rows.npz", "-o", "out.onnx"]
    assert cli.invoke([*command, "--min-snr", "90"]) == 1 and not (tmp_path / "out.onnx").exists()
    assert "Nothing was written" in capsys.readouterr().err
    assert cli.invoke(command) == 0
    out, err = capsys.readouterr()
    assert "kept out of the calibration" in out and len(out.splitlines()) < 24
    assert "Warning" in err and "--keep fragile" in err and "--scheme affine gives" in err
    assert cli.invoke([*command, "--min-snr", "25", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["held_out"] and report["outputs"][0]["snr_db"] >= 25 and not report["advice"]
