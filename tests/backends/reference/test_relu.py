import ml_dtypes
import numpy as np
import pytest

from tests.support.drawn import result, tensor
from tests.support.models import assert_matches_ort, assert_same, one_node, parse, run

EDGES = [-np.inf, -1, -0.0, 0, 1, np.inf, np.nan]


def floats(dtype):
    return np.concatenate([tensor(60), EDGES]).astype(dtype)


@pytest.mark.parametrize("opset", [7, 13, 14, 16, 25])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("op_type", ["Relu", "LeakyRelu"])
def test_floats_match_onnxruntime_exactly(op_type, dtype, opset, backend):
    assert_matches_ort(*one_node(op_type, [floats(dtype)], opset), backend, 0, 0)


@pytest.mark.parametrize("alpha", [0.0, 0.1, -0.5, 3.0])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_any_slope_matches_onnxruntime_exactly(alpha, dtype, backend):
    assert_matches_ort(*one_node("LeakyRelu", [floats(dtype)], alpha=alpha), backend, 0, 0)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_integers_stay_exact(dtype, backend):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, -1, 0, limits.max - 1, limits.max], dtype)
    assert_same(result(backend, "Relu", x), np.array([0, 0, 0, limits.max - 1, limits.max], dtype))


def test_float64_keeps_its_range(backend):
    x = np.array([-1e300, 1e300])
    assert result(backend, "Relu", x).tolist() == [0, 1e300]
    assert result(backend, "LeakyRelu", x, alpha=0.5).tolist() == [-5e299, 1e300]


def test_bfloat16_is_rounded_once(backend):
    x = floats(ml_dtypes.bfloat16)
    wide = x.astype(np.float32)
    expected = np.where(wide < 0, wide * np.float32(0.3), wide).astype(x.dtype)
    assert_same(result(backend, "LeakyRelu", x, alpha=0.3), expected)


def test_opset_1_and_the_default_slope(backend):
    x = np.float32([-100, 2])
    assert result(backend, "Relu", x, opset=1, consumed_inputs=[0]).tolist() == [0, 2]
    assert result(backend, "LeakyRelu", x, opset=1, consumed_inputs=[0]).tolist() == [-1, 2]


def test_a_value_with_other_readers_is_not_overwritten(backend):
    model = parse(
        "g (float[4] x) => (float[] a, float[] b, float[] c)"
        "{ n = Neg(x) part = Slice(n, start, end) a = Relu(n) b = LeakyRelu(n) c = Neg(part) }",
        start=[1],
        end=[3],
    )
    x = np.float32([1, 2, -3, 4])
    assert_matches_ort(model, {"x": x}, backend, 0, 0)
    run(model, {"x": x}, backend)
    assert x.tolist() == [1, 2, -3, 4]
