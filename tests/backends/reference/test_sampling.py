import numpy as np
import pytest

from tests.support.layers import (
    assert_planned_like_ort,
    counting,
    floats,
    normal,
)
from tests.support.models import one_node, run


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 2), ("linear", 2), ("linear", 3), ("cubic", 2)])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(backend, mode, rank, padding_mode, align_corners):
    rng = np.random.default_rng(0)
    inputs = [normal(rng, 2, 3, *(4, 5, 1)[:rank]), 2 * normal(rng, 2, *[4] * rank, rank)]
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_planned_like_ort(*one_node("GridSample", inputs, **attributes), backend)


def test_points_far_outside_read_zeros(backend):
    (y,) = run(*one_node("GridSample", [counting(1, 1, 2, 2), floats([[[[1e30, 0], [0, -np.inf]]]])]), backend)
    assert y.tolist() == [[[[0, 0]]]]
