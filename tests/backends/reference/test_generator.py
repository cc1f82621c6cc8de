import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import aidge_onnx as ax
from aidge_onnx.errors import LimitError
from tests.support.drawn import (
    assert_refused,
    axes,
    check_node,
    int64,
    opsets,
    result,
    shapes,
    tensor,
)
from tests.support.models import assert_matches_ort, one_node, run


@given(st.data(), opsets(11), st.sampled_from(["float32", "float64", "int16", "int64"]), *[st.integers(-9, 9)] * 3)
def test_range(backend, data, opset, dtype, start, limit, delta):
    bounds = [np.array(n * (0.1 if "float" in dtype else 1), dtype) for n in (start, limit, delta or 1)]
    check_node(data, backend, "Range", bounds, opset, static=False)


def test_the_length_of_a_float32_range_is_worked_out_in_float64(backend):
    assert result(backend, "Range", *np.float32([0.1, -0.2, -0.1])).shape == (3,)


def test_a_range_of_large_integers_is_exact_and_static(backend):
    model, _ = one_node("Range", [np.int64(2**62), np.int64(2**62 + 5), np.int64(2)], constants=[0, 1, 2])
    assert ax.load_onnx(model).outputs[0].shape == (3,)
    assert run(model, {}, backend)[0].tolist() == [2**62, 2**62 + 2, 2**62 + 4]


@given(st.data(), opsets(11), shapes(1, 3), st.integers(1, 4), st.sampled_from(["int64", "float32"]))
def test_one_hot(backend, data, opset, shape, depth, dtype):
    inputs = [tensor(shape, "int64").astype(dtype), np.array(depth, dtype), np.array([2, 5], dtype)]
    check_node(data, backend, "OneHot", inputs, opset, axis=data.draw(axes(len(shape) + 1, opset)))


def test_a_negative_index_selects_nothing_before_opset_11(backend):
    assert result(backend, "OneHot", int64(-1, 1), np.int64(2), int64(0, 1), opset=9).tolist() == [[0, 0], [0, 1]]


@pytest.mark.parametrize("k", [-5, -1, 0, 2, 2**40])
def test_eye_like(k, backend):
    assert_matches_ort(*one_node("EyeLike", [tensor((3, 4))], k=k, dtype=7), backend)


@pytest.mark.parametrize(
    ("op", "mean", "deviation"),
    [
        (ax.ops.RandomNormalLike(mean=3, scale=2, seed=1), 3, 2),
        (ax.ops.RandomUniformLike(low=1, high=4, seed=1), 2.5, 3 / math.sqrt(12)),
        (ax.ops.Bernoulli(seed=1), 0.2, 0.4),
    ],
)
def test_random_numbers_have_their_distribution(op, mean, deviation, backend):
    (y,) = run(ax.sequential([op]), {"input": np.full(20_000, 0.2, np.float32)}, backend)
    assert y.dtype == np.float32
    assert (y.mean(), y.std()) == pytest.approx((mean, deviation), rel=0.04)


def test_multinomial_draws_each_row_by_its_own_chances(backend):
    logits = np.float32([[0, math.log(3), -np.inf], [-np.inf, -np.inf, 500]])
    drawn = result(backend, "Multinomial", logits, sample_size=8000, seed=1.0)
    assert (drawn.dtype, set(drawn[0]), set(drawn[1])) == (np.int32, {0, 1}, {2})
    assert (drawn[0, :4000].mean(), drawn[0, 4000:].mean()) == pytest.approx((0.75, 0.75), abs=0.03)


@pytest.mark.parametrize("op_type", ["RandomNormal", "RandomUniform"])
@pytest.mark.parametrize("seed", [None, 0.0])
def test_only_a_seed_makes_calls_alike(op_type, seed, backend):
    model, _ = one_node(op_type, [], shape=[2, 8], dtype=10, seed=seed)
    scheduler = ax.Scheduler(ax.load_onnx(model), backend)
    first, second = scheduler.forward({})["y0"], scheduler.forward({})["y0"]
    assert (first.dtype, first.shape) == (np.float16, (2, 8))
    assert np.array_equal(first, second) == (seed is not None)


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("Range", [np.int64(0), np.int64(1), np.int64(0)]),
        ("Range", [np.float32(0), np.float32(np.inf), np.float32(1)]),
        ("ConstantOfShape", [int64(-1)]),
        ("EyeLike", [tensor(3)]),
        ("OneHot", [int64(0), np.int64(0), tensor(2)]),
        ("OneHot", [int64(0), np.int64(2), tensor(3)]),
        ("Bernoulli", [np.float32([1.5])]),
        ("Multinomial", [np.float32([[np.nan, 0]])]),
    ],
)
def test_what_cannot_be_computed_is_refused(op_type, inputs, backend):
    assert_refused(backend, op_type, inputs)


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("ConstantOfShape", [int64(2**20, 2**20)]),
        ("Range", [np.int64(0), np.int64(2**40), np.int64(1)]),
        ("OneHot", [int64(0), np.int64(2**40), tensor(2)]),
    ],
)
def test_a_size_that_data_asks_for_is_limited(op_type, inputs, backend):
    with pytest.raises(LimitError, match="node 'node'"):
        result(backend, op_type, *inputs)
