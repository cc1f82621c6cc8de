import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aidge_onnx.errors import LimitError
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
from tests.support.models import assert_matches_ort, assert_same, one_node, parse, run, run_ort

dtypes = st.sampled_from([*COMMON_DTYPES, "uint8", "bool", "string"])


@settings(max_examples=60)
@given(st.data(), opsets(), shapes(), st.sampled_from(["constant", "reflect", "edge", "wrap"]))
def test_pad(backend, data, opset, shape, mode):
    opset = max(opset, 19) if mode == "wrap" else opset
    x = tensor(shape, data.draw(st.sampled_from(["float32", "float64", "int32", "uint8"][: 2 if opset < 11 else 4])))
    chosen = data.draw(st.none() | axis_lists(x.ndim, opset)) if opset >= 18 else None
    before, after = [], []
    for size in (shape[axis] for axis in chosen or range(x.ndim)):
        first = data.draw(st.integers(0, size - 1))
        last = data.draw(st.integers(0, size - 1 - first))
        growth = st.integers(0, size - 1 - first - last if mode in ("reflect", "wrap") else 3)
        before.append(-first or data.draw(growth))
        after.append(-last or data.draw(growth))
    value = data.draw(st.none() | st.just(3.0))
    if opset < 11:
        check_node(data, backend, "Pad", [x], opset, mode=mode, pads=before + after, value=value)
    else:
        inputs = [x, int64(*before, *after), value and x.dtype.type(value), *([int64(*chosen)] if chosen else [])]
        check_node(data, backend, "Pad", inputs, opset, since=19 if mode == "wrap" else 7, mode=mode)


def test_pad_beyond_the_input(backend):
    x = int64(1, 2, 3)
    assert result(backend, "Pad", x, int64(4, 0), mode="wrap").tolist() == [3, 1, 2, 3, 1, 2, 3]
    assert result(backend, "Pad", x, int64(0, 4), mode="reflect").tolist() == [1, 2, 3, 2, 1, 2, 3]
    assert result(backend, "Pad", x, int64(-4, 3), np.int64(9)).tolist() == [9, 9]
    assert result(backend, "Pad", np.array(["a"], object), int64(1, 0)).tolist() == ["", "a"]


@given(st.data(), opsets(), shapes(), dtypes, st.lists(st.integers(0, 3), min_size=1, max_size=4), st.booleans())
def test_split(backend, data, opset, shape, dtype, lengths, listed):
    axis, count = data.draw(axes(len(shape), opset)), len(lengths)
    size = sum(lengths) if listed else count * 3 - (lengths[0] % 3 if opset >= 18 else 0)
    x = tensor([size if position == axis % len(shape) else dim for position, dim in enumerate(shape)], dtype)
    inputs = [x, int64(*lengths)] if listed and opset >= 13 else [x]
    split, parts = lengths if listed and opset < 13 else None, count if not listed and opset >= 18 else None
    check_node(data, backend, "Split", inputs, opset, outputs=count, axis=axis, split=split, num_outputs=parts)


@given(st.data(), opsets(), shapes(), dtypes, st.lists(st.integers(0, 3), min_size=1, max_size=4))
def test_concat(backend, data, opset, shape, dtype, lengths):
    axis = data.draw(axes(len(shape), opset))
    dims = ([n if position == axis % len(shape) else dim for position, dim in enumerate(shape)] for n in lengths)
    check_node(data, backend, "Concat", [tensor(d, dtype, i) for i, d in enumerate(dims)], opset, axis=axis)


@given(st.data(), st.sampled_from(["Squeeze", "Unsqueeze"]), opsets(), shapes(), dtypes)
def test_squeeze_and_unsqueeze(backend, data, op_type, opset, shape, dtype):
    chosen = data.draw(axis_lists(len(shape), opset))
    x = tensor(np.where(np.isin(range(len(shape)), np.mod(chosen, len(shape))), 1, shape), dtype)
    x = x.squeeze(tuple(chosen)) if op_type == "Unsqueeze" else x
    chosen = data.draw(st.sampled_from([chosen, None])) if op_type == "Squeeze" else chosen
    inputs = [x, int64(*chosen)] if chosen and opset >= 13 else [x]
    check_node(data, backend, op_type, inputs, opset, axes=chosen if opset < 13 else None)


@settings(max_examples=60)
@given(st.data(), opsets(9), shapes(2), dtypes)
def test_rearrangements(backend, data, opset, shape, dtype):
    rank, small = len(shape), st.integers(-6, 6)
    op_type, since, operands, attributes = data.draw(
        st.sampled_from(
            [
                ("Transpose", 1, [], {"perm": st.none() | st.permutations(range(rank))}),
                ("Flatten", 1, [], {"axis": axes(rank, opset) | st.just(rank)}),
                ("Reshape", 5, [st.sampled_from([[-1], [0, -1], [-1, 0, 1], shape[::-1]])], {}),
                ("Expand", 8, [st.sampled_from([[], [2] + [1] * rank, [3 if n == 1 else 1 for n in shape]])], {}),
                ("Tile", 6, [st.lists(st.integers(0, 2), min_size=rank, max_size=rank)], {}),
                ("Shape", 15, [], {"start": st.none() | small, "end": st.none() | small}),
                ("Size", 1, [], {}),
                ("Trilu", 14, [small], {"upper": st.integers(0, 1)}),
            ]
        )
    )
    inputs = [tensor(shape, dtype), *(np.array(data.draw(operand), np.int64) for operand in operands)]
    drawn = {name: data.draw(strategy) for name, strategy in attributes.items()}
    check_node(data, backend, op_type, inputs, max(opset, since), **drawn)


@given(st.data(), opsets(18), shapes())
def test_center_crop_pad(backend, data, opset, shape):
    chosen = data.draw(axis_lists(len(shape), opset))
    sizes = int64(*(data.draw(st.integers(1, 8)) for _ in chosen))
    check_node(data, backend, "CenterCropPad", [tensor(shape), sizes], opset, axes=chosen)


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_space_to_depth_undoes_depth_to_space(mode, backend):
    x = tensor((2, 18, 2, 4))
    model, feeds = one_node("DepthToSpace", [x], blocksize=3, mode=mode)
    assert_matches_ort(model, feeds, backend, 0, 0)
    assert_same(result(backend, "SpaceToDepth", *run_ort(model, feeds), opset=28, blocksize=3, mode=mode), x)


@pytest.mark.parametrize("time_axis", [0, 1])
def test_reverse_sequence(time_axis, backend):
    inputs = [tensor((3, 3, 2)), int64(3, 1, 2)]
    assert_matches_ort(*one_node("ReverseSequence", inputs, time_axis=time_axis, batch_axis=1 - time_axis), backend)


def test_a_zero_in_a_shape_is_copied_unless_it_is_allowed(backend):
    assert result(backend, "Reshape", tensor((2, 3, 0)), int64(0, 5, 0)).shape == (2, 5, 0)
    assert result(backend, "Reshape", tensor((2, 3, 0)), int64(0, 5, 0), allowzero=1).shape == (0, 5, 0)


def test_tile_along_one_axis_at_opset_1(backend):
    x = tensor((2, 3))
    assert_same(result(backend, "Tile", x, np.float32(2), np.float32(1), opset=1), np.hstack([x, x]))


def test_an_expanded_tensor_is_neither_overwritten_nor_returned_as_a_view(backend):
    text = "g (float[3] x) => (float[] y, float[] z) { n = Neg(x) e = Expand(n, s) y = Add(e, w) z = Expand(x, s) }"
    x, w = tensor(3), tensor((2, 3), seed=1)
    y, z = run(parse(text, s=int64(2, 3), w=w), {"x": x}, backend)
    assert_same(y, w - x)
    z[0] = 0
    assert_same(z[1], tensor(3))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Reshape", [tensor(6), int64(4)], {}),
        ("Reshape", [tensor(6), int64(-2, 3)], {}),
        ("Reshape", [tensor(6), int64(-1, -1)], {}),
        ("Reshape", [tensor(6), int64(6, 0)], {}),
        ("Squeeze", [tensor((2, 1)), int64(0)], {}),
        ("Unsqueeze", [tensor(2), int64(0, -3)], {}),
        ("Transpose", [tensor((2, 2))], {"perm": [0, 0]}),
        ("Transpose", [tensor((2, 2))], {"perm": [0]}),
        ("Flatten", [tensor(2)], {"axis": 2}),
        ("Expand", [tensor(2), int64(3)], {}),
        ("Expand", [tensor(1), int64(-1)], {}),
        ("Concat", [tensor((2, 2)), tensor((3, 3))], {"axis": 0}),
        ("Split", [tensor(5)], {"opset": 13, "outputs": 2}),
        ("Split", [tensor(5)], {"outputs": 4, "num_outputs": 4}),
        ("Split", [tensor(6)], {"outputs": 2, "num_outputs": 3}),
        ("Split", [tensor(5), int64(2, 2)], {"outputs": 2}),
        ("Split", [tensor(5), int64(6, -1)], {"outputs": 2}),
        ("Tile", [tensor((2, 2)), int64(2)], {}),
        ("Pad", [tensor(2), int64(1)], {}),
        ("Pad", [tensor(2), int64(-2, -1)], {}),
        ("Pad", [tensor(0), int64(1, 1)], {"mode": "edge"}),
        ("Pad", [tensor(2), int64(1, 1)], {"mode": "symmetric"}),
        ("DepthToSpace", [tensor((1, 5, 1, 1))], {"blocksize": 2}),
        ("SpaceToDepth", [tensor((1, 1, 3, 2))], {"blocksize": 2}),
        ("ReverseSequence", [tensor((2, 1)), int64(3)], {}),
        ("Trilu", [tensor(3)], {}),
        ("BitCast", [tensor(2)], {"opset": 26, "to": 7}),
    ],
)
def test_what_cannot_be_computed_is_refused(op_type, inputs, attributes, backend):
    assert_refused(backend, op_type, inputs, **attributes)


@pytest.mark.parametrize("op_type", ["Expand", "Tile", "Pad", "CenterCropPad"])
def test_a_size_that_data_asks_for_is_limited(op_type, backend):
    with pytest.raises(LimitError, match="node 'node'"):
        result(backend, op_type, tensor(1), int64(2**40, 0) if op_type == "Pad" else int64(2**40))


def test_pad_along_constant_axes_of_int32(backend):
    model, feeds = one_node("Pad", [np.float32([[1, 2]]), np.int64([-1, 1]), None, np.int32([1])], constants=[1, 3])
    assert_same(run(model, feeds, backend), [np.float32([[2, 0]])])
