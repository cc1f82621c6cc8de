"""Which integer tensors of a file are codes of real numbers, and at what scale."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.verdict.difference import is_float
from aidge_onnx.check.verdict.side_by_side.counterpart import Precision
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT8, UINT8, Array
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data

SUFFIX = "_quantized"
"""What quantizers add to the name of a tensor for that of its codes."""
QUANTIZING = ops.QuantizeLinear | ops.MicrosoftQuantizeLinear
DEQUANTIZING = ops.DequantizeLinear | ops.MicrosoftDequantizeLinear
INTEGER_PRODUCTS = ops.MatMulInteger | ops.ConvInteger
_CONVOLUTIONS = ops.QLinearConv | ops.MicrosoftQLinearConv
_PRODUCTS = _CONVOLUTIONS | ops.QLinearMatMul | ops.QGemm
_QLINEAR = (
    *(_PRODUCTS, ops.QLinearAdd, ops.QLinearAveragePool, ops.QLinearConcat, ops.QLinearGlobalAveragePool),
    *(ops.QLinearLeakyRelu, ops.QLinearMul, ops.QLinearReduceMean, ops.QLinearSigmoid, ops.QLinearSoftmax),
    ops.QLinearWhere,
)
_BIAS: dict[type, int] = {ops.QLinearConv: 8, ops.MicrosoftQLinearConv: 8, ops.QGemm: 6}
_SCALE_OF_RESULT: dict[type, int] = {ops.QLinearConcat: 0, ops.QGemm: 7}
"""Positions among the inputs. For the other operators, that scale follows the operands."""
_HALF_STEP = 0.501
"""The division by the scale rounds too."""


@dataclass(frozen=True)
class Grid:
    """real = (code - zero point) * scale, with these given by their names."""

    scales: tuple[str, ...]
    """They are multiplied."""
    zero: str = ""
    axis: int = -1
    block: int = 0
    steps: float = _HALF_STEP
    """How far a code may be from the real number."""

    def read(self, codes: Array, trace: Trace) -> tuple[Array, Precision]:
        """The real numbers."""
        scale, zero = self.settings(codes, trace)
        real = np.asarray((codes.astype(FLOAT64) - zero) * scale, FLOAT32)
        if is_float(codes):
            info = ml_dtypes.finfo(codes.dtype)
            step = np.maximum(float(info.eps) * np.abs(real), float(info.smallest_subnormal) * np.abs(scale))
            ends = float(info.min), float(info.max)
        else:
            step, ends = np.abs(scale), (ml_dtypes.iinfo(codes.dtype).min, ml_dtypes.iinfo(codes.dtype).max)
        low, high = ((end - zero) * np.abs(scale) for end in ends)
        rounding = self.steps * step + 2 * float(np.finfo(FLOAT32).eps) * np.abs(real)
        return real, Precision(codes.dtype.name, rounding, low, high, quantized=True)

    def settings(self, codes: Array, trace: Trace) -> tuple[Array, Array]:
        """The scale and the zero point, shaped to go with the codes."""
        scale = np.ones((), FLOAT64)
        for name in self.scales:
            scale = scale * self._spread(trace[name], codes)
        zero = self._spread(trace[self.zero], codes) if self.zero else np.zeros(())
        return scale, zero

    def _spread(self, setting: Array, codes: Array) -> Array:
        setting = setting.astype(FLOAT64)
        if setting.size == 1:
            return setting.reshape(())
        if self.block:
            return setting.take(np.arange(codes.shape[self.axis]) // self.block, self.axis)
        return setting.reshape(-1, *[1] * (codes.ndim - 1 - self.axis % codes.ndim)) if setting.ndim == 1 else setting


def grids(model: Original) -> dict[str, Grid]:
    """By the name of the codes. The node that writes them has the first word, so a reader that errs is at fault."""
    graph = model.graph
    found = {name: grid for node in graph.nodes for name, grid in _read_by(model, node)}
    for node in graph.nodes:
        proto = model.protos[node]
        if written := _written_by(model, node):
            found[proto.output[0]] = written
        elif node.op.accuracy.kind == "exact" and proto.input and proto.input[0] in found:
            source, result = graph.value(proto.input[0]), node.results[0]
            if source.dtype == result.dtype and not isinstance(node.op, INTEGER_PRODUCTS):
                found.setdefault(result.name, found[source.name])
    for name in model.weights[graph]:  # where the scale is applied far from the codes, only its name tells
        scale, zero = (name.removesuffix(SUFFIX) + end for end in ("_scale", "_zero_point"))
        if name.endswith(SUFFIX) and name not in found and scale in graph:
            axis = 0 if len(graph.value(name).shape or ()) > 2 else -1
            found[name] = Grid((scale,), zero if zero in graph else "", axis)
    return found


def run_unsaturated(model: Original, node: Node, inputs: Mapping[str, Data]) -> dict[str, Data] | None:
    """A product of signed codes, by way of unsigned ones. None for any other node.

    Without VNNI, onnxruntime saturates the sums of signed codes in 16 bits, which is no fault of the file.
    """
    signed = {name for name, x in inputs.items() if isinstance(x, np.ndarray) and x.dtype == INT8}
    if not isinstance(node.op, _PRODUCTS | INTEGER_PRODUCTS) or not signed:
        return None
    names = [*model.protos[node].input, *[""] * 9]
    operands = (names[0:4:2], names[1:4:2]) if isinstance(node.op, INTEGER_PRODUCTS) else (names[0:3:2], names[3:6:2])
    if any(codes in signed and not zero for codes, zero in operands):
        return None
    results = model.run(
        node, {name: np.asarray(x.view(UINT8) ^ np.uint8(128)) if name in signed else x for name, x in inputs.items()}
    )
    shifted = names[8 if isinstance(node.op, ops.QGemm) else 7] in signed
    return {name: (y ^ np.uint8(128)).view(INT8) if shifted else y for name, y in results.items()}


def _stated(model: Original, node: Node, position: int) -> Grid:
    """By the scale at this position of the node's inputs, and the zero point after it."""
    scale, zero, *_ = *model.protos[node].input[position:], "", ""
    return Grid((scale,), zero, getattr(node.op, "axis", 1), getattr(node.op, "block_size", 0))


def _operands(node: Node, count: int) -> range:
    """The positions of the codes among the inputs of a QLinear operator. A scale and a zero point follow each."""
    if isinstance(node.op, ops.QLinearConcat):
        return range(2, count, 3)
    return range(int(isinstance(node.op, ops.QLinearWhere)), 6 if count > 5 else 3, 3)


def _read_by(model: Original, node: Node) -> Iterator[tuple[str, Grid]]:
    proto = model.protos[node]
    if isinstance(node.op, DEQUANTIZING):
        yield proto.input[0], _stated(model, node, 1)
    elif isinstance(node.op, _QLINEAR):
        by_row = isinstance(node.op, _CONVOLUTIONS) or any(a.name == "transB" and a.i for a in proto.attribute)
        for position in _operands(node, len(proto.input)):
            yield proto.input[position], replace(_stated(model, node, position + 1), axis=0 if by_row else -1)
        if (bias := _BIAS.get(type(node.op), len(proto.input))) < len(proto.input):
            yield proto.input[bias], Grid((proto.input[1], proto.input[4]))


def _written_by(model: Original, node: Node) -> Grid | None:
    proto = model.protos[node]
    if isinstance(node.op, QUANTIZING):
        return _stated(model, node, 1)
    if isinstance(node.op, ops.DynamicQuantizeLinear):
        return Grid((proto.output[1],), proto.output[2])
    if not isinstance(node.op, _QLINEAR):
        return None
    position = _SCALE_OF_RESULT.get(type(node.op), _operands(node, len(proto.input))[-1] + 3)
    grid = _stated(model, node, position)
    # Those that are not products may work from tables, which round once more.
    return (
        replace(grid, steps=_HALF_STEP if isinstance(node.op, _PRODUCTS) else 2 * _HALF_STEP)
        if grid.scales[0]
        else None
    )
