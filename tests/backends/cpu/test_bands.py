"""Attention, Softmax and the normalisations, by bands of rows."""

import tracemalloc

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu.rulebook import RULES, Rule
from aidge_onnx.runtime.scheduler import watched
from tests.backends.reference.test_microsoft_drawn import NODES, Draw, node
from tests.support.attention import FEATURES, HEADS, SPELLINGS, RowGraph, feeds_for, shapes, spelled
from tests.support.faults import noise
from tests.support.guard_pages import check_stream, needs_guard_pages, run_fenced
from tests.support.models import assert_same, one_node, parse, run
from tests.support.native import assert_all_native, steps

pytestmark = needs_guard_pages
SIZES = (2, 53, 70), (3, 7, 19), (2, 100, 33), (2, 2, 2), (2, 49, 300), (1, 1, 40), (1, 1, 17)


def launches(scheduler, feeds):
    found = []
    watched(scheduler, feeds, lambda step, results: found.extend(getattr(step, "launches", ())))
    return found


def check_fenced(model, feeds, rtol=1e-4, atol=1e-5):
    graph = ax.load_onnx(model)
    results = [list(run_fenced(graph, feeds, at_end, threads=1 + 2 * at_end).values()) for at_end in (False, True)]
    assert_same(results[0], results[1])
    assert_same(results[0], run(graph, feeds), rtol, atol)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_attention_gives_what_its_nodes_give(spelling):
    model = spelled(SPELLINGS[spelling])
    check_fenced(model, feeds := feeds_for(model, *SIZES[0]))
    feeds["q"][0, 3, 1, 2], feeds["q"][1, 5, 0, 0], feeds["q"][0, 0, 0, 0] = np.nan, np.inf, np.nan
    feeds["v" if "v" in feeds else "few_v"][1, 1, 1, 1] = np.nan
    feeds["q"][1, 9] *= 1e4
    check_fenced(model, feeds, atol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_attention_over_a_stream_of_sizes(spelling):
    model = spelled(SPELLINGS[spelling])
    check_stream(ax.load_onnx(model), [feeds_for(model, *sizes) for sizes in SIZES])


@pytest.mark.thorough
@pytest.mark.parametrize("spelling", ["sdpa", "causal"])
def test_attention_on_each_target(spelling, target):
    model = spelled(SPELLINGS[spelling])
    check_stream(ax.load_onnx(model), [feeds_for(model, *sizes) for sizes in SIZES])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_memory_of_attention_grows_in_step_with_the_length(spelling):
    model = spelled(SPELLINGS[spelling].replace("m = Where(seen, zero, never)", "m = Neg(padding)"))
    scheduler = ax.Scheduler(ax.load_onnx(model), threads=2)
    short, long = (scheduler.memory_plan(shapes(model, 2, length, length)).peak_bytes for length in (512, 5120))
    assert long <= 10 * short


@pytest.mark.parametrize("spelling", ["mask of positions", "unidirectional", "triangle", "triangle, twice"])
def test_a_mask_that_follows_from_the_length_is_not_folded(spelling):
    model = spelled(SPELLINGS[spelling])
    scheduler = ax.Scheduler(ax.load_onnx(model))
    tracemalloc.start()
    scheduler.memory_plan(shapes(model, 1, 5120, 5120))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5120**2 / 2


@pytest.mark.parametrize("spelling", ["bert", "heads in the batch", "repeated", "causal"])
def test_one_program_runs_all_lengths_by_bands(spelling):
    model = spelled(SPELLINGS[spelling])
    scheduler = ax.Scheduler(ax.load_onnx(model))
    _, second, third = (launches(scheduler, feeds_for(model, 2, length, length + 1)) for length in (3, 5, 200))
    assert second == third
    (banded,) = (launch for launch in third if launch.bands)
    assert [len(nest.reduce.operands) for nest in banded.nests if nest.reduce] == [2, 1, 1, 2]


@pytest.mark.parametrize("spelling", ["repeated", "repeated for the operator"])
def test_a_grouped_cache_is_not_repeated(spelling):
    model = spelled(SPELLINGS[spelling])
    plan = ax.Scheduler(ax.load_onnx(model), threads=1).memory_plan(shapes(model, 8, 1, 1000))
    assert plan.peak_bytes < 8 * 1000 * HEADS * FEATURES * 4


@pytest.mark.parametrize("name", ["r", "s", "p", "all_k"])
def test_what_is_read_elsewhere_is_stored_whole(name):
    for extra, output in ("", name), (f" z = ReduceMax({name}, two)", "z"), (f" z = CumSum({name}, one)", "z"):
        model = spelled(SPELLINGS["repeated"] + extra, ("y", output))
        feeds = feeds_for(model, 2, 5, 7) | {"padding": noise(2, 1, 1, 7)}
        assert_same(run(model, feeds, "cpu"), run(model, feeds), 1e-4, 1e-5)


def test_the_other_results_of_a_node_are_ready_for_a_kernel_that_is_not_generated():
    text = """g (float[1,1,1,8] q, float[1,1,20000,8] past) => (z, p)
        { y, k, v = Attention(q, q, q, "", past, past)  z = Atan(k)  p = Softmax(y) }"""
    model, feeds = parse(text, 23), {"q": noise(1, 1, 1, 8), "past": noise(1, 1, 20000, 8)}
    assert_same(run(model, feeds, "cpu"), run(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "s = MatMul(a, c) p = Softmax<axis=2>(s) y = MatMul(p, d)",
        "s = MatMul(a, c) p = Softmax(s) w = Transpose<perm=[0,1,3,2]>(p) y = MatMul(w, d)",
        "r = MatMul(a, c) u = Transpose<perm=[0,1,3,2]>(r) s = Add(r, u) p = Softmax(s) y = MatMul(p, d)",
        "r = MatMul(a, c) u = Transpose<perm=[1,0,2,3]>(r) s = Add(r, u) p = Softmax(s) y = MatMul(p, d)",
        "s = MatMul(a, c) p = Softmax(s) y = MatMul(c, p)",
        "s = MatMul(a, c) p = Softmax(s) y = MatMul(p, p)",
    ],
)
def test_rows_that_need_each_other_are_not_parted(body):
    model = spelled(SPELLINGS["plain"].partition("s =")[0] + body)
    feeds = feeds_for(model, HEADS, 60, 60)
    assert_same(run(model, feeds, "cpu"), run(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize(("op", "label"), [("Div", "scale"), ("Add", "mask"), ("Softmax", "softmax")])
def test_check_blames_the_node_that_is_wrong_within_attention(op, label, monkeypatch):
    model = spelled(SPELLINGS["bert"])
    feeds = feeds_for(model, 2, 20, 20)
    report = ax.compare(model, feeds)
    assert report.ok and report.compared == len(model.graph.node)
    right = RULES[getattr(ax.ops, op)]
    wrong = Rule(lambda *arguments: right.function(*arguments) * 1.002, right.dtypes, right.elementwise)
    monkeypatch.setitem(RULES, getattr(ax.ops, op), wrong)
    assert "MatMul+Div+Add+Softmax+MatMul" in [step.kernel for step in steps(ax.load_onnx(model), feeds)]
    assert [node.label for node in ax.compare(model, feeds).faults] == [label]


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"])
def test_a_row_is_normalised_in_one_kernel(op_type):
    x = 20 * noise(3, 37, 150)
    x[0, 1, 5], x[0, 2, 7], x[0, 3], x[0, 4, 9] = np.nan, np.inf, -np.inf, -np.inf
    model, feeds = one_node(op_type, [x, noise(150)][: 1 + op_type.endswith("ion")], 23)
    check_fenced(model, feeds, atol=1e-5 if op_type != "Softmax" else 1e-44)
    assert len(launches(ax.Scheduler(ax.load_onnx(model)), feeds)) == 1


def test_a_normalisation_that_is_spelled_out_is_one_kernel():
    model = parse(
        """g (float[3,37,150] x) => (y) { mean = ReduceMean(x, last)  centred = Sub(x, mean)  square = Pow(centred, two)
        variance = ReduceMean(square, last)  deviation = Sqrt(variance)  y = Div(centred, deviation) }""",
        last=[-1],
        two=np.float32(2),
    )
    check_fenced(model, feeds := {"x": noise(3, 37, 150)})
    assert len(launches(ax.Scheduler(ax.load_onnx(model)), feeds)) == 1


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(16))
def test_random_work_on_rows_over_a_stream_of_sizes(seed):
    drawn = RowGraph(seed)
    check_stream(drawn.graph, drawn.stream())


@pytest.mark.parametrize(("spelling", "op"), [("mask of positions", "LessOrEqual"), ("triangle, twice", "Trilu")])
def test_a_large_mask_is_judged_though_it_is_never_stored(spelling, op):
    model = spelled(SPELLINGS[spelling].replace("Less(", "LessOrEqual("))
    feeds = feeds_for(model, 1, 300, 300)
    assert any(op in step.kernel and "Softmax" in step.kernel for step in steps(ax.load_onnx(model), feeds))
    report = ax.compare(model, feeds)
    assert report.ok and report.compared == len(model.graph.node)


@pytest.mark.parametrize("body", ["s = Div(r, c)  y = Softmax(s)", "t = Div(r, c)  s = Abs(t)  y = Softmax(r)"])
def test_a_division_is_exact_unless_only_a_softmax_sees_it(body):
    model = parse(f"g (float[99,1] a, float[1,99] b) => (s, y) {{ r = MatMul(a, b)  {body} }}", c=np.float32(41))
    a = np.arange(99, dtype=np.float32)[:, None]
    assert np.array_equal(run(model, {"a": a, "b": a.T}, "cpu")[0], a @ a.T / 41)


@pytest.mark.parametrize("spelling", ["bert", "repeated"])
def test_heads_are_merged_without_a_copy(spelling):
    model = spelled(SPELLINGS[spelling] + " z = Transpose<perm=[0,2,1,3]>(y) o = Reshape(z, flat) x = Neg(o)", "x")
    check_fenced(model, feeds := feeds_for(model, *SIZES[0]))
    *_, attention, _ = launches(ax.Scheduler(ax.load_onnx(model)), feeds)
    assert attention.bands


def test_only_the_weights_of_attention_lose_their_subnormals():
    scores = np.stack([np.zeros(2000), np.linspace(-110, 0, 2000)], 1).astype(np.float32)
    (exact,) = run(alone := parse("g (float[2000,2] s) => (p) { p = Softmax(s) }"), feeds := {"s": scores})
    assert_same(run(alone, feeds, "cpu"), [exact], 1e-6, 2e-45)
    weighing = parse("g (float[2000,2] s) => (y) { p = Softmax(s)  y = MatMul(p, v) }", v=np.eye(2, dtype="f"))
    (weights,) = run(weighing, feeds, "cpu")
    assert_same([weights], [exact], 1e-6, np.finfo(np.float32).tiny)
    assert not weights[scores < -88].any()


def test_float16_is_rounded_between_the_nodes_of_attention():
    model = parse("""g (float16[2,60,8] q, float16[2,8,30] k, float16[2,30,8] v) => (y)
        { s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }""")
    feeds = {"q": np.ones((2, 60, 8), np.float16), "k": np.full((2, 8, 30), 512, np.float16)}
    feeds["k"][:, 0] += np.arange(30) % 2  # which the scores of 4096 are too coarse to show
    check_fenced(model, feeds | {"v": noise(2, 30, 8, dtype=np.float16)}, 2e-3, 1e-4)


def grouped(seed):
    inputs, _, attributes = NODES["GroupQueryAttention"](Draw(seed))
    return node("GroupQueryAttention", inputs, 3, constants=(6,), **attributes | {"qk_output": 0})


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(n, marks=pytest.mark.thorough) for n in range(3, 40))])
def test_group_query_attention_gives_what_its_definition_gives(seed):
    model, feeds = grouped(seed)
    check_fenced(model, feeds)
    if all(x.size for name, x in feeds.items() if name == "x1"):
        assert {step.kernel for step in steps(ax.load_onnx(model), feeds)} == {"GroupQueryAttention"}


DECODER = """g (float[b,n,128] x, float[b,2,p,16] past_k, float[b,2,p,16] past_v, int32[b] last, int64[b,t] mask)
    => (y, k, v) { size = Shape<start=1>(mask)  total = Cast<to=6>(size)
    y, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1, local_window_size=9>
        (x, "", "", past_k, past_v, last, total, cos, sin) }"""


def decoding(held, steps, last):
    past = {name: noise(2, 2, held, 16, seed=seed) for seed, name in enumerate(("past_k", "past_v"))}
    return {"x": noise(2, steps, 128), **past, "last": np.int32(last), "mask": np.ones((2, held + steps), np.int64)}


def decoder():
    return ax.load_onnx(parse(DECODER, domains={"com.microsoft": 1}, cos=noise(99, 8), sin=noise(99, 8, seed=1)))


@pytest.mark.thorough
def test_group_query_attention_over_a_stream_of_tokens():
    calls = (0, 5, [4, 2]), (0, 60, [9, 59]), (5, 1, [5, 3]), (6, 1, [6, 0]), (70, 1, [33, 70]), (7, 3, [9, 4])
    check_stream(decoder(), stream := [decoding(*call) for call in calls])
    assert_all_native(decoder(), stream[-1])


@pytest.mark.parametrize("last", [[5, 6], [-1, 5], [2**31 - 1, 0], [-(2**31), 0]])
def test_a_length_beyond_the_cache_is_refused_and_reads_nothing(last):
    with pytest.raises(ax.AidgeError, match="seqlens_k"):
        run_fenced(decoder(), decoding(5, 1, last), at_end=True)
