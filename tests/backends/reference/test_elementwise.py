import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.drawn import (
    COMMON_DTYPES,
    assert_refused,
    check_node,
    int64,
    opsets,
    result,
    shapes,
    tensor,
)
from tests.support.models import assert_matches_ort, assert_same, one_node

EDGES = [-np.inf, -1e30, -100, -2.5, -1, -0.5, -1e-3, -0.0, 0, 1e-3, 0.5, 1, 1.5, 2.5, 100, 1e30, np.inf, np.nan]
UNARY = (
    "Abs Neg Sign Ceil Floor Round Reciprocal Sqrt Exp Log Erf Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh "
    "Sin Cos Tan Sigmoid HardSigmoid HardSwish Softplus Softsign Mish Elu Selu Celu Gelu ThresholdedRelu Shrink "
    "Clip IsNaN IsInf"
)
BINARY = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Pow", "Less", "Greater", "Equal"], (7, COMMON_DTYPES)),
    **dict.fromkeys(["LessOrEqual", "GreaterOrEqual"], (12, COMMON_DTYPES)),
    **dict.fromkeys(["And", "Or", "Xor"], (7, ["bool"])),
    **dict.fromkeys(["BitwiseAnd", "BitwiseOr", "BitwiseXor"], (18, ["int8", "uint16", "int64"])),
}


def broadcastable(data, count):
    full = data.draw(shapes(0, min_size=0))
    kept = (full[data.draw(st.integers(0, len(full))) :] for _ in range(count))
    return [tuple(data.draw(st.sampled_from([size, 1])) for size in shape) for shape in kept]


@pytest.mark.parametrize("op_type", UNARY.split())
def test_unary_matches_onnxruntime_up_to_the_edges(op_type, backend):
    x = np.concatenate([tensor(46), np.float32(EDGES)])
    assert_matches_ort(*one_node(op_type, [x]), backend, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Elu", {"alpha": -0.3}),
        ("Selu", {"alpha": 0.5, "gamma": 3.0}),
        ("Celu", {"alpha": 2.5}),
        ("HardSigmoid", {"alpha": -0.7, "beta": 0.1}),
        ("ThresholdedRelu", {"alpha": -1.0}),
        ("Shrink", {"bias": 1.5, "lambd": 2.0}),
        ("Gelu", {"approximate": "tanh"}),
        ("Swish", {"alpha": 1.7}),
    ],
)
def test_activation_attributes(op_type, attributes, backend):
    assert_matches_ort(*one_node(op_type, [tensor(64)], 24, **attributes), backend, rtol=1e-5, atol=1e-6)


@given(st.data(), st.sampled_from(list(BINARY)))
def test_binary_broadcasting(backend, data, op_type):
    since, dtypes = BINARY[op_type]
    dtype = data.draw(st.sampled_from(dtypes))
    opset = data.draw(opsets(since if dtype == "float32" and op_type != "Equal" else max(since, 12)))
    a, b = (tensor(shape, dtype, seed) for seed, shape in enumerate(broadcastable(data, 2)))
    if op_type in ("Div", "Pow"):
        a, b = (np.where(x == 0, x.dtype.type(3), x) for x in (a, b))
    check_node(data, backend, op_type, [a, b], opset)


@given(st.data(), st.sampled_from(["Sum", "Mean", "Max", "Min", "Where"]), opsets(9))
def test_variadic_broadcasting(backend, data, op_type, opset):
    count = 3 if op_type == "Where" else data.draw(st.integers(1, 4))
    inputs = [tensor(shape, seed=seed) for seed, shape in enumerate(broadcastable(data, count))]
    if op_type == "Where":
        inputs[0] = np.asarray(inputs[0] > 0)
    check_node(data, backend, op_type, inputs, opset, since=8 if len({x.shape for x in inputs}) > 1 else 7)


@given(st.data(), opsets(), st.sampled_from([(), (1,), (4,), (3, 1), (1, 3, 4), (2, 3, 4)]))
def test_prelu(backend, data, opset, shape):
    check_node(data, backend, "PRelu", [tensor((2, 3, 4)), tensor(shape, seed=1)], opset)


@given(st.data(), opsets(), *[st.none() | st.sampled_from([-2.0, 0.0, 1.5])] * 2)
def test_clip(backend, data, opset, low, high):
    x = np.float32(EDGES)
    if opset >= 11:
        bounds = [None if bound is None else np.float32(bound) for bound in (low, high)]
        are_crossed = low is not None and high is not None and low > high
        check_node(data, backend, "Clip", [x, *bounds], opset, since=11 if are_crossed else 7)
    elif low is None or high is None or low <= high:
        check_node(data, backend, "Clip", [x], opset, min=low, max=high)


@pytest.mark.parametrize(("op_type", "function"), [("Sub", np.subtract), ("Div", np.divide), ("Less", np.less)])
@pytest.mark.parametrize(("shape", "axis", "lined_up"), [((3,), 1, (3, 1)), ((3, 3), 0, (3, 3, 1)), ((3,), None, (3,))])
def test_broadcasting_before_opset_7(op_type, function, shape, axis, lined_up, backend):
    a, b = tensor((3, 3, 3)), tensor(shape, seed=1)
    actual = result(backend, op_type, a, b, opset=6, broadcast=1, axis=axis)
    assert_same(actual, function(a, b.reshape(lined_up)))


def test_prelu_has_a_slope_for_each_channel_before_opset_7(backend):
    actual = result(backend, "PRelu", -np.ones((1, 2, 2), np.float32), np.float32([2, 3]), opset=6)
    assert actual.tolist() == [[[-2, -2], [-3, -3]]]
    assert result(backend, "PRelu", np.float32([-1, -1]), np.float32([2, 3]), opset=6).tolist() == [-2, -3]


def test_erf_takes_integers_at_opset_9(backend):
    assert result(backend, "Erf", int64(-9, 0, 1, 9), opset=9).tolist() == [-1, 0, 0, 1]


def test_integer_arithmetic_is_exact(backend):
    big = 2**62 + 1
    a, b = int64(7, -7, 7, -7, -big), int64(2, 2, -2, -2, 2)
    assert result(backend, "Div", a, b).tolist() == [3, -3, -3, 3, -(2**61)]
    assert result(backend, "Mod", a, b).tolist() == [1, 1, -1, -1, 1]
    assert result(backend, "Mod", a, b, fmod=1).tolist() == [1, -1, 1, -1, -1]
    assert result(backend, "Pow", int64(3, -3, 2, -1, -1), int64(39, 3, -1, -3, -2)).tolist() == [3**39, -27, 0, -1, 1]


def test_round_sends_halves_to_even(backend):
    assert result(backend, "Round", np.float32([0.5, 1.5, 2.5, -2.5])).tolist() == [0, 2, 2, -2]


@pytest.mark.parametrize("op_type", ["Max", "Min"])
def test_nan_wins_on_either_side(op_type, backend):
    assert np.isnan(result(backend, op_type, np.float32([np.nan, 1]), np.float32([1, np.nan]))).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_is_good_to_the_last_digits(dtype):
    x = np.concatenate([np.linspace(-7, 7, 5001), np.geomspace(1e-30, 1, 500)]).astype(dtype)
    expected = np.array([math.erf(number) for number in x.tolist()], dtype)
    assert_same(result("reference", "Erf", x), expected, rtol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("op_type", "inputs", "opset", "attributes"),
    [
        ("Add", [tensor(2), tensor(3)], 21, {}),
        ("Add", [tensor(2), tensor(2, "float64")], 21, {}),
        ("Add", [tensor((2, 3)), tensor(3)], 6, {"broadcast": 1, "axis": 0}),
        ("Add", [tensor((2, 3)), tensor((3, 3))], 6, {"broadcast": 1, "axis": 1}),
        ("Div", [int64(1, 2), int64(1, 0)], 21, {}),
        ("Mod", [int64(1, 2), int64(1, 0)], 21, {}),
        ("Pow", [int64(0), int64(-1)], 21, {}),
        ("Clip", [tensor(2), tensor(2)], 21, {}),
        ("PRelu", [tensor(3), tensor((2, 3))], 21, {}),
        ("Celu", [tensor(2)], 21, {"alpha": 0.0}),
        ("Gelu", [tensor(2)], 21, {"approximate": "fast"}),
        ("SwiGLU", [tensor(2), tensor(1)], 28, {}),
        ("BitShift", [tensor(2, "uint8")] * 2, 21, {"direction": "UP"}),
        ("Sqrt", [int64(4)], 21, {}),
    ],
)
def test_what_cannot_be_computed_is_refused(op_type, inputs, opset, attributes, backend):
    assert_refused(backend, op_type, inputs, opset, **attributes)
