"""One scheduler serves calls of any shapes, and keeps only a few programs."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.backends.cpu.loops import weights
from aidge_onnx.compile.program import Program
from aidge_onnx.runtime import cache
from aidge_onnx.runtime.cache import CACHED_PROGRAMS
from tests.support.models import assert_same, parse

POSITIVES = """g (float[?] x) => (float[?] y) {
    zero = Constant<value = float {0}>()
    positive = Greater(x, zero)
    kept = Compress(x, positive)
    shape = Shape(kept)
    count = Cast<to = 1>(shape)
    y = Mul(kept, count)
}"""


def test_shapes_follow_the_inputs_and_their_data(backend):
    scheduler = ax.Scheduler(ax.load_onnx(parse(POSITIVES)), backend)
    for numbers in ([1, -2, 3], [1, 2, 3], [-1, -1, -1], [], [5], [1, -2, 3]):
        x = np.float32(numbers)
        assert_same(scheduler.forward({"x": x})["y"], x[x > 0] * len(x[x > 0]))


def test_a_shape_may_be_an_input(backend):
    scheduler = ax.Scheduler(
        ax.load_onnx(parse("g (float[6] x, int64[2] s) => (y) { r = Reshape(x, s) y = Neg(r) }")), backend
    )
    x = np.arange(6, dtype=np.float32)
    for shape in ([2, 3], [3, 2], [-1, 6], [2, 3]):
        assert_same(scheduler.forward({"x": x, "s": np.array(shape)})["y"], -x.reshape(shape))


def programs():
    gc.collect()
    return {id(item): item for item in gc.get_objects() if type(item) is Program}


def test_programs_are_reused_and_their_number_is_bounded():
    before = programs()
    scheduler = ax.Scheduler(ax.load_onnx(parse(POSITIVES)), "reference")
    for size in range(1, 2 * CACHED_PROGRAMS):
        scheduler.forward({"x": np.ones(size, np.float32)})
    kept = programs()
    assert len(kept.keys() - before.keys()) == 2 * CACHED_PROGRAMS  # before Compress, and after it
    scheduler.forward({"x": np.ones(size - 1, np.float32)})
    assert programs().keys() == kept.keys()


@pytest.fixture
def compiled(monkeypatch):
    """The programs that are made for the cpu backend."""
    made, compile = [], cache.compile

    def noting(outline, types, options, known):
        program = compile(outline, types, options, known)
        made.extend([program] * (options.backend == "cpu"))
        return program

    monkeypatch.setattr(cache, "compile", noting)
    return made


def numbers(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def follow(graph, stream):
    """A scheduler that has given the reference's results for each of these feeds."""
    scheduler, reference = ax.Scheduler(graph), ax.Scheduler(graph, "reference")
    for feeds in stream:
        assert_same(scheduler.forward(feeds), reference.forward(feeds), rtol=1e-4, atol=1e-4)
    return scheduler


def decoder(layers=1):
    g = ax.Graph()
    x, past = g.add_input("x", "float32", [1, "new", 32]), g.add_input("past", "float32", [1, 1, "old", 16])
    mask, at = g.add_input("mask", "bool", [1, "all"]), g.add_input("at", "int64", [1, "new"])
    for _ in range(layers):
        q = g.add(ops.RotaryEmbedding(num_heads=2), x, *numbers(2, 200, 8), at)
        kv = g.add(ops.MatMul(), x, numbers(32, 16) / 6)
        op = ops.Attention(is_causal=True, q_num_heads=2, kv_num_heads=1)
        x, present, _ = g.add_node(op, [q, kv, kv, mask, past, past], 3).results
    g.outputs = [x, present]
    return g


def turn(new, old):
    mask = np.arange(old + new)[None] % 5 > 0  # so the very first query sees nothing
    return {"x": numbers(1, new, 32), "past": numbers(1, 1, old, 16), "mask": mask, "at": old + np.arange(new)[None]}


def test_decoding_takes_one_program_and_prompts_another(compiled):
    follow(decoder(), [turn(5, 0), *(turn(1, old) for old in range(5, 70)), *(turn(new, 0) for new in (9, 2, 67, 17))])
    assert len(compiled) == 3
    assert all(step.backend == "cpu" for program in compiled[1:] for step in program.steps)


def pyramid(layers):
    g = ax.Graph()
    x = g.add_input("x", "float32", [1, 32, "height", "width"])
    size = g.add(ops.Shape(), x)
    for _ in range(layers):
        x = g.add(ops.Conv(pads=(1, 1, 1, 1)), x, numbers(32, 32, 3, 3) / 17)
        x = g.add(ops.AveragePool(kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1)), x)
        x = g.add(ops.Resize(mode="linear"), x, None, None, size)
    g.outputs = [x]
    return g


@pytest.mark.parametrize(
    ("model", "feeds_of"),
    [(decoder, lambda size: turn(1, size)), (pyramid, lambda size: {"x": numbers(1, 32, size + 20, size + 31)})],
)
def test_a_call_at_a_new_size_runs_no_python_for_each_node(model, feeds_of):
    def python_calls(layers):
        scheduler, events = follow(model(layers), map(feeds_of, (5, 40, 6))), []
        feeds = feeds_of(23)
        gc.collect()  # or it may call back meanwhile
        sys.setprofile(lambda frame, event, argument: events.append(event))
        scheduler.forward(feeds)
        sys.setprofile(None)
        return len(events)

    assert python_calls(4) == python_calls(2)


def test_a_result_does_not_depend_on_what_was_run_since():
    scheduler, stream = ax.Scheduler(decoder()), [turn(new, old) for new in (3, 1, 20) for old in (30, 0, 1, 7)]
    first, second = ([scheduler.forward(feeds) for feeds in stream] for _ in range(2))
    assert_same(second, first)


def test_threads_may_call_at_different_sizes():
    stream = [turn(new, old) for old in (3, 17, 150, 40, 2) for new in (2, 7, 33)]
    scheduler = follow(decoder(), stream[:2])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(scheduler.forward, stream * 4))
    assert_same(results, list(map(ax.Scheduler(decoder(), "reference").forward, stream)) * 4, rtol=1e-4, atol=1e-4)


def test_one_name_may_stand_for_two_sizes(compiled):
    graph = ax.load_onnx(parse("g (float[n, 3] a, float[3, n] b) => (y) { y = MatMul(a, b) }"))
    follow(graph, [{"a": numbers(m, 3), "b": numbers(3, n)} for m, n in [(4, 4), (5, 5), (9, 9), (5, 40), (37, 2)]])
    assert len(compiled) == 3


def test_sizes_that_do_not_fit_together_are_refused_as_on_a_first_call():
    graph = ax.load_onnx(parse("g (float[m] a, float[n] b) => (y) { y = Add(a, b) }"))
    scheduler = follow(graph, [{"a": numbers(n), "b": numbers(n)} for n in (4, 5, 6)])
    with pytest.raises(ax.AidgeError, match=r"Add.*float32\[7\], float32\[3\]"):
        scheduler.forward({"a": numbers(7), "b": numbers(3)})
    assert_same(scheduler.forward({"a": numbers(7), "b": numbers(1)})["y"], numbers(7) + numbers(1))


def test_a_size_that_data_decides_is_one_more_symbol(compiled):
    follow(ax.load_onnx(parse(POSITIVES)), [{"x": np.float32([1] * n + [-1] * (n % 3))} for n in range(2, 40)])
    assert len(compiled) == 4  # before Compress and after it, for the first call and for all others


def test_a_size_may_pass_from_one_program_to_the_next(compiled):
    text = """g (float[n] x) => (y, size) {
        size = Shape(x)
        found = NonZero(x)
        total = ReduceSum<keepdims = 0>(found)
        y = Expand(total, size)
    }"""
    follow(ax.load_onnx(parse(text)), [{"x": numbers(n)} for n in range(2, 20)])
    assert len(compiled) == 4


def test_the_state_of_a_loop_may_grow(compiled):
    text = """g (int64 turns, float[1, 4] row) => (rows) {
        rows = Loop(turns, , row) <body = turn (int64 i, bool go, float[?, 4] old) => (bool on, float[?, 4] new) {
            on = Identity(go)
            mean = ReduceMean<axes = [0]>(old)
            next = Add(mean, row)
            new = Concat<axis = 0>(old, next)
        }>
    }"""
    follow(ax.load_onnx(parse(text, 17)), [{"turns": np.array(60), "row": numbers(1, 4)}])
    assert len(compiled) == 3


def test_an_operator_without_code_keeps_its_sizes_open(compiled):
    text = """g (float[n, 3] x) => (y) {
        axis = Constant<value = int64 {0}>()
        sums = CumSum(x, axis)
        y = Relu(sums)
    }"""
    follow(ax.load_onnx(parse(text)), [{"x": numbers(n, 3)} for n in range(2, 20)])
    assert len(compiled) == 2


def test_winograd_serves_images_of_any_size(compiled):
    graph = ax.sequential([], shape=[1, 32, "h", "w"])
    graph.outputs = [graph.add(ops.Conv(pads=[1] * 4), graph.inputs[0], numbers(32, 32, 3, 3) / 17)]
    sizes = [(40, 40), (41, 48), (37, 30), (9, 67), (2, 3), (46, 47)]
    follow(graph, [{"input": numbers(1, 32, *size)} for size in sizes])
    assert len(compiled) == 2
    assert any(launch.detour for step in compiled[1].steps for launch in step.launches)


def test_a_sum_stays_accurate_when_it_grows():
    graph = ax.load_onnx(parse("g (float[n, 2] x) => (y) { y = ReduceSum<axes = [0], keepdims = 0>(x) }", 11))
    scheduler = ax.Scheduler(graph)
    for length in 3, 4, 60_000, 3_000_000:
        x = np.full((length, 2), 0.1, np.float32)
        assert_same(scheduler.forward({"x": x})["y"], x.sum(0, np.float64).astype(np.float32), rtol=4e-6)


def test_a_large_matrix_is_packed_once():
    graph = ax.Graph()
    w = graph.add_weight("w", numbers(384, 384))
    graph.add_output(graph.add(ops.MatMul(), graph.add_input("x", "float32", ["batch", "length", 384]), w))
    scheduler = follow(graph, [{"x": numbers(*size, 384)} for size in [(1, 7), (1, 1), (1, 50), (3, 2), (2, 1)]])
    assert [key[0] for key in weights._resident].count(w.constant.ctypes.data) == 1
    del scheduler


def test_elements_are_counted_at_every_size():
    graph = ax.load_onnx(parse("g (float[n, 3] x) => (y) { y = Relu(x) }"))
    scheduler = follow(graph, [{"x": numbers(n, 3)} for n in (2, 5, 5, 11, 0)])
    assert scheduler.consumed(graph.nodes[0]) == scheduler.produced(graph.nodes[0]) == (69,)


def test_the_limit_on_tensors_holds_at_every_size(monkeypatch):
    monkeypatch.setenv("AIDGE_ONNX_MAX_TENSOR_BYTES", "4000")
    graph = ax.load_onnx(parse("g (float[n, 1] x) => (y) { t = Transpose(x) y = Add(x, t) }"))
    scheduler = follow(graph, [{"x": numbers(n, 1)} for n in (2, 3, 31)])
    with pytest.raises(ax.AidgeError, match="AIDGE_ONNX_MAX_TENSOR_BYTES"):
        scheduler.forward({"x": numbers(32, 1)})


def test_a_view_of_what_follows_from_sizes_is_read_where_that_lies():
    text = """g (float[n, m] x) => (y, factor) {
        sizes = Shape<start = 1>(x)
        factor = CastLike(sizes, sizes)
        real = Cast<to = 1>(sizes)
        same = CastLike(real, x)
        y = Mul(x, same)
    }"""
    follow(ax.load_onnx(parse(text)), [{"x": numbers(n, n + 1)} for n in (2, 3, 7)])


@pytest.mark.parametrize("sizes", [(0, 5, 2), (5, 2, 0)])
def test_a_count_of_zero_is_taken_on_any_call(backend, sizes):
    text = """g (float[?] x) => (float[?] y, int64[?] i, float[?] hann, float[?] hamming, float[?] blackman) {
        most = Constant<value = int64[1] {3}>()
        shape = Shape(x)
        k = Min(shape, most)
        y, i = TopK(x, k)
        size = Size(x)
        hann = HannWindow(size)
        hamming = HammingWindow(size)
        blackman = BlackmanWindow(size)
    }"""
    scheduler = ax.Scheduler(ax.load_onnx(parse(text)), backend)
    for size in sizes:
        x = np.arange(size, dtype=np.float32)
        y, i, *windows = scheduler.forward({"x": x}).values()
        assert_same(y, x[::-1][:3])
        assert_same(i, y.astype(np.int64))
        assert [window.shape for window in windows] == [(size,)] * 3
