import numpy as np
import pytest
from hypothesis import given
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
    windows,
)
from tests.support.models import assert_matches_ort, assert_same, parse, run


@given(windows(), integers(4, 1, 3), st.booleans(), st.sampled_from([7, 11, 22]), seeds)
def test_conv(backend, window, counts, biased, opset, rng):
    (sizes, attributes), (batch, group, ins, outs) = window, counts
    inputs = [normal(rng, batch, group * ins, *sizes), normal(rng, group * outs, ins, *attributes["kernel_shape"])]
    inputs += [normal(rng, group * outs)] * biased
    assert_planned_like_ort(*fixed_node("Conv", inputs, opset, group=group, **attributes), backend, atol=1e-4)


@given(windows(), integers(4, 1, 3), st.sampled_from([7, 11, 22]), seeds, st.data())
def test_conv_transpose(backend, window, counts, opset, rng, data):
    (sizes, attributes), (batch, group, ins, outs) = window, counts
    kernel, strides = attributes["kernel_shape"], attributes["strides"]
    attributes["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in strides]
    if data.draw(st.booleans()):
        attributes["output_shape"] = [
            n * s + data.draw(st.integers(1 - s, 0)) for n, s in zip(sizes, strides, strict=True)
        ]
    inputs = [
        normal(rng, batch, group * ins, *sizes),
        normal(rng, group * ins, outs, *kernel),
        normal(rng, group * outs),
    ]
    assert_planned_like_ort(*fixed_node("ConvTranspose", inputs, opset, group=group, **attributes), backend, atol=1e-4)


def test_conv_in_several_bands(backend):
    rng = np.random.default_rng(0)
    inputs = [normal(rng, 1, 16, 150, 150), normal(rng, 2, 16, 3, 3)]
    assert_matches_ort(*fixed_node("Conv", inputs, pads=[1] * 4), backend, atol=1e-4)


@pytest.mark.parametrize(
    ("op_type", "w", "attributes", "expected"),
    [
        (
            "ConvTranspose",
            [1, 10, 100],
            {"strides": [2], "pads": [1, 1], "output_padding": [1]},
            [10, 102, 20, 203, 30, 300],
        ),
        ("ConvTranspose", [1], {"strides": [2], "auto_pad": "SAME_UPPER"}, [1, 0, 2, 0, 3, 0]),
        ("Conv", [1, 10], {"dilations": [2], "auto_pad": "SAME_UPPER"}, [20, 31, 2]),
        ("Conv", [1], {"strides": [4], "auto_pad": "SAME_UPPER"}, [1]),
        ("Conv", [1, 10], {"pads": [0, 0], "auto_pad": "SAME_LOWER"}, [10, 21, 32]),
    ],
)
def test_padding_as_specified(backend, op_type, w, attributes, expected):
    model, feeds = fixed_node(op_type, [counting(1, 1, 3), floats([[w]])], **attributes)
    assert_same(run(model, feeds, backend), [floats([[expected]])])


def test_known_axes_keep_their_sizes_beside_open_ones():
    model = parse("g (float[n,2,9,t] x) => (y) { y = Conv<strides=[2,2]>(x, w) }", w=counting(4, 2, 3, 3))
    assert ax.load_onnx(model).outputs[0].shape == ("n", 4, 4, None)


def test_an_empty_batch(backend):
    for op_type, size in (("Conv", 2), ("ConvTranspose", 4)):
        model, feeds = fixed_node(op_type, [counting(0, 2, 3), counting(2, 2, 2)])
        assert run(model, feeds, backend)[0].shape == (0, 2, size)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "cause"),
    [
        ("Conv", [(2, 3, 3)], {}, "do not fit 2 channels"),
        ("Conv", [(2, 2, 3), (3,)], {}, "bias"),
        ("Conv", [(2, 2, 6)], {}, "window of 6"),
        ("Conv", [(2, 2, 3)], {"kernel_shape": [2]}, "kernel_shape"),
        ("Conv", [(2, 2, 3)], {"strides": [0]}, "strides"),
        ("Conv", [(2, 2, 3)], {"pads": [1]}, "pads"),
        ("Conv", [(2, 2, 3)], {"pads": [2, 0], "auto_pad": "VALID"}, "contradict"),
        ("Conv", [(2, 2, 3)], {"group": 0}, "group"),
        ("ConvTranspose", [(2, 2, 3)], {"output_padding": [1]}, "output_padding"),
        ("ConvTranspose", [(2, 2, 3)], {"pads": [4, 4]}, "would become"),
    ],
)
def test_refusals(backend, op_type, shapes, attributes, cause):
    inputs = [counting(*shape) for shape in [(1, 2, 5), *shapes]]
    assert_refused(*fixed_node(op_type, inputs, **attributes), backend, cause)


@pytest.mark.parametrize(("group", "offset_group"), [(1, 2), (2, 1)])
def test_deform_conv(backend, group, offset_group):
    rng = np.random.default_rng(0)
    shapes = (2, 4, 5, 5), (4, 4 // group, 2, 3), (2, offset_group * 12, 3, 4), (4,), (2, offset_group * 6, 3, 4)
    attributes = {"group": group, "offset_group": offset_group, "pads": [1, 0, 0, 1], "strides": [2, 1]}
    assert_planned_like_ort(*fixed_node("DeformConv", [normal(rng, *s) for s in shapes], 19, **attributes), backend)
