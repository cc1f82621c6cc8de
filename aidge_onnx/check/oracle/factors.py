"""The operators whose sums onnxruntime makes with its 8-bit matrix product."""

from aidge_onnx import ops

FACTORS: dict[type, dict[int, int]] = {
    ops.MatMulInteger: {0: 2, 1: 3},
    ops.ConvInteger: {0: 2, 1: 3},
    ops.QLinearMatMul: {0: 2, 3: 5},
    ops.QLinearConv: {0: 2, 3: 5},
    ops.MicrosoftQLinearConv: {0: 2, 3: 5},
    ops.QGemm: {0: 2, 3: 5},
    ops.MatMulIntegerToFloat: {0: 4, 1: 5},
    ops.DynamicQuantizeMatMul: {1: 3},
    ops.QAttention: {0: 6, 1: 7},
    ops.DynamicQuantizeLSTM: {1: 9, 2: 11},
}
"""The position of each factor, with that of its zero point."""
