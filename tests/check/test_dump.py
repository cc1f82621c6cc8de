import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from aidge_onnx.errors import InputError
from tests.support.faults import noise
from tests.support.models import parse, run, run_ort
from tests.support.shared import corpus_model

X = {"x": noise(1, 4, 6, 5)}


def model(slope=0.1):
    text = f"""g (float[1,4,6,5] x) => (float[1,4,6,5] y) {{
        [conv] "/a/c:0" = Conv<pads=[1,1,1,1]>(x, w)  [act] l = LeakyRelu<alpha={slope}>("/a/c:0")
        [mix] m = Conv(l, v)  [last] y = Tanh(m) }}"""
    return parse(text, w=noise(4, 4, 3, 3, seed=1) / 4, v=noise(4, 4, 1, 1, seed=2))


def tensors(proto, feeds=X, kinds=None):
    names = [name for node in proto.graph.node if not kinds or node.op_type in kinds for name in node.output]
    opened = onnx.ModelProto.FromString(proto.SerializeToString())
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, run_ort(opened, feeds), strict=True))


def last(x):
    return np.moveaxis(x, 1, -1) if x.ndim == 4 else x


def faults(report):
    assert report.conclusive
    return [node.label for node in report.faults]


def printed(form, end="\n", start=""):
    return lambda path, x: path.with_suffix(".txt").write_text(start + "".join(form % n + end for n in x.flat), "utf-8")


SAVERS = {
    "npy": np.save,
    "no batch": lambda path, x: np.save(path, last(x)[0]),
    "float16": lambda path, x: np.save(path, x.astype(np.float16)),
    "raw channels-last": lambda path, x: last(x).tofile(path.with_suffix(".bin")),
    "%f": printed("%f", ",\r\n", "\ufeff"),
    "%.4f": printed("%.4f", " "),
    "%.4g": printed("%.4g"),
    "%a": lambda path, x: path.with_suffix(".txt").write_text(" ".join(float(n).hex() for n in x.flat), "utf-8"),
}


@pytest.mark.parametrize("form", SAVERS)
@pytest.mark.parametrize(("slope", "guilty"), [(0.1, []), (0.102, ["act"])])
def test_a_folder_with_its_inputs(tmp_path, form, slope, guilty):
    for number, (name, x) in enumerate((X | tensors(model(slope))).items()):
        SAVERS[form](tmp_path / f"{number:03}_{name.replace('/', '_').replace(':', '_')}", x)
    assert faults(ax.compare(model(), dump=tmp_path)) == guilty


@pytest.mark.parametrize(("slope", "guilty"), [(0.1, []), (0.102, ["act"])])
def test_foreign_names_are_matched_by_values(slope, guilty):
    report = ax.compare(model(), X, dump={f"blob{i}": last(x) for i, x in enumerate(tensors(model(slope)).values())})
    assert faults(report) == guilty and report.compared == 4
    assert "by their values" in str(report) and "channels-last" in str(report)


def test_nodes_between_two_tensors_are_judged_together():
    assert ax.compare(model(), X, dump={"y": tensors(model())["y"]}).compared == 4
    report = ax.compare(model(), X, dump={"mix": tensors(model(0.102))["m"]})
    assert report.first_fault.group == ("conv", "act", "mix") and report.nodes[-1].verdict == "not checked"


@pytest.mark.parametrize("spoil", [np.zeros_like, last, lambda x: x[..., 1:]])
def test_a_wrong_tensor_stays_a_fault(spoil):
    dump = tensors(model())
    dump["y"] = spoil(dump["y"]).reshape(X["x"].shape) if spoil is last else spoil(dump["y"])
    assert faults(ax.compare(model(), X, dump=dump)) == ["last"]


def test_the_inputs_of_the_dump_outrank_those_given():
    report = ax.compare(model(), {"x": X["x"] + 1}, dump=X | tensors(model()))
    assert report.ok and "differ from those given" in str(report)


def test_modules_with_a_folded_batch_norm_and_an_in_place_relu():
    text = """g (float[1,4,6,5] x) => (float[1,4,6,5] y) {
        ["/b/b.0/conv1/Conv"] c = Conv(x, w)  ["/b/b.0/relu/Relu"] r = Relu(c)  ["/b/b.0/conv2/Conv"] d = Conv(r, w)
        ["/b/b.0/relu_1/Relu"] y = Relu(d) }"""
    proto = parse(text, w=noise(4, 4, 1, 1, seed=1))
    right = tensors(proto)
    dump = {"b.0.conv1": right["c"] * 1.01, "b.0.bn1": right["r"], "b.0.conv2": right["y"], "b.0.relu": right["y"]}
    report = ax.compare(proto, X, dump=dump)
    assert report.ok and report.compared == 4 and "BatchNorm" in str(report) and "in place" in str(report)
    assert faults(ax.compare(proto, X, dump=dump | {"b.0.relu": right["y"] * 1.02}))


def test_bad_dumps_are_refused(tmp_path):
    with pytest.raises(InputError, match="nearest names are '/a/c:0'"):
        ax.compare(model(), X, dump={"/a/d:1": noise(7)})
    with pytest.raises(InputError, match="does not hold the input"):
        ax.compare(model(), dump=tensors(model()))
    with pytest.raises(InputError, match="Give one"):
        ax.compare(model(), X, dump={}, against=model())
    tensors(model())["l"].ravel()[:60].tofile(tmp_path / "l.bin")
    with pytest.raises(InputError, match="wrong size: 240 bytes"):
        ax.compare(model(), X, dump=tmp_path)
    np.save(tmp_path / "l.npy", np.array([{}]))
    with pytest.raises(InputError, match="pickle"):
        ax.compare(model(), X, dump=tmp_path)


TWINS = 'g (float[1,4,6,5] x) => (float[1,4,6,5] y) { "a/b" = Relu(x)  "a:b" = Relu(x)  y = Add("a/b", "a:b") }'


@pytest.mark.parametrize("key", ["a_b", "foreign"])
def test_what_fits_two_places_is_refused(key):
    with pytest.raises(InputError, match="two places"):
        ax.compare(parse(TWINS), X, dump={key: np.maximum(X["x"], 0)})


@pytest.mark.parametrize("form", ["npz", "npy", "pb", "bin", "txt"])
def test_run_writes_what_check_reads(tmp_path, form):
    onnx.save(parse(TWINS), path := str(tmp_path / "model.onnx"))
    dump = str(tmp_path / ("all.npz" if form == "npz" else "all"))
    options = ["--backend", "onnxruntime"] if form == "npz" else ["--format", form]
    assert cli.invoke(["run", path, "--seed", "3", "--all-tensors", "-o", dump, *options]) == 0
    assert cli.invoke(["check", path, "--dump", dump, "--strict"]) == 0


def load(name):
    source, feeds = corpus_model(name)
    return source if isinstance(source, onnx.ModelProto) else onnx.load(source), feeds


@pytest.mark.thorough
def test_a_channels_last_dump_of_a_detector():
    (proto, feeds), (wrong, _) = load("nanodet_m"), load("nanodet_m")
    node = [node for node in wrong.graph.node if node.op_type == "LeakyRelu"][20]
    node.attribute[0].f *= 1.02
    for source, guilty in (proto, []), (wrong, [node.name]):
        dump = {name: last(x) for name, x in tensors(source, feeds, ("Conv", "LeakyRelu")).items()}
        assert faults(ax.compare(proto, feeds, dump=dump)) == guilty


@pytest.mark.parametrize("flip", [0, 128])
def test_raw_codes_of_a_keyword_spotter(tmp_path, flip):
    proto, feeds = load("micro_kws_qoperator")
    node = [node for node in proto.graph.node if node.op_type == "QLinearConv"][1]
    codes = {name: x for name, x in tensors(proto, feeds).items() if x.itemsize == 1}
    for factor, first in (1, []), (1.02, [node.name]):
        x = codes[node.output[0]]
        codes[node.output[0]] = np.clip(np.rint(x * factor), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(
            x.dtype
        )
        for name, x in codes.items():
            (last(x).view(np.uint8) ^ flip).tofile(tmp_path / f"{name.replace('/', '_').replace(':', '_')}.bin")
        assert faults(ax.compare(proto, feeds, dump=tmp_path))[:1] == first


@pytest.mark.parametrize(("steps", "guilty"), [(0, []), (1, ["product"])])
@pytest.mark.parametrize("as_codes", [True, False], ids=["codes", "reals"])
def test_a_quantized_runtime_names_its_results_after_the_layers(as_codes, steps, guilty):
    text = """g (float[1,4,6,5] x) => (float[1,4,6,5] y) {
        a = Sigmoid(x)  aq = QuantizeLinear(a, s, z)  ad = DequantizeLinear(aq, s, z)
        [product] b = Mul(ad, ad)  bq = QuantizeLinear(b, s, z)  y = DequantizeLinear(bq, s, z) }"""
    quantized = parse(text, s=np.float32(0.005), z=np.int8(-128))
    right = tensors(quantized)
    dump = {"a": right["aq"], "b": right["bq"] + np.int8(steps)}
    if not as_codes:
        dump = {name: (codes + np.float32(128)) * np.float32(0.005) for name, codes in dump.items()}
    assert faults(ax.compare(quantized, X, dump=dump)) == guilty


def test_a_module_is_known_by_the_scopes_of_the_dynamo_exporter():
    proto = model()
    for node, module in zip(proto.graph.node, ["stem", "swish", "head", "squash"], strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", "body", f"body.{module}", node.name]))
    right = tensors(proto)
    dump = {"body.swish": right["l"], "body.head": right["m"], "body.squash": right["y"]}
    assert faults(ax.compare(proto, X, dump=dump)) == []
    assert faults(ax.compare(proto, X, dump=dump | {"body.squash": right["y"] * 2})) == ["last"]


def normalised_far_from_zero():
    x = noise(1, 4, 6, 6) + np.float32(1000)
    groups = x.astype(np.float64).reshape(2, -1)
    y = (groups - groups.mean(1, keepdims=True)) / np.sqrt(groups.var(1, keepdims=True) + 1e-5)
    weights = {"g": np.ones(4, np.float32), "b": np.zeros(4, np.float32)}
    return "GroupNormalization<num_groups=2>(a, g, b)", weights, x, np.float32(y.reshape(x.shape)), "rounding"


def strided_beyond_its_window():
    x = noise(1, 4, 6, 6)
    node = 'ConvTranspose<strides=[1,3], auto_pad="SAME_UPPER">(a, w)'
    weights = {"w": noise(4, 1, 1, 1, seed=1)}
    alone = parse(f"g (float[1,4,6,6] a) => (float[?,?,?,?] y) {{ y = {node} }}", **weights)
    return node, weights, x, run(alone, {"a": x})[0], "known difference"


@pytest.mark.parametrize("case", [normalised_far_from_zero, strided_beyond_its_window])
def test_a_node_that_the_dump_lacks_keeps_its_excuse_but_lends_it_to_no_fault(case):
    node, weights, x, right, verdict = case()
    proto = parse(f"g (float[1,4,6,6] x) => (float[?,?,?,?] y) {{ a = Identity(x) t = {node} y = Neg(t) }}", **weights)
    report = ax.compare(proto, {"x": x}, dump={"a": x, "y": -right})
    assert report.ok and report.nodes[-1].verdict == verdict and "onnxruntime" in report.nodes[-1].reason
    assert faults(ax.compare(proto, {"x": x}, dump={"a": x, "y": -right * np.float32(1.05)}))
