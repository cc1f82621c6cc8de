"""Quantized layers give the very integers of the reference kernels, with every way to multiply them."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu import compiler
from aidge_onnx.backends.cpu.rulebook import RULES
from aidge_onnx.ops.fixed_point import Encoding, FixedPointBinary, FixedPointConv, FixedPointMatMul
from aidge_onnx.ops.recurrent import DynamicQuantizeLSTM
from tests.support.guard_pages import fencing, needs_guard_pages, run_fenced
from tests.support.models import assert_same, one_node, parse, run
from tests.support.native import INTEGER_TARGETS, assert_all_native, steps
from tests.support.quantized_graphs import QuantizedGraph

needs_amx = pytest.mark.skipif("amx" not in INTEGER_TARGETS, reason="it needs AMX")


@pytest.fixture(params=INTEGER_TARGETS)
def instructions(request, monkeypatch):
    monkeypatch.setattr(compiler, "current", lambda: INTEGER_TARGETS[request.param])
    return request.param


def check_drawn(seed):
    drawn = QuantizedGraph(seed)
    stream = list(drawn.stream(3))
    expected = list(map(ax.Scheduler(drawn.graph, "reference").forward, stream))
    for at_end in False, True:
        with fencing(at_end) as fence:
            scheduler = ax.Scheduler(drawn.graph, threads=1 + 2 * at_end)
            assert_same([scheduler.forward(fence(feeds)) for feeds in stream], expected)
    assert_all_native(drawn.graph, stream[0])


@needs_guard_pages
def test_drawn_layers_over_a_stream_of_sizes(instructions):
    check_drawn(zlib.crc32(instructions.encode()) + 1)


@needs_guard_pages
@pytest.mark.thorough
@pytest.mark.parametrize("number", range(2, 10))
def test_many_more_drawn_layers(number, instructions):
    check_drawn(zlib.crc32(instructions.encode()) + number)


@needs_guard_pages
@pytest.mark.parametrize("depth", [272, pytest.param(276, marks=pytest.mark.thorough)])
def test_one_row_by_a_large_matrix(depth, instructions):
    x, w = RANDOM.integers(0, 256, (1, depth), np.uint8), RANDOM.integers(-128, 128, (depth, 259), np.int8)
    model, feeds = one_node("MatMulInteger", [x, w], constants=[1])
    assert_same([*run_fenced(ax.load_onnx(model), feeds, at_end=True).values()], [x.astype(np.int32) @ w])


@pytest.mark.parametrize("taps", [258, 259, 301])
def test_the_largest_sums_over_one_channel_are_exact(taps):
    x, w = np.full((1, 1, 310), 255, np.uint8), np.full((3, 1, taps), 255, np.uint8)
    (y,) = run(*one_node("ConvInteger", [x, w], constants=[1]), "cpu")
    assert (y == taps * 255 * 255).all()


DYNAMIC = """g (float[n, 37] x) => (float[n, 5] y, float[n, 37] t) {
    t = Tanh(x)
    u = Div(t, x)
    codes, scale, zero = DynamicQuantizeLinear(u)
    sums = MatMulInteger(codes, w, zero)
    reals = Cast<to = 1>(sums)
    y = Mul(reals, scale)
}"""
RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(-128, 128, (37, 5), np.int8)


@pytest.mark.parametrize("odd", [-1e-3, 0, np.inf], ids=["plain", "nan", "zero"])
def test_the_loop_that_stores_a_tensor_finds_the_range_for_quantizing_it(odd):
    graph = ax.Graph()
    quotient = graph.add(ax.ops.Div(), *(graph.add_input(name, "float32", ["n", 37]) for name in "ab"))
    graph.outputs = graph.add_node(ax.ops.DynamicQuantizeLinear(), [quotient], 3).results
    ours, reference = ax.Scheduler(graph, threads=3), ax.Scheduler(graph, "reference")
    for rows in 900, 3, 700, 1:  # each call must forget the range of the one before
        a, b = RANDOM.uniform(1, 2, (2, rows, 37)).astype(np.float32)
        a[-1, -1], b[-1, -1] = rows * bool(odd), odd
        assert_same(ours.forward({"a": a, "b": b}), reference.forward({"a": a, "b": b}))
    assert "Div+DynamicQuantizeLinear" in [step.kernel for step in steps(graph, {"a": a, "b": b})]


def test_a_fault_before_dynamic_quantization_is_pinned_on_its_own_node(monkeypatch):
    model, feeds = parse(DYNAMIC, w=CODES), {"x": RANDOM.normal(size=(9, 37)).astype(np.float32)}
    assert ax.compare(model, feeds).ok
    wrong = replace(RULES[ax.ops.Div], function=lambda b, op, x, y: x / y - 0.5)
    monkeypatch.setitem(RULES, ax.ops.Div, wrong)
    assert [node.op_type for node in ax.compare(model, feeds).faults] == ["Div"]


@pytest.mark.parametrize("faulty", ["Conv", "Add"])
def test_a_fault_in_fused_integer_layers_is_pinned_on_its_own(faulty, monkeypatch):
    text = """g (uint8[1, 8, 5, 5] x) => (uint8[1, 8, 5, 5] y) {
        f = DequantizeLinear(x, s, z) k = DequantizeLinear(w, t) c = Conv(f, k) q = QuantizeLinear(c, s, z)
        d = DequantizeLinear(q, s, z) r = Add(d, f) y = QuantizeLinear(r, s, z)
    }"""
    w, feeds = (
        RANDOM.integers(-128, 128, (8, 8, 1, 1), np.int8),
        {"x": RANDOM.integers(90, 160, (1, 8, 5, 5), np.uint8)},
    )
    model = parse(text, s=np.float32(0.043), z=np.uint8(121), t=np.float32(0.0031), w=w)
    assert [step.kernel for step in steps(ax.load_onnx(model), feeds)] == ["FixedPointConv+FixedPointBinary"]
    assert ax.compare(model, feeds).ok
    form = {"Conv": FixedPointConv, "Add": FixedPointBinary}[faulty]
    right = RULES[form]
    monkeypatch.setitem(RULES, form, replace(right, function=lambda *given: right.function(*given) + 3))
    assert [node.op_type for node in ax.compare(model, feeds).faults] == [faulty]


@pytest.mark.parametrize(("dtype", "by_column"), [(np.int8, False), (np.uint8, True)])
@pytest.mark.parametrize("batch", [1, pytest.param(3, marks=pytest.mark.thorough)])
def test_a_quantized_lstm_is_compiled_and_agrees_with_onnxruntime(batch, dtype, by_column):
    limits, each = np.iinfo(dtype), (2, 28) if by_column else (2,)
    w, r = (RANDOM.integers(limits.min // 2, limits.max // 2, (2, size, 28), dtype) for size in (10, 7))
    scales, zeros = RANDOM.uniform(0.002, 0.004, each).astype(np.float32), np.full(each, 70 * by_column, dtype)
    x, bias = (RANDOM.normal(size=shape).astype(np.float32) for shape in ((6, batch, 10), (2, 56)))
    inputs, fields = (
        [x, w, r, bias, *[None] * 4, *[scales, zeros] * 2],
        {"hidden_size": 7, "direction": "bidirectional"},
    )
    model, feeds = one_node(
        "DynamicQuantizeLSTM", inputs, 1, outputs=3, constants=range(1, 12), domain="com.microsoft", **fields
    )
    assert_all_native(ax.load_onnx(model), feeds)
    assert ax.compare(model, feeds).ok
    assert_same(run(model, feeds, "cpu"), run(model, feeds), atol=1e-5)


@pytest.mark.parametrize(("depth", "bits"), [(70_000, 8), (40, 16)])
def test_sums_that_int32_cannot_hold_are_exact_too(depth, bits):
    dtype, graph = np.dtype(f"int{bits}"), ax.Graph()
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    factor, result = Encoding.of(dtype, 1, high), Encoding.of(dtype, depth * 2.0 ** (bits + 2))
    op = FixedPointMatMul(ax.ops.MatMul(), (factor, factor), result)
    graph.add_output(graph.add(op, graph.add_input("x", dtype, [2, depth]), np.full((depth, 3), low, dtype)))
    feeds = {"x": np.full((2, depth), low, dtype)}
    assert_all_native(graph, feeds)
    assert run(graph, feeds, "cpu")[0].tolist() == [[round((high - low) ** 2 / 2 ** (bits + 2))] * 3] * 2


@needs_guard_pages
@needs_amx
@pytest.mark.parametrize(
    ("op", "shape", "weights"),
    [
        (ax.ops.MatMulInteger(), ["n", 320], (320, 70)),
        (ax.ops.ConvInteger(pads=[1] * 4), [1, 40, 3, "n"], (48, 40, 3, 3)),
        pytest.param(ax.ops.MatMulInteger(), [2, "n", 300], (2, 300, 260), marks=pytest.mark.thorough),
        pytest.param(ax.ops.ConvInteger(pads=[1, 1], group=2), [2, 128, "n"], (128, 64, 3), marks=pytest.mark.thorough),
    ],
)
def test_amx_takes_any_number_of_rows_and_reads_no_other(op, shape, weights, monkeypatch):
    monkeypatch.setattr(compiler, "current", lambda: INTEGER_TARGETS["amx"])
    graph = ax.Graph()
    x, w = graph.add_input("x", "uint8", shape), RANDOM.integers(-128, 128, weights, np.int8)
    graph.add_output(graph.add(ax.ops.Transpose(), graph.add(op, x, w, np.uint8(7))))  # the sums may lie as they like
    stream = [{"x": RANDOM.integers(0, 256, [n if s == "n" else s for s in shape], np.uint8)} for n in (31, 97, 3, 32)]
    expected = list(map(ax.Scheduler(graph, "reference").forward, stream))
    for at_end in False, True:
        with fencing(at_end) as fence:
            scheduler = ax.Scheduler(graph, threads=1 + 2 * at_end)
            assert_same([scheduler.forward(fence(feeds)) for feeds in stream], expected)
    listing = "".join(step.code() for step in steps(graph, stream[0]))
    assert "tdpbusd" in listing and "tilerelease" in listing


@needs_amx
@pytest.mark.thorough
def test_amx_gives_the_bits_of_vnni_within_a_recurrence(monkeypatch):
    w, r = (RANDOM.integers(-64, 64, (1, size, 1024), np.int8) for size in (192, 256))
    graph, encoding = ax.Graph(), [np.float32([0.001]), np.int8([3])] * 2
    x = graph.add_input("x", "float32", [4, "n", 192])
    graph.add_output(graph.add(DynamicQuantizeLSTM(hidden_size=256), x, w, r, *[None] * 5, *encoding))
    stream, results = [{"x": RANDOM.normal(size=(4, n, 192)).astype(np.float32)} for n in (29, 18, 2)], {}
    for name in "avx512", "amx":
        monkeypatch.setattr(compiler, "current", lambda name=name: INTEGER_TARGETS[name])
        results[name] = list(map(ax.Scheduler(graph).forward, stream))
    assert_same(results["amx"], results["avx512"])
    assert "".join(step.code() for step in steps(graph, stream[0])).count("tilerelease") == 2
