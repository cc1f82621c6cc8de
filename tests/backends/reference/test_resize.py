import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import aidge_onnx as ax
from tests.support.layers import (
    assert_planned_like_ort,
    assert_refused,
    counting,
    fixed_node,
    floats,
    integers,
    normal,
    seeds,
)
from tests.support.models import assert_matches_ort, assert_same, one_node, parse, run

NONE = floats([])
SCALES = st.lists(st.sampled_from([0.3, 0.5, 0.7, 1.5, 2, 3]), min_size=2, max_size=2)
COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]


@given(integers(2, 4, 9), st.sampled_from([11, 13, 18, 19]), seeds, st.data())
def test_resize(backend, sizes, opset, rng, data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    mode = one_of("nearest", "linear", "cubic")
    extra = {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(opset, [])
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": one_of(*COORDINATES, *extra),
        "extrapolation_value": 7.0,
    }
    if mode == "nearest":
        attributes["nearest_mode"] = one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    elif opset >= 18:
        attributes["antialias"] = one_of(0, 1)
    if mode == "cubic":
        attributes |= {"exclude_outside": one_of(0, 1), "cubic_coeff_a": one_of(-0.5, -0.75)}
    roi = floats([0, 0, *rng.uniform(-0.2, 0.4, 2), 1, 1, *rng.uniform(0.5, 1.2, 2)])
    if one_of(False, True):
        wanted = data.draw(integers(2, 1, 14))
        assume(all(a != b for a, b in zip(wanted, sizes, strict=True)))  # onnxruntime would not crop such an axis
        target = [NONE, np.array([1, 2, *wanted])]
    else:
        target = [floats([1, 1, *data.draw(SCALES)])]
    assert_planned_like_ort(
        *fixed_node("Resize", [normal(rng, 1, 2, *sizes), roi, *target], opset, **attributes), backend
    )


@given(integers(2, 4, 9), SCALES, st.sampled_from(["nearest", "linear"]), st.booleans(), seeds)
def test_resize_10(backend, sizes, scales, mode, constant, rng):
    inputs = [normal(rng, 1, 2, *sizes), floats([1, 1, *scales])]
    assert_matches_ort(*one_node("Resize", inputs, 10, constants=[1] * constant, mode=mode), backend)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_upsample(backend, mode):
    x, scales = counting(1, 2, 3, 4), [1.0, 1.0, 2.0, 1.5]
    assert_planned_like_ort(*one_node("Upsample", [x], 7, scales=scales, mode=mode), backend)
    assert_planned_like_ort(*fixed_node("Upsample", [x, floats(scales)], 9, mode=mode), backend)


def test_symmetric_coordinates_far_along_an_axis_round_as_in_onnxruntime(backend):
    x, attributes = np.float32([np.arange(30_000) % 2]), {"coordinate_transformation_mode": "half_pixel_symmetric"}
    assert_matches_ort(*one_node("Resize", [x, None, floats([1, 2.3])], 19, mode="linear", **attributes), backend)


def test_a_scale_applies_even_if_the_size_stays(backend):
    attributes = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
    (y,) = run(*fixed_node("Resize", [counting(3), None, floats([1.25])], **attributes), backend)
    assert_same(y, floats([1, 1.8, 2.6]), rtol=1e-6)


def test_the_result_is_never_the_input(backend):
    model, feeds = one_node("Resize", [counting(3), None, floats([1])])
    assert not np.shares_memory(run(model, feeds, backend)[0], feeds["x0"])


def test_other_dtypes(backend):
    pixels = np.array([[[[0, 255], [9, 100]]]], np.uint8)
    assert_planned_like_ort(*fixed_node("Resize", [pixels, None, floats([1, 1, 2, 2])], mode="linear"), backend)
    (y,) = run(*fixed_node("Resize", [np.array(["a", "b"], object), None, floats([2])]), backend)
    assert y.tolist() == ["a", "a", "b", "b"]


def test_open_dimensions_that_are_not_scaled_keep_their_names():
    model = parse("g (float[n,3,h] x) => (y) { y = Resize(x, , s) }", s=floats([1, 2, 2]))
    assert ax.load_onnx(model).outputs[0].shape == ("n", 6, None)


@pytest.mark.parametrize(
    ("inputs", "attributes", "cause"),
    [
        ([None, floats([1, 0])], {}, "positive"),
        ([None, floats([2])], {}, "vector of 2"),
        ([None, floats([1, 2]), np.array([2, 6])], {}, "either"),
        ([None, NONE], {}, "either"),
        ([None, floats([2, 2])], {"axes": [1, -1]}, "twice"),
        ([None, floats([2, 2])], {"coordinate_transformation_mode": "tf_crop_and_resize"}, "roi"),
        ([None, floats([1e6, 1e6])], {}, "limit"),
    ],
)
@pytest.mark.parametrize("make", [one_node, fixed_node])
def test_refusals(backend, make, inputs, attributes, cause):
    assert_refused(*make("Resize", [counting(2, 3), *inputs], **attributes), backend, cause)
