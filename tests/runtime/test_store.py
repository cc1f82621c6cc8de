"""Whole programs come back from the cache on disk, and only for what they were made of."""

import numpy as np
import onnx.parser
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.backends.cpu.native import cache as folder
from aidge_onnx.backends.cpu.native import jit
from aidge_onnx.runtime import cache, store
from tests.support.guard_pages import needs_guard_pages, run_fenced
from tests.support.models import assert_same
from tests.support.random_graphs import RandomGraph


@pytest.fixture
def compiled(monkeypatch, tmp_path, no_stored_programs):
    made, compile = [], cache.compile
    monkeypatch.setenv("AIDGE_ONNX_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "FEWEST_NODES", 1)
    monkeypatch.setattr(cache, "compile", lambda *arguments: made.append(arguments) or compile(*arguments))
    monkeypatch.setattr(jit, "_alive", {})
    return made


def anew(graph, feeds):
    jit._alive.clear()
    return ax.Scheduler(graph).forward(feeds)


def layer(slope=0.1, seed=0):
    graph, w = ax.Graph(), np.random.default_rng(seed).standard_normal((32, 32, 3, 3), np.float32)
    y = graph.add(ops.Conv(pads=[1] * 4), graph.add_input("x", "float32", [1, 32, "h", "w"]), graph.add(ops.Neg(), w))
    graph.add_output(graph.add(ax.LeakyReLU(slope), y), "y")
    return graph


def image(size=40):
    return {"x": np.random.default_rng(size).random((1, 32, size, size), np.float32)}


@needs_guard_pages
@pytest.mark.parametrize("seed", range(8))
def test_a_restored_program_gives_the_same_bits(seed, compiled):
    drawn = RandomGraph(seed)
    first = anew(drawn.graph, drawn.feeds)
    jit._alive.clear()
    assert_same(run_fenced(drawn.graph, drawn.feeds, at_end=seed % 2), first)
    assert len(compiled) == 1


def test_another_weight_attribute_shape_or_source_is_another_program(compiled, monkeypatch):
    for graph, feeds in (layer(), image(8)), (layer(seed=1), image(8)), (layer(0.2), image(8)), (layer(), image(9)):
        assert_same(anew(graph, feeds), ax.Scheduler(graph, "reference").forward(feeds), rtol=1e-4, atol=1e-4)
    compiled.clear()
    anew(layer(), image(8))
    assert not compiled
    monkeypatch.setattr(store, "_source_digest", lambda: b"a newer release")
    anew(layer(), image(8))
    assert len(compiled) == 1


def test_a_plugins_kernel_is_not_bypassed(compiled, scratch_registry):
    anew(layer(), image(8))
    ax.register_forward(ax.LeakyReLU, "cpu")(lambda op, x: np.ones_like(x))
    assert (anew(layer(), image(8))["y"] == 1).all()


def test_without_its_source_the_package_stores_no_program(compiled, monkeypatch):
    monkeypatch.setattr(store, "_source_digest", store._source_digest.__wrapped__)
    monkeypatch.setattr(store, "_LAYERS", ["absent"])
    for _ in range(2):
        anew(layer(), image(4))
    assert len(compiled) == 2


def test_a_loop_within_a_function_runs(compiled):
    text = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
    g (float[4] x) => (float[4] y) { y = local.Thrice(x) }
    <domain: "local", opset_import: ["" : 21]>
    Thrice (x) => (y) {
        turns = Constant<value = int64 {3}>()
        y = Loop(turns, , x) <body = turn (int64 i, bool on, float[4] a) => (bool on, float[4] b) { b = Neg(a) }>
    }"""
    graph, x = ax.load_onnx(onnx.parser.parse_model(text)), np.arange(4, dtype=np.float32)
    for _ in range(2):
        assert_same(anew(graph, {"x": x})["y"], -x)


def test_whatever_is_damaged_is_rebuilt(compiled):
    expected = anew(layer(), image(4))
    for path in sorted(folder.folder().iterdir()):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
        assert_same(anew(layer(), image(4)), expected)
    compiled.clear()
    anew(layer(), image(4))
    assert not compiled


def test_a_restored_program_counts_profiles_takes_detours_and_meets_other_shapes(compiled):
    graph, outlier = layer(), image()
    outlier["x"][0, :, 7, 7] = 1e6
    stream = [image(), outlier, image(9), image()]
    expected = list(map((first := ax.Scheduler(graph)).forward, stream))
    compiled.clear()
    scheduler = ax.Scheduler(graph)
    assert_same((scheduler.forward(stream[0]), len(compiled)), (expected[0], 0))
    assert_same(list(map(scheduler.forward, stream[1:])), expected[1:])
    assert list(map(scheduler.consumed, graph.nodes)) == list(map(first.consumed, graph.nodes))
    scheduler = ax.Scheduler(graph)
    scheduler.forward(image())
    assert [step.op_type for step in scheduler.profile(image(), 1).steps] == ["Conv+LeakyRelu"]


@needs_guard_pages
def test_a_program_with_bands_is_restored_for_no_more_threads_than_it_has_room_for(compiled):
    graph = ax.sequential([ops.Softmax()], dtype="float32", shape=[500, 300])
    feeds = {"input": np.random.default_rng(0).random((500, 300), np.float32)}
    results = [run_fenced(graph, feeds, at_end=True, threads=threads) for threads in (2, 1, 4, 3)]
    assert_same(results[1:], results[:-1])
    assert [options.threads for _, _, options, _ in compiled] == [2, 4]


def test_a_reshaped_weight_is_not_stored_again(compiled, tmp_path):
    graph, table = ax.Graph(), np.random.default_rng(0).random((512, 8, 64), np.float32)
    rows = graph.add(ops.Reshape(), table, [512, -1])
    graph.add_output(graph.add(ops.Gather(), rows, graph.add_input("ids", "int64", [2])), "y")
    for _ in range(2):
        assert_same(anew(graph, {"ids": np.array([3, 500])})["y"], table[[3, 500]].reshape(2, -1))
    assert len(compiled) == 1 and sum(path.stat().st_size for path in tmp_path.rglob("*")) < table.nbytes / 4
