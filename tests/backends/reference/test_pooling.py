import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.layers import (
    assert_planned_like_ort,
    assert_refused,
    counting,
    floats,
    normal,
    seeds,
    windows,
)
from tests.support.models import assert_same, one_node, parse, run


@given(st.sampled_from(["MaxPool", "AveragePool", "LpPool"]), st.sampled_from([8, 11, 18, 19, 22]), seeds, st.data())
def test_pools(backend, op_type, opset, rng, data):
    flag = st.integers(0, 1)
    sizes, attributes = data.draw(windows(dilate=opset >= {"MaxPool": 10, "LpPool": 18, "AveragePool": 19}[op_type]))
    if "pads" in attributes and opset >= (18 if op_type == "LpPool" else 10):
        attributes["ceil_mode"] = data.draw(flag)
    if op_type == "MaxPool":
        attributes |= {"storage_order": data.draw(flag), "outputs": 1 + data.draw(flag)}
    elif op_type == "LpPool":
        attributes["p"] = data.draw(st.integers(1, 3))
    elif not (attributes.get("ceil_mode") and 2 in attributes.get("dilations", ())):
        attributes["count_include_pad"] = data.draw(flag)
    assert_planned_like_ort(*one_node(op_type, [normal(rng, 2, 3, *sizes)], opset, **attributes), backend)


@pytest.mark.parametrize(
    ("op_type", "attributes", "expected"),
    [
        ("MaxPool", {"kernel_shape": [2], "pads": [1, 1]}, [-1, -2, -4]),
        ("MaxPool", {"kernel_shape": [2], "auto_pad": "VALID"}, [-1, -3]),
        ("AveragePool", {"kernel_shape": [2], "count_include_pad": 1}, [-1.5, -3.5, -5]),
        ("AveragePool", {"kernel_shape": [2], "count_include_pad": 1, "dilations": [3]}, [-2.5, -1.5]),
    ],
)
def test_the_last_window_of_ceil_mode(backend, op_type, attributes, expected):
    model, feeds = one_node(op_type, [-counting(1, 1, 5)], 22, strides=[2], ceil_mode=1, **attributes)
    assert_same(run(model, feeds, backend), [floats([[expected]])])


def test_padding_is_never_the_maximum(backend):
    x = np.full((1, 2, 2), -128, np.int8)
    y, indices = run(*one_node("MaxPool", [x], kernel_shape=[2], pads=[1, 0], outputs=2), backend)
    assert y.tolist() == x.tolist() and indices.tolist() == [[[0, 0], [2, 2]]]


@pytest.mark.parametrize("op_type", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
def test_global_pools(backend, op_type):
    assert_planned_like_ort(*one_node(op_type, [counting(2, 3, 4, 2, 3) - 70]), backend)


def test_unpool_undoes_the_pool(backend):
    model = parse("""g (float[1,1,5] x) => (y) {
        top, at = MaxPool<kernel_shape=[2], strides=[2]>(x)
        shape = Shape(x)
        y = MaxUnpool<kernel_shape=[2], strides=[2]>(top, at, shape) }""")
    assert run(model, {"x": counting(1, 1, 5)}, backend)[0].tolist() == [[[0, 2, 0, 4, 0]]]


def test_refusals(backend):
    x = counting(1, 1, 2)
    assert_refused(*one_node("MaxPool", [x], kernel_shape=[3]), backend, "window of 3")
    assert_refused(*one_node("AveragePool", [x], kernel_shape=[1, 1]), backend, "kernel")
    assert_refused(*one_node("LpPool", [x], kernel_shape=[1], p=0), backend, "positive")
    assert_refused(*one_node("MaxUnpool", [x, np.array([[[0, -1]]])], kernel_shape=[2]), backend, "outside")
