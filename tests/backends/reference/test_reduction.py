import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.drawn import (
    COMMON_DTYPES,
    assert_refused,
    axes,
    axis_lists,
    check_node,
    int64,
    opsets,
    result,
    shapes,
    tensor,
)
from tests.support.models import assert_matches_ort, assert_same, one_node

REDUCTIONS = "Sum Mean Prod Max Min SumSquare L1 L2 LogSum LogSumExp"
booleans = st.integers(0, 1)


@settings(max_examples=60)
@given(st.data(), st.sampled_from(REDUCTIONS.split()), opsets(), shapes(), st.sampled_from(COMMON_DTYPES), booleans)
def test_reductions(backend, data, kind, opset, shape, dtype, keepdims):
    x = tensor(shape, dtype)
    x = abs(x) + x.dtype.type(1) if kind == "LogSum" else x
    if kind == "Prod" and x.size > 8:
        x = np.sign(x)
    if kind == "LogSumExp" and "int" in dtype:  # onnxruntime rounds each exponential down
        x = x.astype(np.float32)
    chosen = data.draw(st.none() | axis_lists(len(shape), opset))
    if opset < (13 if kind == "Sum" else 18):
        check_node(data, backend, f"Reduce{kind}", [x], opset, atol=1e-4, axes=chosen, keepdims=keepdims)
    else:
        inputs = [x, int64(*chosen) if chosen else data.draw(st.sampled_from([None, int64()]))]
        attributes = {"keepdims": keepdims, "noop_with_empty_axes": data.draw(booleans)}
        check_node(data, backend, f"Reduce{kind}", inputs, opset, atol=1e-4, **attributes)


@given(st.data(), st.sampled_from(["ArgMax", "ArgMin"]), opsets(), shapes(), booleans, booleans)
def test_arg_reductions_with_ties(backend, data, op_type, opset, shape, keepdims, last):
    attributes = {"axis": data.draw(axes(len(shape), opset)), "select_last_index": last if opset >= 12 else None}
    check_node(data, backend, op_type, [np.rint(tensor(shape) / 3)], opset, keepdims=keepdims, **attributes)


@given(st.data(), opsets(11), shapes(min_size=0), st.sampled_from(["float32", "int64"]), booleans, booleans)
def test_cumsum(backend, data, opset, shape, dtype, exclusive, reverse):
    inputs = [tensor(shape, dtype), np.int32(data.draw(axes(len(shape), opset)))]
    check_node(data, backend, "CumSum", inputs, opset, exclusive=exclusive, reverse=reverse)


@given(st.data(), st.sampled_from(["Softmax", "LogSoftmax", "Hardmax"]), opsets(), shapes(2))
def test_softmax_and_kin(backend, data, op_type, opset, shape):
    x = tensor(shape, data.draw(st.sampled_from(["float32", "float16", "float64"])))
    check_node(data, backend, op_type, [x], opset, axis=data.draw(st.none() | axes(len(shape), opset)))


def test_a_scalar_may_be_reduced_along_an_axis(backend):
    assert_matches_ort(*one_node("ReduceSum", [tensor(()), int64(-1)]), backend)


def test_large_logits_do_not_overflow(backend):
    x = np.float32([[1e4, 1e4, -np.inf]])
    assert result(backend, "Softmax", x).tolist() == [[0.5, 0.5, 0]]
    assert_same(result(backend, "LogSoftmax", x), np.float32([[-math.log(2)] * 2 + [-np.inf]]), 1e-6)
    assert_same(result(backend, "ReduceLogSumExp", x), np.float32([[1e4 + math.log(2)]]), 1e-6)


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
def test_a_float16_softmax_is_rounded_once(op_type, backend):
    x = np.random.default_rng(0).normal(size=(40, 50)).astype(np.float16)
    wide = result(backend, op_type, x.astype(np.float32))
    assert np.array_equal(result(backend, op_type, x), wide.astype(np.float16))


def test_float16_softmax_takes_a_row_whose_sum_is_beyond_float16(backend):
    assert (result(backend, "Softmax", np.zeros(2**17, np.float16)) == 2.0**-17).all()


def test_a_long_sum_down_columns_does_not_drift():
    x = np.full((100_000, 2), 0.1, np.float32)
    assert_same(result("reference", "ReduceMean", x, int64(0)), x[:1], 1e-7)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("Sum", 0), ("Mean", 0), ("Prod", 1), ("Max", -np.inf), ("Min", np.inf), ("LogSumExp", -np.inf)],
)
def test_reducing_an_empty_set(kind, expected, backend):
    assert result(backend, f"Reduce{kind}", tensor((2, 0)), int64(1)).tolist() == [[expected]] * 2


@pytest.mark.parametrize("op_type", ["ReduceMax", "ReduceMin"])
def test_nan_wins_wherever_it_stands(op_type, backend):
    assert np.isnan(result(backend, op_type, np.where(np.eye(20), np.nan, tensor((20, 20))), int64(1))).all()


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("ReduceSum", [tensor(2), int64(1)], {}),
        ("ReduceSum", [tensor(2), int64(-2)], {}),
        ("ReduceSum", [tensor(2), np.float32([0])], {}),
        ("ArgMax", [tensor(0)], {}),
        ("ArgMin", [tensor(2)], {"axis": 1}),
        ("CumSum", [tensor(2), np.int64(1)], {}),
        ("CumSum", [tensor((2, 2)), int64(0, 1)], {}),
        ("Softmax", [tensor(2)], {"axis": 1}),
    ],
)
def test_what_cannot_be_computed_is_refused(op_type, inputs, attributes, backend):
    assert_refused(backend, op_type, inputs, **attributes)
