import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.layers import (
    assert_planned_like_ort,
    assert_refused,
    counting,
    floats,
    integers,
    normal,
    seeds,
)
from tests.support.models import assert_matches_ort, one_node


@given(st.sampled_from([10, 16]), st.sampled_from([("avg", 0), ("avg", 2), ("max", 1)]), integers(2, 1, 3), seeds)
def test_roi_align(backend, opset, pooling, bins, rng):
    rois = np.sort(normal(rng, 3, 2, 2) * 8 + 6, axis=1).reshape(3, 4)
    attributes = dict(zip(("mode", "sampling_ratio", "output_height", "output_width"), (*pooling, *bins), strict=True))
    inputs = [normal(rng, 2, 2, 6, 7), rois, np.array([1, 0, 1])]
    assert_planned_like_ort(*one_node("RoiAlign", inputs, opset, spatial_scale=0.5, **attributes), backend)


@given(integers(2, 1, 4), seeds)
def test_max_roi_pool(backend, bins, rng):
    rois = np.hstack([floats([[1], [0], [1]]), normal(rng, 3, 4) * 4 + 3])
    assert_planned_like_ort(*one_node("MaxRoiPool", [normal(rng, 2, 2, 6, 7), rois], pooled_shape=bins), backend)


@given(st.integers(0, 1), st.integers(-1, 6), st.integers(2, 5), seeds)
def test_non_max_suppression(backend, centred, most, given_inputs, rng):
    boxes, scores = np.abs(normal(rng, 2, 9, 4)), normal(rng, 2, 2, 9).round(1)
    inputs = [boxes, scores, np.array([most]), floats([0.2]), floats([0])][:given_inputs]
    assert_matches_ort(*one_node("NonMaxSuppression", inputs, center_point_box=centred), backend)


def test_refusals(backend):
    x = counting(1, 1, 4, 4)
    assert_refused(*one_node("RoiAlign", [x, counting(1, 4), np.array([-1])]), backend, "batch index")
    assert_refused(*one_node("RoiAlign", [x, counting(1, 4) * 1e12, np.array([0])]), backend, "limit")
    assert_refused(*one_node("MaxRoiPool", [x, counting(1, 5)], pooled_shape=[1, 1]), backend, "batch index")
    inputs = [counting(1, 2, 4), counting(1, 1, 2), np.array([1]), floats([2])]
    assert_refused(*one_node("NonMaxSuppression", inputs), backend, "iou_threshold")
