import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.models import assert_matches_ort, assert_same, one_node, run, run_ort

rng = np.random.default_rng(0)
GRANULARITIES = [((), {}), ((1,), {}), ((4,), {"axis": 0}), ((7,), {"axis": -1}), ((4, 3), {"block_size": 3})]


def codes(dtype, *shape):
    """Signed codes have 7 bits, since on some processors onnxruntime saturates sums of larger products."""
    return rng.integers(*((-64, 64) if np.issubdtype(dtype, np.signedinteger) else (0, 256)), shape).astype(dtype)


def scales(*shape):
    return rng.uniform(0.01, 0.03, shape).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize(("shape", "attributes"), GRANULARITIES)
def test_quantize_and_dequantize(shape, attributes, dtype, backend):
    parameters = [scales(*shape), codes(dtype, *shape)]
    x = rng.normal(0, 3, (4, 7)).astype(np.float32)
    assert_matches_ort(*one_node("QuantizeLinear", [x, *parameters], **attributes), backend, 0, 0)
    assert_matches_ort(*one_node("DequantizeLinear", [codes(dtype, 4, 7), *parameters], **attributes), backend, 0, 0)


def test_ties_go_to_even_before_the_zero_point_is_added(backend):
    x = np.float32([0.5, 1.5, 2.5, -0.5, np.inf, -np.inf, 1e30])
    expected = np.int8([1, 3, 3, 1, 127, -128, 127])
    assert_same(run(*one_node("QuantizeLinear", [x, np.float32(1), np.int8(1)]), backend), [expected])


def test_halves_are_divided_in_float32_before_opset_23(backend):
    inputs = [rng.uniform(0, 7, 500).astype(np.float16), np.float16(0.03)]
    old, feeds = one_node("QuantizeLinear", inputs, 21)
    expected = run_ort(old, feeds)
    assert_same(run(old, feeds, backend), expected)
    assert_same(run(ax.export_onnx(ax.load_onnx(old), opset=23), feeds, backend), expected)
    in_halves = np.rint(inputs[0] / inputs[1]).astype(np.uint8)
    assert_same(run(*one_node("QuantizeLinear", inputs, 23), backend), [in_halves])
    assert (in_halves != expected[0]).any()


def test_only_one_scale_can_be_written_at_opset_10():
    def at_10(scale):
        model, _ = one_node("QuantizeLinear", [np.ones((2, 2), np.float32), scale], axis=0)
        return ax.export_onnx(ax.load_onnx(model), opset=10)

    assert not at_10(scales()).graph.node[0].attribute
    with pytest.raises(ax.AidgeError, match="node 'node'"):
        at_10(scales(2))


@pytest.mark.parametrize("x", [rng.normal(size=50), np.arange(1, 9), np.zeros(3), -np.arange(5)])
def test_dynamic_quantize(x, backend):
    assert_matches_ort(*one_node("DynamicQuantizeLinear", [x.astype(np.float32)], outputs=3), backend, 0, 0)


@pytest.mark.parametrize(("a", "b"), [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])
@pytest.mark.parametrize("columns", [(), (6,)])
def test_products_and_convolutions(a, b, columns, backend):
    def operands(x_shape, w_shape):
        x, w = [codes(a, *x_shape), scales(), codes(a)], [codes(b, *w_shape), scales(*columns), np.full(columns, 3, b)]
        return [*x, *w, np.float32(0.2), codes(a)]

    x = operands((2, 3, 9), (9, 6))
    assert_matches_ort(*one_node("QLinearMatMul", x), backend)
    assert_matches_ort(*one_node("MatMulInteger", [x[0], x[3], x[2], x[5]]), backend)
    x, window = operands((2, 4, 6, 5), (6, 2, 3, 2)), {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    assert_matches_ort(*one_node("QLinearConv", [*x, codes(np.int32, 6)], **window), backend)
    assert_matches_ort(*one_node("ConvInteger", [x[0], x[3], x[2], b(3)], **window), backend)


def test_sums_of_products_are_exact_and_zero_points_may_be_by_row(backend):
    a, b = np.full((2, 3001), 255, np.uint8), np.full((3001, 1), 127, np.int8)
    expected = np.int32([[3001 * 255 * 127], [3001 * 253 * 127]])
    assert_same(run(*one_node("MatMulInteger", [a, b, np.uint8([0, 2])]), backend), [expected])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("QuantizeLinear", [scales(2, 3), scales(2)], {}),
        ("QuantizeLinear", [scales(2, 3), scales(3)], {"axis": 2}),
        ("DequantizeLinear", [codes(np.int8, 2, 6), scales(2, 2)], {"block_size": 2}),
        ("MatMulInteger", [codes(np.int8, 2, 3), codes(np.int8, 3, 4), codes(np.int8, 3)], {}),
        ("ConvInteger", [codes(np.uint8, 1, 2, 3), codes(np.uint8, 1, 3, 1)], {}),
    ],
)
def test_what_does_not_fit_names_the_node(op_type, inputs, attributes, backend):
    with pytest.raises(ax.AidgeError, match="node 'node'"):
        run(*one_node(op_type, inputs, **attributes), backend)
