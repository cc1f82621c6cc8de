import numpy as np
import pytest

from tests.support.layers import (
    assert_planned_like_ort,
    assert_refused,
    counting,
)
from tests.support.models import assert_matches_ort, one_node

X = counting(1, 2, 4, 5) / 10 - 2


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("Scale", {"scale": 3.0}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0]}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("Crop", {"border": [1, 0, 2, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
    ],
)
def test_experimental_operators(backend, op_type, attributes):
    assert_planned_like_ort(*one_node(op_type, [X], 8, **attributes), backend)


def test_dynamic_slice(backend):
    assert_matches_ort(*one_node("DynamicSlice", [X, *np.array([[1], [-1], [3]])], 9), backend)


def test_refusals(backend):
    assert_refused(*one_node("Crop", [X], 8, border=[3, 0, 3, 0]), backend, "does not fit")
    assert_refused(*one_node("ImageScaler", [X], 8, bias=[1.0]), backend, "bias")
