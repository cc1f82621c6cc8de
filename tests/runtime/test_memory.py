import gc
import json
import tracemalloc
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aidge_onnx as ax
from aidge_onnx import cli, ops
from aidge_onnx.compile import arena
from aidge_onnx.runtime.reports.drawing import draw_plan
from tests.support.models import assert_same, parse, run
from tests.support.shared import corpus_model

X = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
DIGITS = str(Path(__file__).parents[2] / "models" / "digits_cnn.onnx")


def plan_of(graph, backend="reference", **options):
    return ax.Scheduler(graph, backend, **options).memory_plan()


def assert_disjoint(blocks):
    for a, b in combinations(blocks, 2):
        if a.first <= b.last and b.first <= a.last and a.size and b.size:
            assert a.offset + a.size <= b.offset or b.offset + b.size <= a.offset
    assert all(block.offset % arena.ALIGNMENT == 0 for block in blocks)


def test_each_step_says_what_it_requires_protects_and_produces():
    graph = ax.sequential([ax.ReLU(), ax.LeakyReLU(), ax.Slice([0], [2]), ax.Cast("float64")], shape=X.shape)
    plan = plan_of(graph)
    assert [(s.required, s.protected, s.produces, s.placement) for s in plan.steps] == [
        ((64,), (0,), (64,), "own"),  # it could work in place, but its input is the caller's
        ((64,), (0,), (64,), "in place"),
        ((64, 1, 1), (0, 0, 0), (16,), "view"),
        ((16,), (16,), (16,), "own"),
    ]
    assert plan.peak_bytes == plan.lower_bound_bytes == 256 + 128
    without = plan_of(graph, inplace=False)
    assert (without.peak_bytes, without.steps[1].protected) == (2 * 256 + 128, (64,))


def test_a_fused_step_counts_what_its_nodes_read_and_give_and_no_scratch():
    conv, *_, softmax = ax.Scheduler(ax.load_onnx(DIGITS), "cpu").memory_plan({"image": (2, 1, 8, 8)}).steps
    assert (conv.required[:3], conv.protected[0], conv.produces) == ((128, 72, 8), 128, (1024,))
    assert (softmax.required, softmax.shapes) == ((20,), ((2, 10),))
    (relu,) = plan_of(ax.sequential([ax.ReLU()], shape=X.shape), "cpu").steps
    assert (relu.required, relu.protected, relu.produces) == ((64,), (0,), (64,))


def test_a_broadcast_input_stays_protected():
    graph = ax.load_onnx(parse("g (float[8] x) => (float[8,8] y) { a = Neg(x) y = Add(a, w) }", w=X))
    assert plan_of(graph).steps[1].protected == (8, 64)


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_dropped_scheduler_gives_back_its_arena_at_once(backend):
    x = np.ones((1000, 1000), np.float32)
    scheduler = ax.Scheduler(ax.sequential([ops.Softmax(), ops.Softmax()], shape=x.shape), backend)
    gc.disable()
    tracemalloc.start()
    try:
        scheduler.forward({"input": x})
        held, _ = tracemalloc.get_traced_memory()
        del scheduler
        assert held - tracemalloc.get_traced_memory()[0] >= x.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()


def test_forward_runs_at_the_planned_offsets(scratch_registry):
    addresses = []

    @ax.register_forward(ops.Neg, "spy")
    def negate(op, x, *, out):
        addresses.append(out.ctypes.data)
        return np.negative(x, out=out)

    scheduler = ax.Scheduler(ax.sequential([ops.Neg()] * 5, shape=X.shape), "spy")
    plan = scheduler.memory_plan()
    for _ in range(2):
        assert_same(scheduler.forward({"input": X})["output"], -X)
    (start,) = {address - block.offset for address, block in zip(addresses, plan.blocks * 2, strict=True)}
    assert (start % plan.alignment, plan.peak_bytes) == (0, 2 * X.nbytes)


@st.composite
def random_graphs(draw):
    """Every tensor is 8 x 8, so any can meet any other, as itself or through a view."""
    graph = ax.Graph()
    values = [graph.add_input("x", "float32", X.shape), graph.add_weight("w", X.T)]

    def halves(a, b):
        return graph.add(ops.Concat(axis=0), graph.add(ax.Slice([4], [8]), a), graph.add(ax.Slice([0], [4]), b))

    makers = [
        *(lambda a, b, op=op: graph.add(op, a) for op in (ax.ReLU(), ops.Tanh(), ops.Softmax(), ops.Transpose())),
        *(lambda a, b, op=op: graph.add(op, a) for op in (ax.Slice([-1], [-9], [1], [-1]), ops.Identity())),
        *(lambda a, b, op=op: graph.add(op, a, b) for op in (ops.Add(), ops.Sub(), ops.Mul(), ops.MatMul())),
        lambda a, b: graph.add(ops.Sub(), a, graph.add(ax.Slice([2], [3]), b)),
        lambda a, b: graph.add(ax.Cast("float32"), graph.add(ax.Cast("float64"), a)),
        halves,
    ]
    for _ in range(draw(st.integers(3, 14))):
        a, b = (values[-1 - draw(st.integers(0, min(3, len(values) - 1)))] for _ in range(2))
        values.append(draw(st.sampled_from(makers))(a, b))
    graph.outputs = list(dict.fromkeys([values[-1], *draw(st.lists(st.sampled_from(values), max_size=2))]))
    return graph


@settings(max_examples=30)
@given(graph=random_graphs())
def test_reuse_never_changes_a_result_or_an_input(backend, graph):
    x, scheduler = X.copy(), ax.Scheduler(graph, backend)
    first = list(scheduler.forward({"x": x}).values())
    scheduler.forward({"x": -x})
    assert_same(first, run(graph, {"x": X}, backend, inplace=False))
    assert_same([x, graph.weights["w"]], [X, X.T])
    plan = scheduler.memory_plan()
    assert_disjoint(plan.blocks)
    assert plan.lower_bound_bytes <= plan.peak_bytes


@pytest.mark.parametrize("pack", [arena._pack, arena._recycle])
@given(spans=st.lists(st.tuples(st.integers(0, 999), st.integers(0, 20), st.integers(0, 6)), max_size=30))
def test_buffers_that_live_together_never_overlap(pack, spans):
    buffers = [arena.Buffer(size, first, first + length) for size, first, length in sorted(spans, key=lambda s: s[1])]
    pack(buffers)
    assert_disjoint(buffers)


def test_packing_recovers_where_largest_first_wastes_space():
    buffers = [arena.Buffer(1024 * size, i, i + 1) for i, size in enumerate([5, 3, 3, 5])]
    assert arena._assign_offsets(sorted(buffers, key=lambda buffer: -buffer.size)) == 11 * 1024
    arena._pack(buffers)
    assert max(buffer.offset + buffer.size for buffer in buffers) == 8 * 1024


@pytest.mark.parametrize("name", ["mnist_cntk", "basic_pitch"])
def test_a_real_plan_is_near_its_lower_bound(name):
    path, feeds = corpus_model(name)
    plan = ax.Scheduler(ax.load_onnx(path), "reference").memory_plan({name: x.shape for name, x in feeds.items()})
    assert_disjoint(plan.blocks)
    assert plan.lower_bound_bytes <= plan.peak_bytes <= 1.1 * plan.lower_bound_bytes


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, "needs the sizes of the input input: float32\\[n,8\\]"),
        ({"input": (2, -8)}, "is no shape"),
        ({"input": (2, 7)}, "must be float32\\[n,8\\]"),
        ({"inptu": (2, 8)}, "Did you mean 'input'"),
        ((2, 8), "as a dict"),
        ({"input": (2, 8)}, "'NonZero_1'.* only known at run time"),
    ],
)
def test_what_cannot_be_planned(shapes, message):
    with pytest.raises(ax.AidgeError, match=message):
        ax.Scheduler(ax.sequential([ax.ReLU(), ops.NonZero()], shape=["n", 8])).memory_plan(shapes)


def test_names_stay_text_in_the_drawing():
    graph = ax.sequential([ax.ReLU()], shape=X.shape)
    graph.outputs[0].name = "<script>\x1b&"
    texts = list(ElementTree.fromstring(draw_plan(plan_of(graph))).itertext())
    assert "<script>\\x1b&: 256 bytes at 0" in texts


def test_inspect_prints_and_draws_the_plan(tmp_path, capsys):
    plan = ax.Scheduler(ax.load_onnx(DIGITS), "reference").memory_plan({"image": (4, 1, 8, 8)})
    arguments = ["inspect", DIGITS, "--memory", "--shape", "batch=4", "--backend", "reference"]
    assert cli.invoke([*arguments, "--draw", str(tmp_path / "plan.svg")]) == 0
    text = capsys.readouterr().out
    assert "[4,8,8,8]" in text and f"Peak:        {plan.peak_bytes:,} bytes" in text and "Lower bound" in text
    assert (tmp_path / "plan.svg").read_text(encoding="utf-8") == draw_plan(plan)
    assert cli.invoke([*arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["memory"]["peak_bytes"] == plan.peak_bytes
