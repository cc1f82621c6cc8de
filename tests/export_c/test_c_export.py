"""What is promised of the files as a whole."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.cli import invoke
from aidge_onnx.errors import InputError, LimitError
from aidge_onnx.export_c.exporting import translate
from tests.support.c_programs import Failed, build, compile_c, find
from tests.support.models import assert_close, assert_same, parse, run, run_ort
from tests.support.shared import corpus_model

DIGITS = Path(__file__).parents[2] / "models" / "digits_cnn.onnx"
ONE_IMAGE = {"image": (1, 1, 8, 8)}
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def loaded(text, **weights):
    return ax.load_onnx(parse(text, **weights))


def kernels(network):
    return [kernel for layer in network.layers for kernel in layer.kernels]


def quantized_digits(**options):
    images = np.random.default_rng(0).random((8, 1, 8, 8), np.float32)
    return ax.quantize(ax.load_onnx(DIGITS), [{"image": images}], calibration="minmax", **options), images[:1]


@pytest.mark.parametrize(("scheme", "bits"), [("pow2", 8), ("affine", 16)])
def test_a_quantized_graph_and_its_file_give_the_same_layers_and_the_right_results(scheme, bits, tmp_path):
    graph, image = quantized_digits(scheme=scheme, bits=bits)
    network = translate(graph, shapes=ONE_IMAGE)
    assert kernels(translate(ax.load_onnx(ax.export_onnx(graph)), shapes=ONE_IMAGE)) == kernels(network)
    assert [name for name in kernels(network) if "f32" in name] == ["softmax_f32"] * (scheme == "pow2")
    (actual,) = build(network, tmp_path)({"image": image}).values()
    assert_close(actual, run(graph, {"image": image})[0], 1e-6 if scheme == "pow2" else 1e-3)


def test_two_networks_link_into_one_program_without_state_or_libc(tmp_path):
    integer = loaded(
        """g (int8[1,2,5,5] x) => (int8[1,3,3,3] y) {
            a = DequantizeLinear(x, s, z)  b = DequantizeLinear(w, s, z)  c = Conv(a, b)
            y = QuantizeLinear(c, s, z) }""",
        **{"s": np.float32(0.25), "z": np.int8(0), "w": np.ones((3, 2, 3, 3), np.int8)},
    )
    ax.export_c(integer, tmp_path, "first")
    ax.export_c(quantized_digits()[0], tmp_path, "second", ONE_IMAGE)
    (tmp_path / "both.c").write_text("""
        #include "first.h"
        #include "second.h"
        static union { long double aligned; char bytes[FIRST_ARENA_BYTES + SECOND_ARENA_BYTES]; } arena;
        int main(void) {
            int8_t x[FIRST_IN_X_ELEMENTS] = {8}, y[FIRST_OUT_Y_ELEMENTS];
            float image[SECOND_IN_IMAGE_ELEMENTS] = {0}, scores[10];
            return first_run(&arena, x, y) || second_run(&arena, image, scores) || y[0] != 2 || !(scores[0] > 0);
        }\n""")
    compile_c(tmp_path, "-c", "first.c", "second.c", "-fno-stack-protector")
    compile_c(tmp_path, "both.c", "first.o", "second.o", "-lm", "-o", "both")
    assert subprocess.run([tmp_path / "both"]).returncode == 0
    for name, allowed in ("first", set()), ("second", {"expf", "rintf"}):
        listing = subprocess.run([find("nm"), "-P", tmp_path / f"{name}.o"], capture_output=True, text=True).stdout
        symbols = dict(line.split()[:2] for line in listing.splitlines())
        assert {symbol for symbol, kind in symbols.items() if kind not in "trU"} == {f"{name}_run"}
        needed = {symbol for symbol, kind in symbols.items() if kind == "U" and not symbol.startswith(("mem", "_"))}
        assert needed == allowed
    assert "math.h" not in (tmp_path / "first_kernels.h").read_text()


@pytest.mark.thorough
def test_the_same_model_gives_the_same_bytes_in_any_process(tmp_path):
    ax.export_onnx(quantized_digits(scheme="affine")[0], tmp_path / "model.onnx")
    for seed in "12":
        arguments = ["export-c", tmp_path / "model.onnx", "--shape", "1,1,8,8", "--no-verify", "-o", tmp_path / seed]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run(
            [sys.executable, "-m", "aidge_onnx", *arguments], env=environment, check=True, capture_output=True
        )
    first, second = ({p.name: p.read_bytes() for p in (tmp_path / seed).rglob("*.*")} for seed in "12")
    assert first == second and "net.c" in first


def test_the_function_is_not_hidden_by_its_package():
    assert ax.export_c is sys.modules["aidge_onnx.export_c.exporting"].export_c


def test_the_header_gives_shapes_and_scales():
    graph = loaded(
        """g (int8[1,2,3] x) => (uint8[1,6] y) {
            r = Flatten(x)  a = DequantizeLinear(r, s, z)  b = Sigmoid(a)  y = QuantizeLinear(b, t, u) }""",
        **{"s": np.float32(0.25), "z": np.int8(-3), "t": np.float32(0.004), "u": np.uint8(1)},
    )
    macros = dict(re.findall(r"#define KWS_(\w+) (.*)", translate(graph, "kws").files["kws.h"]))
    assert macros == {
        **{"ARENA_BYTES": "16", "IN_X_ELEMENTS": "6", "IN_X_SHAPE": "{1, 2, 3}", "OUT_Y_ELEMENTS": "6"},
        **{"IN_X_SCALE": "0.25f", "IN_X_ZERO_POINT": "(-3)"},
        **{"OUT_Y_SHAPE": "{1, 6}", "OUT_Y_SCALE": "0.004f", "OUT_Y_ZERO_POINT": "(1)"},
    }
    layer = ax.sequential([ax.QuantizedLeakyReLU(alpha=45, exponent=-8)], dtype="int8", shape=[3])
    layer.inputs[0].exponent = -4
    assert translate(layer).files["net.h"].count("_SCALE 0.0625f") == 2


def test_what_a_caller_would_not_expect_is_said(tmp_path, capsys):
    text = "g (int8[N,2] x) => (float[N,2] y, float[1] z) { y = DequantizeLinear(x, s)  z = Neg(w) }"
    onnx.save(parse(text, s=np.float32([1, 2]), w=normal(3)), path := str(tmp_path / "model.onnx"))
    assert invoke(["export-c", path, "--shape", "1,2", "--no-verify", "-o", str(tmp_path)]) == 0
    for said in capsys.readouterr().err, (tmp_path / "net.h").read_text():
        assert said.count("no single scale") == said.count("declares") == 1
        assert "has the shape [3], though the model declares [1]" in said


def test_transposes_pads_and_activations_around_convolutions_vanish():
    graph = loaded(
        """g (float[1,8,8,3] x) => (float[1,8,8,4] y) {
            a = Transpose<perm=[0,3,1,2]>(x)  p = Pad(a, pads)  b = Conv(p, w)  c = BatchNormalization(b, v, v, v, v)
            d = Relu(c)  e = Sigmoid(d)  f = Mul(e, e)  g = Conv<group=4>(f, k)  y = Transpose<perm=[0,2,3,1]>(g) }""",
        **{"pads": np.int64([0, 0, 1, 1] * 2), "w": normal(4, 3, 3, 3), "k": normal(4, 1, 1, 1)},
        v=np.ones(4, np.float32),
    )
    network = translate(graph)
    assert kernels(network) == ["conv_f32", "unary_sigmoid_f32", "binary_mul_f32", "depthwise_f32"]
    assert network.layers[1].ram_bytes == network.layers[2].ram_bytes == 8 * 8 * 4 * 4
    assert network.multiply_adds == 8 * 8 * 4 * (27 + 1)
    assert "pool" not in network.files["net_kernels.h"]


def test_a_table_for_16_bits_is_exact_in_a_fraction_of_the_room(tmp_path):
    graph = loaded(
        "g (int16[65536] x) => (int16[65536] y) { a = DequantizeLinear(x, s) b = Tanh(a) y = QuantizeLinear(b, t, z) }",
        **{"s": np.float32(1e-4), "t": np.float32(3.1e-5), "z": np.int16(0)},
    )
    network, feeds = translate(graph), {"x": np.arange(-(2**15), 2**15).astype(np.int16)}
    assert network.flash_bytes < 20_000
    assert_same(build(network, tmp_path)(feeds)["y"], run(graph, feeds)[0])


HOSTILE = [
    "*/ abort(); /*",
    "a\nb\\",
    "??/",
    "int",
    "arena",
    "x.1",
    "x_1",
    "X:1",
    "é\u202e\0",
    '"%s',
    "run",
    "9" * 5000,
]


def test_names_never_become_code(tmp_path):
    graph = ax.Graph(HOSTILE[0])
    for name in HOSTILE:
        y = graph.add(ops.Neg(), graph.add_input(name, "float32", [2]), name=name, output=f"{name}*/")
        graph.add_output(y)
    network, feeds = translate(graph, "in"), {name: normal(2) for name in HOSTILE}
    assert_same(list(build(network, tmp_path, flags=[])(feeds).values()), [-x for x in feeds.values()])
    compile_c(tmp_path, "-DIN_TRACE", "-c", "in.c")
    for name, text in network.files.items():
        code = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
        assert text.isascii() and "abort(" not in code, name


@pytest.mark.parametrize("name", ["", "2x", "a-b", "../net", "_net", "math", "Time", "main", "n" * 64, "net\n", None])
def test_a_name_that_c_cannot_take_is_refused(name, tmp_path):
    with pytest.raises(InputError, match=r"The name (must be a letter|.* is that of)"):
        ax.export_c(ax.load_onnx(DIGITS), tmp_path / "out", name, ONE_IMAGE)


def test_outputs_may_be_inputs_constants_empty_or_the_same_twice(tmp_path):
    model = parse(
        """g (float[2,3] x, int64 unused)
            => (float[2,3] x, float[2] w, int64[2] n, float[2,3] y, float[2,3] z, float[0,3] e) {
            n = Shape(x)  y = Neg(x)  z = Identity(y)  e = Slice(x, zero, zero) }""",
        w=normal(2),
        zero=np.int64([0]),
    )
    feeds = {"x": normal(2, 3), "unused": np.array(1)}
    assert_same(list(build(translate(ax.load_onnx(model)), tmp_path)(feeds).values()), run_ort(model, feeds))
    compile_c(tmp_path, "-DNET_TRACE", "-c", "net.c")


EVERYTHING_WRONG = """g (float[{batch},3] x, bool flag, string[2] words) => (float[?,?] y, int64[?,?] z, float d) {{
    chosen = If(flag) <then_branch = a () => (float[?,3] p) {{ p = Neg(x) }},
        else_branch = b () => (float[?,3] q) {{ q = Abs(x) }}>
    y = custom.Mystery(chosen)  z = NonZero(x)  d = Det(y) }}"""


@pytest.mark.parametrize("batch", ["N", "3"])
def test_all_that_stands_in_the_way_is_named_at_once_and_nothing_is_written(batch, tmp_path):
    graph = ax.load_onnx(parse(EVERYTHING_WRONG.format(batch=batch), domains={"custom": 1}))
    with pytest.raises(ax.UnsupportedError) as refusal:
        ax.export_c(graph, tmp_path / "out")
    expected = [
        "'words': C has no string",
        "If .*depends on data, from 'flag'\\.",
        "Mystery",
        "NonZero",
        "Det .*no C kernel",
    ]
    assert [text for text in expected if not re.search(text, str(refusal.value))] == []
    assert ("'x' (float32[N,3]): it has open dimensions" in str(refusal.value)) == (batch == "N")
    assert list(tmp_path.iterdir()) == []


def test_data_that_a_kernel_cannot_take_gives_the_number_of_its_layer(tmp_path):
    graph = loaded(
        """g (float[4,1,2] x, int64[1] i, int64[1,1] j, int32[1] n, int32 d) => (float[1,1,2] h, int32[1] q) {
            a = Gather(x, i)  b = ScatterND(x, j, a)
            every, h = GRU<hidden_size=2>(b, w, w, "", n)  q = Div(n, d) }""",
        w=normal(1, 6, 2),
    )
    network, good = translate(graph), {"x": normal(4, 1, 2), "i": [-4], "j": [[3]], "n": [4], "d": -1}
    program = build(network, tmp_path)
    assert program(good)["q"].tolist() == [-4]
    bad = [("i", [4], "Gather"), ("i", [-5], "Gather"), ("i", [2**32], "Gather"), ("j", [[-(2**63)]], "ScatterND")]
    for name, data, op_type in [*bad, ("n", [5], "GRU"), ("n", [-1], "GRU"), ("d", 0, "Div")]:
        with pytest.raises(Failed) as failure:
            program(good | {name: data})
        assert network.layers[failure.value.args[0] - 1].operators == [op_type]


def test_a_stream_that_hands_on_its_state_gives_what_the_whole_sequence_does(tmp_path):
    text = """g (float[{steps},1,3] x, float[1,1,4] h, float[1,1,4] c)
        => (float[?,1,1,4] y, float[1,1,4] p, float[1,1,4] q) {{
        y, p, q = LSTM<hidden_size=4>(x, w, r, b, "", h, c) }}"""
    weights, x, state = (
        {"w": normal(1, 16, 3), "r": normal(1, 16, 4), "b": normal(1, 32)},
        normal(5, 1, 3),
        normal(2, 1, 1, 4),
    )
    expected = run_ort(parse(text.format(steps=5), **weights), {"x": x, "h": state[0], "c": state[1]})[0]
    step = build(translate(loaded(text.format(steps=1), **weights)), tmp_path, flags=[])
    for frame, wanted in zip(x, expected, strict=True):
        y, *state = step({"x": frame, "h": state[0], "c": state[1]}).values()
        assert_same(y[0], wanted, atol=1e-5)


LOOP = """g (float[4,3] x, float[3] h) => (float[3] last, float[?,3] every, float[3] total, float[3,4] sums) {{
    n, last, every = Loop(many, yes, zero, h) <body = b (int64 i, bool go, int64 k, float[3] s)
        => (bool more, int64 next, float[3] t, float[3] u) {{
            row = Gather(x, k)  a = Add(row, s)  t = Tanh(a)  u = Neg(t)  next = Add(k, one)  {condition} }}>
    total, sums = Scan(h, x) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
        body = c (float[3] old, float[3] item) => (float[3] new, float[3] seen) {{
            new = Add(old, item) seen = Neg(new) }}>
}}"""
COUNTS = {"many": np.int64(2**62), "yes": np.True_, "zero": np.int64(0), "one": np.int64(1), "four": np.int64(4)}


def test_loops_that_no_data_steers_are_written_out(tmp_path):
    model, feeds = (
        parse(LOOP.format(condition="more = Less(next, four)"), **COUNTS),
        {"x": normal(4, 3), "h": normal(3)},
    )
    results = build(translate(ax.load_onnx(model)), tmp_path)(feeds)
    assert_same(list(results.values()), run_ort(model, feeds), atol=1e-5)


@pytest.mark.parametrize("condition", ["m = ArgMax<keepdims=0>(t)  more = Less(m, one)", "more = Identity(go)"])
def test_a_loop_that_data_ends_or_that_is_too_long_is_refused(condition, monkeypatch):
    monkeypatch.setattr("aidge_onnx.compile.unrolling.MOST_UNROLLED", 28)
    with pytest.raises(ax.UnsupportedError, match=r"Loop node .* depends on data, or is more than"):
        translate(loaded(LOOP.format(condition=condition), **COUNTS))


def test_loops_within_loops_are_counted_together(monkeypatch):
    body = "<body = b (int64 {0}i, bool {0}go, float[3] {0}s) => (bool {0}go, float[3] {0}t) {{ {0}t = {1} }}>"
    inner = 'Loop(four, "", as) ' + body.format("b", "Tanh(bs)")
    graph = loaded(f'g (float[3] x) => (y) {{ y = Loop(four, "", x) {body.format("a", inner)} }}', four=np.int64(4))
    assert kernels(translate(graph)) == ["unary_tanh_f32"] * 16
    monkeypatch.setattr("aidge_onnx.compile.unrolling.MOST_UNROLLED", 28)
    with pytest.raises(ax.UnsupportedError, match="is more than"):
        translate(graph)


BEYOND_THE_KERNELS = {
    "no kernel for .*int64": (
        'g (float[1,1,1] x, int64[1] n) => (y) { y = RNN<hidden_size=1>(x, w, w, "", n) }',
        {"w": normal(1, 1, 1)},
    ),
    "2 GiB or more": ("g (int8[1] x) => (y) { e = Expand(x, s) y = ReduceMax(e) }", {"s": np.int64([2**16, 2**15])}),
    "beyond what 32 bits count": (
        "g (float[1,8,1,8] x) => (y) { y = Conv<dilations=[67108864,1]>(x, w) }",
        {"w": normal(1, 8, 1, 1)},
    ),
    "too fine for those of its inputs": (
        """g (int16[4] x, int16[4] v) => (y) {
            a = DequantizeLinear(x, s)  b = DequantizeLinear(v, t)  c = Add(a, b)  y = QuantizeLinear(c, u, z) }""",
        {"s": np.float32(2e5), "t": np.float32(1.00012), "u": np.float32(1), "z": np.int16(0)},
    ),
    "a weight is not finite": (
        "g (float[1,1,2] x) => (y) { y = Conv<pads=[1,0]>(x, w) }",
        {"w": np.float32([[[np.inf]]])},
    ),
    "only for constant scales": (
        "g (int8[1,1,2] x, float s) => (y) { y = QLinearConv(x, s, z, w, s, z, s, z) }",
        {"z": np.int8(0), "w": np.int8([[[1]]])},
    ),
    r"must be scalars or of shape \[2\]": (
        "g (int8[1,2] x) => (y) { y = DequantizeLinear(x, s, z) }",
        {"s": np.float32(1), "z": np.int8([0, 0, 0])},
    ),
}


@pytest.mark.parametrize("reason", BEYOND_THE_KERNELS)
def test_what_a_kernel_would_get_wrong_is_refused(reason):
    text, weights = BEYOND_THE_KERNELS[reason]
    with pytest.raises(ax.AidgeError, match=reason):
        translate(loaded(text, **weights))


def test_a_fused_clip_makes_infinity_finite_as_onnxruntime_does(tmp_path):
    model = parse(
        "g (float[1,1] x) => (y) { a = MatMul(x, w)  y = Clip(a, low) }", w=np.float32([[1, -1]]), low=np.float32(0)
    )
    network, feeds = translate(ax.load_onnx(model)), {"x": np.float32([[np.inf]])}
    assert kernels(network) == ["dense_f32"]
    assert_same(build(network, tmp_path, flags=[])(feeds)["y"], run_ort(model, feeds)[0])


def test_files_of_others_stay_and_a_failure_leaves_nothing(tmp_path):
    (tmp_path / "mine.c").write_text("kept")
    (tmp_path / "example").write_text("in the way")
    with pytest.raises(InputError, match="in the way"):
        ax.export_c(ax.load_onnx(DIGITS), tmp_path, shapes=ONE_IMAGE)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["example", "mine.c"]
    (tmp_path / "example").unlink()
    network = ax.export_c(ax.load_onnx(DIGITS), tmp_path, shapes=ONE_IMAGE)
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {"mine.c", *network.files}
    ax.export_c(ax.load_onnx(DIGITS), tmp_path, shapes={"image": (2, 1, 8, 8)})
    assert "{2, 1, 8, 8}" in (tmp_path / "net.h").read_text()
    with pytest.raises(InputError, match=r"No export wrote .*mine\.c"):
        ax.export_c(ax.load_onnx(DIGITS), tmp_path, "mine", ONE_IMAGE)
    assert (tmp_path / "mine.c").read_text() == "kept" and not (tmp_path / "mine.h").exists()


def test_the_command_prints_each_layer_and_keeps_to_max_ram(tmp_path, capsys):
    network = translate(ax.load_onnx(DIGITS), shapes=ONE_IMAGE)
    command = ["export-c", str(DIGITS), "--shape", "1,1,8,8", "--no-verify", "-o", str(tmp_path / "out")]
    assert invoke([*command, "--max-ram", str(network.ram_bytes - 1)]) == 2
    assert f"layer {network.peak.number}, {network.peak.name!r}" in capsys.readouterr().err
    with pytest.raises(LimitError):
        ax.export_c(ax.load_onnx(DIGITS), tmp_path / "out", shapes=ONE_IMAGE, max_ram=0)
    assert list(tmp_path.iterdir()) == []
    assert invoke([*command, "--max-ram", str(network.ram_bytes)]) == 0
    text = capsys.readouterr().out
    for layer in network.layers:
        figures = (f"{n:,}" for n in (layer.ram_bytes, layer.flash_bytes, layer.multiply_adds))
        assert re.search(f"{layer.name} .* {' +'.join(figures)}\n", text)
    assert invoke([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["arena_bytes"] == network.arena_bytes


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["mnist_cntk", "micro_kws_qoperator", "gtcrn", "fastestdet"])
def test_a_real_model_is_clean_under_the_sanitizers_and_right(name, tmp_path):
    path, feeds = corpus_model(name)
    results = build(translate(graph := ax.load_onnx(path)), tmp_path)(feeds)
    for actual, expected in zip(results.values(), run(graph, feeds), strict=True):
        assert_close(actual, expected, 1e-4)
