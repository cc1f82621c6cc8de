"""The operators of com.microsoft, against onnxruntime, which defines them."""

import numpy as np
import pytest
from onnx.helper import make_attribute

import aidge_onnx as ax
from tests.support.models import assert_same, one_node, run, run_ort

rng = np.random.default_rng(0)


def real(*shape):
    return rng.normal(size=shape).astype(np.float32)


def codes(*shape, dtype=np.uint8):
    """Of 7 bits, since some processors saturate sums of larger products."""
    return (rng.integers(0, 128, shape) - (64 if dtype == np.int8 else 0)).astype(dtype)


def scales(*shape):
    return rng.uniform(0.01, 0.03, shape).astype(np.float32)


def triple(*shape, dtype=np.uint8):
    return [codes(*shape, dtype=dtype), scales(), codes(dtype=dtype)]


def ids(below, *shape):
    return rng.integers(0, below, shape, np.int32)


def case(op_type, inputs, outputs=1, **attributes):
    model, feeds = one_node(op_type, inputs, 1, outputs=outputs, domain="com.microsoft")
    model.graph.node[0].attribute.extend(make_attribute(k, v) for k, v in attributes.items() if v is not None)
    return pytest.param(model, feeds, id=op_type)


MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
PROJECTION = [real(2, 5, 8), real(8, 24), real(24)]
QKV = [real(2, 3, 8), real(2, 5, 8), real(2, 5, 8)]
SIGNED = {"dtype": np.int8}


def lstm_inputs(directions, lengths=None, *columns):
    weights = [codes(directions, size, 16, **SIGNED) for size in (3, 4)]
    parameters = [p for _ in weights for p in (scales(directions, *columns), np.zeros((directions, *columns), np.int8))]
    return [real(5, 2, 3), *weights, real(directions, 32), lengths, real(directions, 2, 4), None, None, *parameters]


def embedding_tables():
    tables = [triple(*shape) for shape in ((9, 8), (6, 8), (2, 8), (8,), (8,))]
    data, factors, zeros = zip(*tables, strict=True)
    return [*data, MASK, *factors, *zeros]


CASES = [
    *(
        case("FusedConv", [real(2, 4, 5, 5), real(6, 2, 3, 3), real(6)], group=2, activation=name, activation_params=p)
        for name, p in {"Relu": None, "LeakyRelu": [0.1], "Clip": [0.0, 2.0], "HardSigmoid": [0.1, 0.4]}.items()
    ),
    case("FusedConv", [real(1, 2, 4, 4), real(3, 2, 3, 3), None, real(1, 3, 4, 4)], pads=[1] * 4, activation="Tanh"),
    case("FusedGemm", [real(3, 4), real(5, 4), real(5)], transB=1, beta=2.0, activation="Sigmoid"),
    case("FusedGemm", [real(4, 3), real(4, 5)], transA=1, activation="LeakyRelu", activation_alpha=0.3),
    case("FusedMatMul", [real(2, 4, 3), real(2, 5, 4)], transA=1, transB=1, alpha=0.5),
    case("FusedMatMul", [real(3, 2, 6, 4), real(5, 2, 6, 4)], transBatchA=1, transBatchB=1, transB=1),
    case("Gelu", [real(3, 4)]),
    case("BiasGelu", [real(3, 4), real(4)]),
    case("FastGelu", [real(3, 4), real(4)]),
    case("QuickGelu", [real(3, 4)], alpha=1.5),
    case("SkipLayerNormalization", [real(2, 3, 4), real(3, 4), real(4)]),
    case("SkipLayerNormalization", [real(2, 3, 4), real(2, 3, 4), real(4), real(4), real(4)], 4, epsilon=0.1),
    case("SkipSimplifiedLayerNormalization", [real(2, 3, 4), real(2, 3, 4), real(4), real(4)], 4),
    pytest.param(*one_node("SimplifiedLayerNormalization", [real(2, 3, 4), real(3, 4)], axis=1), id="Simplified"),
    case(
        "EmbedLayerNormalization",
        [ids(9, 2, 5), ids(2, 2, 5), real(9, 8), real(6, 8), real(2, 8), *real(2, 8), MASK],
        3,
    ),
    case(
        "EmbedLayerNormalization",
        [ids(9, 2, 5), None, real(9, 8), real(6, 8), None, *real(2, 8), None, ids(6, 1, 5)],
        2,
    ),
    case("QEmbedLayerNormalization", [ids(9, 2, 5), ids(2, 2, 5), *embedding_tables()], 2),
    *(
        case("Attention", [*PROJECTION, mask], num_heads=2)
        for mask in (None, MASK, np.int32([5, 2]), np.int32([5, 4, 1, 2]), ids(2, 2, 5, 5) | np.eye(5, dtype=np.int32))
    ),
    case("Attention", [*PROJECTION, None, real(2, 2, 2, 3, 4)], 2, num_heads=2, unidirectional=1, scale=0.3),
    case("Attention", [*PROJECTION, MASK, None, real(1, 2, 5, 5)], num_heads=2, qkv_hidden_sizes=[6, 6, 12]),
    case(
        "QAttention", [codes(2, 5, 8), codes(8, 24), real(24), scales(), scales(), MASK, codes(), codes()], num_heads=2
    ),
    case("MultiHeadAttention", [*QKV, real(24), MASK, real(2, 2, 3, 5)], num_heads=2),
    case("MultiHeadAttention", [QKV[0], real(2, 2, 5, 4), real(2, 2, 5, 4)], num_heads=2),
    case(
        "MultiHeadAttention",
        [*real(3, 2, 3, 8), None, None, None, *real(2, 2, 2, 4, 4)],
        3,
        num_heads=2,
        unidirectional=1,
    ),
    case("QLinearAdd", [*triple(3, 4), *triple(4), scales(), codes()]),
    case("QLinearMul", [*triple(3, 4, **SIGNED), *triple(3, 1, **SIGNED), scales(), codes(**SIGNED)]),
    case("QLinearSigmoid", [*triple(3, 4), scales(), codes()]),
    case("QLinearLeakyRelu", [*triple(3, 4), scales(), codes()], alpha=0.2),
    *(case("QLinearSoftmax", [*triple(2, 3, 4), np.float32(1 / 256), np.uint8(0)], opset=n, axis=1) for n in (11, 13)),
    case("QLinearSoftmax", [*triple(2, 3, 4), np.float32(1 / 256), np.uint8(0)], opset=11),
    *(case("QLinearGlobalAveragePool", [*triple(2, 3, 4, 5), scales(), codes()], channels_last=n) for n in (0, 1)),
    case(
        "QLinearAveragePool",
        [*triple(1, 5, 5, 2), scales(), codes()],
        kernel_shape=[3, 2],
        pads=[1] * 4,
        channels_last=1,
    ),
    case("QLinearConcat", [scales(), codes(), *triple(2, 3), *triple(2, 1)], axis=-1),
    case("QLinearWhere", [real(3, 4) > 0, *triple(3, 4), *triple(4), scales(), codes()]),
    case("QLinearConv", [*triple(1, 5, 5, 2), *triple(3, 2, 2, 2), np.float32(0.1), codes()], channels_last=1),
    case("NhwcMaxPool", [codes(1, 5, 5, 2)], kernel_shape=[2, 3], strides=[2, 1]),
    case("QuantizeLinear", [real(3, 4), scales(3), np.int16([1, 2, 3])], axis=0),
    case("DequantizeLinear", triple(3, 4)),
    case("QGemm", [*triple(4, 3), codes(5, 4), scales(5), codes(5), ids(99, 5)], transA=1, transB=1, alpha=0.5),
    case("QGemm", [*triple(3, 4), *triple(4, 5, **SIGNED), ids(99, 5), np.float32(0.1), codes()]),
    case("MatMulIntegerToFloat", [codes(2, 3, 4), codes(4, 5), scales(), scales(5), codes(), codes(5), real(5)]),
    case("DynamicQuantizeMatMul", [real(2, 3, 4), codes(4, 5, **SIGNED), scales(5), None, real(5)]),
    case("DynamicQuantizeLSTM", lstm_inputs(1, np.int32([4, 4])), 3, hidden_size=4),
    case("DynamicQuantizeLSTM", lstm_inputs(2, None, 16), 3, hidden_size=4, direction="bidirectional"),
    *(
        case("MatMulNBits", [real(2, 40), codes(5, 3, 8), scales(15), zeros], K=40, N=5, block_size=16)
        for zeros in (None, codes(10), real(15))
    ),
    case("CDist", [real(3, 4), real(5, 4)], metric="euclidean"),
]


@pytest.mark.parametrize(("model", "feeds"), CASES)
def test_it_matches_onnxruntime(model, feeds, backend):
    assert_same(run(model, feeds, backend), run_ort(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize(("model", "feeds"), CASES)
def test_it_is_typed_when_loaded_and_exports_unchanged(model, feeds):
    graph = ax.load_onnx(model)
    assert [(y.dtype, y.shape) for y in graph.outputs] == [(y.dtype, y.shape) for y in run_ort(model, feeds)]
    assert ax.export_onnx(graph).graph.node == model.graph.node


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        case("FusedConv", [real(1, 1, 3), real(1, 1, 1)], activation="Unheard"),
        case("FusedConv", [real(1, 1, 3), real(1, 1, 1)], activation="LeakyRelu"),
        case("FusedConv", [real(1, 2, 3), real(1, 1, 1)], activation="Relu"),
        case("BiasGelu", [real(3)]),
        case("BiasGelu", [real(3), real(4)]),
        case("Gelu", [real(3)], 2),
        case("Attention", PROJECTION, num_heads=2, do_rotary=1),
        case("Attention", PROJECTION, num_heads=3),
        case("QLinearAdd", triple(3)),
    ],
)
def test_what_it_cannot_take_names_the_node(model, feeds):
    with pytest.raises(ax.AidgeError, match="node 'node'"):
        run(model, feeds)
