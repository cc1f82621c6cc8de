"""Products with weights of a few bits, which stay packed."""

import tracemalloc

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu import compiler
from tests.backends.reference.test_microsoft_drawn import NODES, Draw, node
from tests.support.models import assert_same, one_node, run
from tests.support.native import INTEGER_TARGETS, steps


def problem(seed, shape, columns, bits=4, size=32, level=4, zeros=None, dtype=np.float32):
    random, depth = np.random.default_rng(seed), shape[-1]
    blocks = -(-depth // size)
    a, packed = random.normal(size=shape), random.integers(0, 256, (columns, blocks, size * bits // 8), np.uint8)
    a[..., size : 2 * size] = 0
    points = {
        "packed": random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
        "real": random.uniform(0, 1 << bits, (columns, blocks)).astype(dtype),
    }
    scales, bias = (random.normal(size=shape).astype(dtype) / 64 for shape in [(columns, blocks), columns])
    inputs = [a.astype(dtype), packed, scales, points.get(zeros), None, bias]
    attributes = {"K": depth, "N": columns, "bits": bits, "block_size": size, "accuracy_level": level}
    return one_node("MatMulNBits", inputs, 1, constants=range(1, 6), domain="com.microsoft", **attributes)


def rounded(a, size):
    blocks = np.split(a, range(size, a.shape[-1], size), -1)
    peaks = [np.abs(x).max(-1, keepdims=True).clip(1e-9) for x in blocks]
    return np.concatenate([np.rint(x * (127 / p)) * (p / 127) for x, p in zip(blocks, peaks, strict=True)], -1)


def assert_right(seed):
    random = np.random.default_rng(seed)
    bits, level, zeros = (2, 4, 8)[seed % 3], (4, 0)[seed // 3 % 2], (None, "packed", "real")[random.integers(3)]
    shape = (*random.integers(1, 12, random.integers(3)), random.choice([16, 77, 128, 600]))
    size = int(random.choice([16, 32, 128]))
    model, feeds = problem(seed, tuple(map(int, shape)), int(random.choice([1, 5, 16, 41])), bits, size, level, zeros)
    (expected,) = run(model, {"x0": rounded(feeds["x0"], size)} if level else feeds)
    assert [step.kernel for step in steps(ax.load_onnx(model), feeds)] == ["MatMulNBits"]
    assert_same(run(model, feeds, "cpu"), [expected], 1e-5, 4e-6 * (1 << bits))


@pytest.mark.parametrize("seed", range(6))
def test_each_width_gives_the_product_with_exact_or_rounded_activations(seed):
    assert_right(seed)


@pytest.mark.thorough
@pytest.mark.parametrize("name", INTEGER_TARGETS)
def test_so_does_every_target(name, monkeypatch):
    monkeypatch.setattr(compiler, "current", lambda: INTEGER_TARGETS[name])
    for seed in range(6, 12):
        assert_right(seed)


@pytest.mark.parametrize("level", [0, 4])
def test_the_number_of_rows_may_change(level):
    model, _ = problem(0, (1, 1, 64), 20, level=level)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "length"
    scheduler = ax.Scheduler(ax.load_onnx(model), threads=2)
    for length in 2, 3, 23, 9, 1, 0, 300:
        a = np.random.default_rng(length).standard_normal((1, length, 64), np.float32)
        expected = run(model, {"x0": rounded(a, 32) if level else a})
        assert_same(list(scheduler.forward({"x0": a}).values()), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e-40])
def test_what_8_bits_cannot_hold_is_not_rounded(odd):
    model, feeds = problem(0, (2, 64), 5)
    feeds["x0"][0, 32] = odd
    assert_same(run(model, feeds, "cpu"), run(model, feeds), 1e-5, 1e-6)


def test_a_large_input_does_not_overflow_before_it_is_scaled():
    model, feeds = problem(0, (2, 64), 5, bits=8, level=0)
    feeds["x0"][0, 0] = 1e37
    assert_same(run(model, feeds, "cpu"), run(model, feeds), 1e-5, 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_check_accepts_rounding_where_onnxruntime_does_not_round(dtype):
    model, feeds = problem(0, (3, 80), 5, bits=2, size=16, zeros="packed", dtype=dtype)
    assert ax.compare(model, feeds).nodes[0].verdict in ("agreed", "rounding", "known difference")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(1, 8))])
def test_experts_stay_packed_too(seed):
    inputs, outputs, attributes = NODES["QMoE"](Draw(seed))
    model, feeds = node("QMoE", inputs, outputs, constants=range(2, 14), **attributes)
    assert_same(run(model, feeds, "cpu"), run(model, feeds), 1e-5, 1e-5)
    assert "expert_product" not in [step.kernel for step in steps(ax.load_onnx(model), feeds)]


def test_the_weights_are_never_unpacked_in_memory():
    model, feeds = problem(0, (1, 1024), 8192)
    run(*problem(0, (1, 64), 16), "cpu")  # loads the compiler
    graph = ax.load_onnx(model)
    tracemalloc.start()
    run(graph, feeds, "cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1024 * 8192
