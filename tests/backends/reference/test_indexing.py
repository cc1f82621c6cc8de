import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.drawn import COMMON_DTYPES, assert_refused, axes, check_node, int64, opsets, result, shapes, tensor

dtypes = st.sampled_from([*COMMON_DTYPES, "bool", "string"])
index_dtypes = st.sampled_from(["int32", "int64"])


def indices(size, shape, opset=21):
    return np.asarray(np.random.default_rng(1).integers(-np.asarray(size) * (opset >= 11), size, shape))


def drawn_reduction(data, opset):
    """With the first opset that has it."""
    known = ["none", "add", "mul", "max", "min"]
    reduction = data.draw(st.sampled_from(known[: 3 if opset < 18 else 5])) if opset >= 16 else None
    return {"reduction": reduction, "since": 18 if reduction in ("max", "min") else 7}


@given(st.data(), opsets(), shapes(), shapes(0, 2, min_size=0), st.sampled_from(COMMON_DTYPES), index_dtypes)
def test_gather(backend, data, opset, shape, picked, dtype, index_dtype):
    axis = data.draw(axes(len(shape), 11))
    inputs = [tensor(shape, dtype), indices(shape[axis], picked, opset).astype(index_dtype)]
    check_node(data, backend, "Gather", inputs, opset, axis=axis)


def test_gather_takes_whole_slices_of_strings(backend):
    """onnxruntime copies only the first string of each."""
    assert result(backend, "Gather", np.array([["a", "b"]], object), np.int64(0)).tolist() == ["a", "b"]


@given(st.data(), st.booleans(), opsets(9), shapes(), st.sampled_from(["float32", "int64"]), index_dtypes)
def test_gather_and_scatter_elements(backend, data, gathers, opset, shape, dtype, index_dtype):
    axis = data.draw(axes(len(shape), 11))
    picked = [data.draw(st.integers(1, 6 if a == axis % len(shape) else size)) for a, size in enumerate(shape)]
    inputs = [tensor(shape, dtype), indices(shape[axis], picked, opset).astype(index_dtype)]
    if gathers:
        check_node(data, backend, "GatherElements", inputs, max(opset, 11), axis=axis)
    else:
        op_type, inputs = "Scatter" if opset < 11 else "ScatterElements", [*inputs, tensor(picked, dtype, 2)]
        check_node(data, backend, op_type, inputs, opset, axis=axis, **drawn_reduction(data, opset))


@given(st.data(), opsets(11), shapes(), shapes(0, 2), dtypes)
def test_gather_nd(backend, data, opset, shape, picked, dtype):
    batch = data.draw(st.integers(0, len(shape) - 1)) if opset >= 12 else 0
    depth = data.draw(st.integers(1, len(shape) - batch))
    coordinates = indices(shape[batch : batch + depth], (*shape[:batch], *picked, depth))
    check_node(data, backend, "GatherND", [tensor(shape, dtype), coordinates], opset, batch_dims=batch or None)


@given(st.data(), opsets(11), shapes(), shapes(0, 2), st.sampled_from(["float32", "int64"]))
def test_scatter_nd(backend, data, opset, shape, picked, dtype):
    depth = data.draw(st.integers(1, len(shape)))
    inputs = [tensor(shape, dtype), indices(shape[:depth], (*picked, depth)), tensor(picked + shape[depth:], dtype, 2)]
    check_node(data, backend, "ScatterND", inputs, opset, atol=1e-5, **drawn_reduction(data, opset))


def test_a_scattered_mean_of_integers_rounds_down_and_does_not_overflow(backend):
    top = 2**63 - 1
    inputs = int64(top, -1, 5), int64(0, 0, 1), int64(top, top - 1, -2)
    assert result(backend, "ScatterElements", *inputs, opset=29, reduction="mean").tolist() == [top - 1, -2, 5]


@given(st.data(), opsets(), shapes(), st.integers(0, 1))
def test_top_k_with_ties(backend, data, opset, shape, largest):
    axis = data.draw(axes(len(shape), 11))
    x, k = np.rint(tensor(shape) / 2), data.draw(st.integers(1, shape[axis]))
    inputs, attributes = ([x], {"k": k}) if opset < 10 else ([x, int64(k)], {"largest": largest} if opset > 10 else {})
    check_node(data, backend, "TopK", inputs, opset, outputs=2, axis=axis, **attributes)


@given(st.data(), opsets(11), shapes(1, 3), st.sampled_from(["float32", "int64", "string"]), st.integers(0, 1))
def test_unique(backend, data, opset, shape, dtype, ordered):
    x = np.array([3, -1], object if dtype == "string" else dtype)[tensor(shape, "bool").astype(int)]
    x = x.astype(str).astype(object) if dtype == "string" else x
    axis = data.draw(st.none() | axes(len(shape), opset))
    check_node(data, backend, "Unique", [x], opset, static=False, outputs=4, axis=axis, sorted=ordered)


@given(st.data(), opsets(9), shapes(), st.booleans())
def test_compress_and_non_zero(backend, data, opset, shape, compresses):
    if compresses:
        axis = data.draw(st.none() | axes(len(shape), opset))
        condition = tensor(data.draw(st.integers(1, shape[axis or 0])), "bool")
        check_node(data, backend, "Compress", [tensor(shape), condition], opset, static=False, axis=axis)
    else:
        check_node(data, backend, "NonZero", [np.rint(tensor(shape) / 3)], opset, static=False)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Gather", [tensor(3), int64(3)], {}),
        ("Gather", [tensor(3), int64(-4)], {}),
        ("Gather", [tensor((3, 0)), int64(3)], {}),
        ("Gather", [tensor(3), int64(0)], {"axis": 1}),
        ("GatherElements", [tensor(3), int64(3)], {}),
        ("GatherElements", [tensor((2, 1)), np.zeros((2, 2), np.int64)], {}),
        ("GatherND", [tensor((2, 2)), int64(0, 2)], {}),
        ("GatherND", [tensor(2), int64(0, 0)], {}),
        ("GatherND", [tensor((2, 2)), np.zeros((1, 1), np.int64)], {"batch_dims": 1}),
        ("ScatterElements", [tensor(3), int64(3), tensor(1)], {}),
        ("ScatterElements", [tensor(3), int64(0, 1), tensor(1)], {}),
        ("ScatterND", [tensor((2, 2)), int64(-3), tensor(2)], {}),
        ("ScatterND", [tensor((2, 2)), int64(0), tensor(1)], {}),
        ("ScatterND", [tensor((2, 2)), int64(0), tensor(2)], {"reduction": "sub"}),
        ("TensorScatter", [tensor((1, 3, 1)), tensor((1, 2, 1)), int64(2)], {"opset": 24}),
        ("TensorScatter", [tensor((1, 3, 1)), tensor((1, 1, 1)), int64(-1)], {"opset": 24}),
        ("TopK", [tensor(3), int64(4)], {"outputs": 2}),
        ("TopK", [tensor(3), int64(-1)], {"outputs": 2}),
        ("Compress", [tensor(1), np.array([True, True])], {}),
    ],
)
def test_what_cannot_be_computed_is_refused(op_type, inputs, attributes, backend):
    assert_refused(backend, op_type, inputs, **attributes)
