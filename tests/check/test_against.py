import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import aidge_onnx as ax
from aidge_onnx.check import compare as comparing
from tests.support.faults import noise
from tests.support.models import parse

W, V = noise(16, 16), noise(16, 16, seed=1)


def model(first="[mm] a = MatMul(x, w)  [half] b = Mul(a, half)", output="y", w=W, v=V):
    text = (
        f"g (float[4,16] x) => (float[4,16] {output}) {{ {first}  [act] c = Tanh(b)  [last] {output} = MatMul(c, v) }}"
    )
    return parse(text, w=w, v=v, half=np.float32(0.3))


def verdicts(report):
    return {node.label: node.verdict for node in report.nodes}


def test_a_backend_that_plays_no_part_is_not_taken_to_have_passed():
    assert "'reference' did not run" in str(ax.compare(model(), backend="reference", against=model()))
    assert "did not run" not in str(ax.compare(model(), against=model()))


def test_a_right_optimisation_is_rounding():
    report = ax.compare(model(), against=model("b = MatMul(x, w)", w=W * np.float32(0.3)))
    assert verdicts(report) == {"mm": "not checked", "half": "rounding", "act": "agreed", "last": "agreed"}


def test_it_shows_where_two_files_part_and_nowhere_after():
    report = ax.compare(model(), against=model("b = MatMul(x, w)", w=W * np.float32(0.301)))
    assert [node.label for node in report.faults] == ["half"] and "unmatched nodes" in report.first_fault.reason
    assert report.nodes[-1].isolated.differing == 0 and report.nodes[-1].accumulated.relative > 1e-4


def test_outputs_that_were_renamed_are_matched_by_position():
    assert ax.compare(model(), against=model(output="z", v=V * np.float32(1.01))).first_fault.label == "last"


def test_a_long_unmatched_stretch_does_not_allow_everything():
    def deep(prefix, gain):
        names = ["x", *(f"{prefix}{i}" for i in range(20)), "y"]
        nodes = " ".join(f"{b} = MatMul({a}, w)" for a, b in zip(names, names[1:], strict=False))  # noqa: RUF007
        return parse(f"g (float[4,16] x) => (float[4,16] y) {{ {nodes} }}", w=W * np.float32(gain))

    assert ax.compare(deep("a", 0.25), against=deep("b", 0.25)).ok
    assert not ax.compare(deep("a", 0.25), against=deep("b", 0.2502)).ok


def test_a_tolerance_that_is_given_takes_the_place_of_that_of_float16():
    single, half = (parse(f"g ({t}[64] x) => ({t}[64] y) {{ y = Exp(x) }}") for t in ("float", "float16"))
    assert ax.compare(single, against=half).ok and not ax.compare(single, against=half, rtol=1e-5).ok


def test_files_whose_outputs_do_not_correspond_are_refused():
    two = parse("g (float[4,16] x) => (float[4,16] p, float[4,16] q) { p = Neg(x)  q = Abs(x) }")
    with pytest.raises(ax.AidgeError, match="'p' has no counterpart"):
        ax.compare(two, against=model())


def test_the_optimiser_of_onnxruntime_is_caught_changing_a_result(monkeypatch):
    assert ax.compare("models/digits_cnn.onnx", backend="reference", ort_optimize=True).ok

    class Careless(comparing.Oracle):
        def __init__(self, *arguments, save_as=None, **options):
            super().__init__(*arguments, **options)
            if save_as:
                onnx.save(model("b = MatMul(x, w)"), save_as)

    monkeypatch.setattr(comparing, "Oracle", Careless)
    fault = ax.compare(model(), backend="reference", ort_optimize=True).first_fault
    assert fault.label == "half" and "optimiser changes the result" in fault.reason


@pytest.mark.parametrize("extreme", [-1e9, 1e6])
@pytest.mark.parametrize("last", ["Identity", "Neg", "Tanh"])
def test_an_extreme_element_hides_nothing_and_an_exact_node_is_not_blamed(extreme, last):
    def masked(inner, gain):
        mask = np.zeros((4, 16), "f")
        mask[0, 0] = extreme
        nodes = f"{inner}1 = MatMul(x, w)  [add] {inner}2 = Add({inner}1, mask)  [last] y = {last}({inner}2)"
        return parse(f"g (float[4,16] x) => (float[4,16] y) {{ {nodes} }}", w=W * np.float32(gain), mask=mask)

    assert ax.compare(masked("a", 1), against=masked("b", 1 + 1e-7)).ok
    faults = ax.compare(masked("a", 1), against=masked("b", 1.005)).faults
    assert [node.label for node in faults] == ["last" if last == "Tanh" else "add"]


@pytest.mark.thorough
def test_half_a_percent_shows_after_a_hundred_unmatched_layers():
    turn = np.linalg.qr(W)[0]

    def deep(prefix, w, gain):
        layer = "{p}m{i} = MatMul({p}{i}, w)  {p}s{i} = Add({p}m{i}, {p}{i})  {p}{j} = LayerNormalization({p}s{i}, one)"
        nodes = " ".join(layer.format(p=prefix, i=i, j=i + 1) for i in range(100))
        text = f"g (float[4,16] x) => (float[4,16] y) {{ {prefix}0 = Identity(x) {nodes} y = Mul({prefix}100, gain) }}"
        return parse(text, w=w, one=np.ones(16, "f"), gain=np.float32(gain))

    assert ax.compare(deep("a", turn, 1), against=deep("b", np.nextafter(turn, 1), 1)).ok
    assert not ax.compare(deep("a", turn, 1), against=deep("b", turn, 1.005)).ok


@pytest.mark.parametrize("last", ["y = Greater(a, one)", "y = QuantizeLinear(a, two)"])
def test_a_tie_is_excused_only_at_the_threshold(last):
    def gated(inner, gain):
        nodes = f"a = Mul(x, gain)  {last}".replace("a =", f"{inner} =").replace("(a,", f"({inner},")
        text = f"g (float[400] x) => ({'bool' if 'Greater' in last else 'uint8'}[400] y) {{ {nodes} }}"
        return parse(text, gain=np.float32(gain), one=np.float32(1), two=np.float32(2))

    def compared(value, gain):
        return ax.compare(gated("a", 1), {"x": np.float32([value] + [0] * 399)}, against=gated("b", gain))

    assert compared(1, 1 + 2e-7).nodes[-1].tie and compared(1, 1 + 2e-7).ok
    assert not compared(0.999, 1.005).ok


NETWORK = """g (float[2,4,8,8] x) => (float[2,16] y) {
    [first] c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  [relu] r = Relu(c)
    [second] d = Conv(r, v)  [leaky] l = LeakyRelu<alpha = 0.1>(d)  [add] s = Add(l, r)
    [pool] p = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(s)  [flat] f = Flatten(p)
    [dense] g = Gemm<transB = 1>(f, u, e)  [project] m = MatMul(g, t)  [last] y = Sigmoid(m)
}"""
SHAPES = {"w": (4, 4, 3, 3), "b": (4,), "v": (4, 4, 1, 1), "u": (16, 16), "e": (16,), "t": (16, 16)}
FEEDS = {"x": noise(2, 4, 8, 8, seed=9)}
COPIES = ["QDQ", "QDQ by channel", "QOperator", "QOperator by channel", "dynamic", "ours", "float16", "float16 inside"]


def network(text=NETWORK):
    return parse(text, **{name: noise(*shape, seed=i) / 4 for i, (name, shape) in enumerate(SHAPES.items())})


def copy_of(original, kind, folder):
    source, path = folder / "float.onnx", folder / "copy.onnx"
    onnx.save(original, source)
    if kind.startswith("float16"):
        return convert_float_to_float16(onnx.load(source), keep_io_types="inside" in kind)
    if kind == "ours":
        ax.export_onnx(ax.quantize(ax.load_onnx(source), [FEEDS], calibration="minmax"), path)
    elif kind == "dynamic":
        quantization.quantize_dynamic(source, path)
    else:
        samples = iter([FEEDS])
        reader = type("Reader", (), {"get_next": lambda _: next(samples, None)})()
        form = quantization.QuantFormat[kind.split()[0]]
        codes = dict.fromkeys(["activation_type"] * ("Operator" in kind), quantization.QuantType.QUInt8)
        quantization.quantize_static(source, path, reader, form, per_channel="channel" in kind, **codes)
    return onnx.load(path)


def change(model, name, how):
    (tensor,) = [tensor for tensor in model.graph.initializer if tensor.name == name]
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(how(array.copy()), array.dtype), name))


def fitted(feeds, model):
    return {
        "x": feeds["x"].astype(onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type))
    }


def faults(original, copy, feeds=FEEDS):
    """Their labels, which must be as many with the files in the other order."""
    found = [node.label for node in ax.compare(original, feeds, against=copy).faults]
    assert len(ax.compare(copy, fitted(feeds, copy), against=original).faults) == len(found)
    return found


@pytest.mark.parametrize("kind", COPIES)
def test_a_healthy_copy_passes_in_either_order(kind, tmp_path):
    copy = copy_of(network(), kind, tmp_path)
    for report in ax.compare(network(), FEEDS, against=copy), ax.compare(copy, fitted(FEEDS, copy), against=network()):
        assert report.ok, report
        assert report.compared >= len(report.nodes) - 2
        assert min(node.accumulated.snr_db for node in report.nodes if node.accumulated) > 10


@pytest.mark.parametrize("kind", COPIES)
def test_a_wrong_weight_in_a_copy_is_a_fault_of_its_node(kind, tmp_path):
    copy = copy_of(network(), kind, tmp_path)
    change(copy, "w" if "float16" in kind else "w_quantized", lambda w: w[:, :, ::-1])
    assert faults(network(), copy) == ["first"]
    assert "'w' differs" in ax.compare(network(), FEEDS, against=copy).first_fault.reason


@pytest.mark.parametrize("kind", COPIES)
def test_a_wrong_attribute_in_a_copy_is_a_fault_of_its_node(kind, tmp_path):
    assert faults(network(), copy_of(network(NETWORK.replace("0.1", "0.15")), kind, tmp_path)) == ["leaky"]


@pytest.mark.parametrize("kind", COPIES[:5])
@pytest.mark.parametrize(("name", "how"), [("v_scale", lambda x: x * 1.02), ("v_zero_point", lambda x: x + 2)])
def test_a_wrong_scale_or_zero_point_of_a_weight_is_a_fault_of_its_node(kind, name, how, tmp_path):
    copy = copy_of(network(), kind, tmp_path)
    change(copy, name, how)
    assert faults(network(), copy) == ["second"]


@pytest.mark.parametrize(("factor", "words"), [(0.1, "saturates"), (300, "too large")])
def test_a_scale_that_does_not_suit_its_tensor_is_a_fault(factor, words, tmp_path):
    copy = copy_of(network(), "QDQ", tmp_path)
    change(copy, "d_scale", lambda x: x * factor)
    fault = ax.compare(network(), FEEDS, against=copy).first_fault
    assert fault.label == "second" and words in fault.reason


def test_saturation_beyond_the_calibrated_range_is_said(tmp_path):
    report = ax.compare(network(), {"x": FEEDS["x"] * 3}, against=copy_of(network(), "QDQ", tmp_path))
    assert report.ok and "saturates, beyond the range" in str(report)


def test_a_copy_with_a_normalisation_folded_into_its_weights_is_judged_at_its_precision(tmp_path):
    def normalised(gain):
        nodes = "c = Conv(x, w)  [norm] n = BatchNormalization(c, g, z, z, g)  y = Tanh(n)"
        text = f"g (float[2,4,8,8] x) => (float[2,4,6,6] y) {{ {nodes} }}"
        return parse(text, w=noise(4, 4, 3, 3), g=np.float32([1, 2, 3, gain]), z=noise(4))

    assert faults(normalised(1), copy_of(normalised(1), "ours", tmp_path)) == []
    assert faults(normalised(1), copy_of(normalised(2), "ours", tmp_path)) == ["norm"]


@pytest.mark.parametrize("kind", ["float16", "float16 inside"])
def test_an_overflow_of_float16_is_a_fault_and_a_mask_is_not(kind, tmp_path):
    def scaled(gain):
        nodes = "[square] s = Mul(x, x)  [grow] b = Mul(s, gain)  m = Add(b, mask)  y = Softmax(m)"
        text = f"g (float[4] x) => (float[4] y) {{ {nodes} }}"
        return parse(text, gain=np.float32(gain), mask=np.float32([0, 0, -3e38, 0]))

    feeds = {"x": np.float32([1, 2, 3, 9])}
    assert faults(scaled(1), copy_of(scaled(1), kind, tmp_path), feeds) == []
    report = ax.compare(scaled(1000), feeds, against=copy_of(scaled(1000), kind, tmp_path))
    assert [(node.label, node.reason) for node in report.faults] == [("grow", "its result overflows float16")]


def test_the_report_gives_signal_to_noise_and_ranks_by_harm(tmp_path):
    copy = copy_of(network(), "QDQ", tmp_path)
    change(copy, "m_scale", lambda x: x * 30)
    report = ax.compare(network(), FEEDS, against=copy)
    ours, theirs = (ax.Scheduler(ax.load_onnx(each)).forward(FEEDS)["y"].ravel() for each in (network(), copy))
    drift = report.to_json()["nodes"][-1]["accumulated"]
    assert drift["snr_db"] == pytest.approx(
        20 * np.log10(np.linalg.norm(ours) / np.linalg.norm(ours - theirs)), abs=0.1
    )
    assert drift["cosine"] == pytest.approx(ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs), abs=1e-3)
    assert str(report).split("cosine\n")[1].startswith("project")
    assert f"{drift['snr_db']:.1f} dB" in report.to_html()


def test_the_optimiser_may_respell_the_codes_of_a_quantized_model(tmp_path):
    copy = copy_of(network(NETWORK.replace("LeakyRelu<alpha = 0.1>", "Relu")), "QDQ", tmp_path)
    assert ax.compare(copy, FEEDS, backend="reference", ort_optimize=True).ok


def test_nan_on_both_sides_proves_nothing():
    spoiled = "[root] a = Sqrt(x)  [half] b = Mul(a, half)"
    report = ax.compare(model(spoiled), {"x": -np.ones((4, 16), "f")}, against=model(spoiled, v=W))
    assert not report.ok and not report.faults and verdicts(report)["last"] == "not checked" and "NaN" in str(report)
