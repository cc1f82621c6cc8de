import numpy as np
import pytest

from tests.support.layers import (
    assert_planned_like_ort,
    assert_refused,
    counting,
    fixed_node,
    floats,
    normal,
)
from tests.support.models import assert_same, one_node, run, run_ort

X = normal(np.random.default_rng(0), 2, 4, 3, 5)


@pytest.mark.parametrize(
    ("op_type", "opset", "shapes", "attributes"),
    [
        ("BatchNormalization", 7, [(4, 3, 5)] * 4, {"spatial": 0}),
        ("BatchNormalization", 9, [(4,)] * 4, {"momentum": 0.1}),
        ("BatchNormalization", 15, [(4,)] * 4, {"training_mode": 1, "outputs": 3}),
        ("InstanceNormalization", 7, [(4,)] * 2, {"epsilon": 0.1}),
        ("GroupNormalization", 21, [(4,)] * 2, {"num_groups": 2}),
        ("LayerNormalization", 17, [(3, 5)] * 2, {"axis": 2, "outputs": 3}),
        ("LayerNormalization", 12, [(5,)], {}),
        ("RMSNormalization", 23, [(5,)], {}),
        ("SimplifiedLayerNormalization", 14, [(5,)], {}),
        ("MeanVarianceNormalization", 13, [], {"axes": [1, -1]}),
        ("LpNormalization", 7, [], {"axis": 1, "p": 1}),
        ("LRN", 13, [], {"size": 3, "alpha": 0.5}),
    ],
)
def test_normalisations(backend, op_type, opset, shapes, attributes):
    inputs = [X, *(counting(*shape) / (2 + i) for i, shape in enumerate(shapes))]
    assert_planned_like_ort(*fixed_node(op_type, inputs, opset, **attributes), backend)


def test_epsilon_guards_a_variance_of_zero(backend):
    (y,) = run(*fixed_node("BatchNormalization", [floats([[1]]), *floats([[1], [0], [0], [0]])]), backend)
    assert_same(y, floats([[1e-5**-0.5]]), rtol=1e-6)


def test_a_norm_neither_overflows_nor_vanishes(backend):
    x = floats([[3e30, 4e30], [3e-30, -4e-30], [0, 0], [np.nan, 1]])
    (y,) = run(*fixed_node("LpNormalization", [x]), backend)
    assert_same(y, floats([[0.6, 0.8], [0.6, -0.8], [0, 0], [np.nan, np.nan]]), rtol=1e-6)


def test_a_large_mean_does_not_swallow_the_variance(backend):
    (y,) = run(*fixed_node("LayerNormalization", [floats([[9999, 10001]]), floats([1, 1])]), backend)
    assert_same(y, floats([[-1, 1]]), rtol=1e-4)


def test_group_normalization_18_scales_whole_groups(backend):
    scale, bias = floats([2, 3]), floats([5, 7])
    expected = run_ort(*fixed_node("GroupNormalization", [X, scale.repeat(2), bias.repeat(2)], 21, num_groups=2))
    assert_same(
        run(*fixed_node("GroupNormalization", [X, scale, bias], 18, num_groups=2), backend), expected, 1e-5, 1e-5
    )


def test_an_even_lrn_reaches_further_up_than_down(backend):
    (y,) = run(*one_node("LRN", [counting(1, 3, 1, 1)], size=2, alpha=2.0, beta=1.0, bias=0.0), backend)
    assert_same(y.ravel(), floats([1 / 5, 2 / 13, 3 / 9]), rtol=1e-6)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "cause"),
    [
        ("BatchNormalization", [(1,)] * 4, {}, "shape"),
        ("InstanceNormalization", [(3,)] * 2, {}, "shape"),
        ("GroupNormalization", [(4,)] * 2, {"num_groups": 3}, "divide"),
        ("LayerNormalization", [(4,)], {}, "broadcast"),
        ("LpNormalization", [], {"p": 3}, "one of 1, 2"),
    ],
)
def test_refusals(backend, op_type, shapes, attributes, cause):
    assert_refused(*fixed_node(op_type, [X, *(counting(*shape) for shape in shapes)], **attributes), backend, cause)
