"""The shapes of results in terms of sizes that change, for the operators that do more than hand a size on.

A rule runs after the node has passed inference at the hints. What it compares is guarded, so it also holds other sizes
to what made those valid.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aidge_onnx import ops
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.node import Node
from aidge_onnx.core.sizes import Span, broadcast_shapes, is_fixed, terms_of
from aidge_onnx.ops.axes import axes_of, axis_of, integers, sizes
from aidge_onnx.ops.convolution import conv_transpose_window, conv_window
from aidge_onnx.ops.elementwise import Binary
from aidge_onnx.ops.movement import margins, slices
from aidge_onnx.ops.pooling import Pool, pool_window
from aidge_onnx.ops.resize import scaled_size

_EXACT_IN_FLOAT32 = 1 << 24
Shapes = Sequence[Sequence[int]]
_RULES: dict[type, Callable[..., Shapes]] = {}


class Unknown(Exception):
    """Only running the node tells."""


class Operand(NamedTuple):
    shape: Ints
    known: Array | None

    @property
    def numbers(self) -> Array:
        if self.known is None:
            raise Unknown
        return self.known


def result_shapes(node: Node, operands: Sequence[Operand | None]) -> Shapes:
    for op_class in type(node.op).__mro__:
        if op_class in _RULES:
            return _RULES[op_class](node, node.op, *operands)
    raise Unknown


def _rule(*op_classes: type) -> Callable[[Callable[..., Shapes]], None]:
    return lambda function: _RULES.update(dict.fromkeys(op_classes, function))


def _expect(condition: bool) -> None:
    if not condition:
        raise Unknown


def _numbers(*operands: Operand | None) -> list[Any]:
    return [operand and operand.numbers for operand in operands]


@_rule(Binary, ops.Mod, ops.Sum, ops.Mean, ops.Max, ops.Min, ops.Where, ops.BitwiseAnd, ops.BitwiseOr, ops.BitwiseXor)
def _broadcast(node: Node, op: Any, *operands: Operand) -> Shapes:
    _expect(getattr(op, "axis", None) is None)
    return [broadcast_shapes(*(x.shape for x in operands))]


@_rule(ops.GroupNormalization)
def _as_the_first(node: Node, op: Any, x: Operand, *others: Operand) -> Shapes:
    return [x.shape]


@_rule(ops.MatMul, ops.MatMulInteger, ops.QLinearMatMul)
def _product(node: Node, op: Any, left: Operand, *others: Operand) -> Shapes:
    a, b = left.shape, others[2 if isinstance(op, ops.QLinearMatMul) else 0].shape
    _expect(a[-1] == b[-min(len(b), 2)])
    return [(*broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))]


@_rule(ops.Attention)
def _attention(node: Node, op: ops.Attention, q: Operand, k: Operand, v: Operand, *others: Operand | None) -> Shapes:
    past = others[1].shape[2] if len(others) > 1 and others[1] else 0
    if len(q.shape) == len(k.shape) == len(v.shape) == 4:
        (batch, heads, queries, _), (_, groups, keys, features), values = q.shape, k.shape, v.shape[3]
        y: Ints = batch, heads, queries, values
    else:
        _expect(len(q.shape) == len(k.shape) == len(v.shape) == 3 and bool(op.q_num_heads and op.kv_num_heads))
        (batch, queries, _), keys, heads, groups = q.shape, k.shape[1], op.q_num_heads or 1, op.kv_num_heads or 1
        features, values = k.shape[2] // groups, v.shape[2] // groups
        y = batch, queries, heads * values
    cached = batch, groups, past + keys
    return [y, (*cached, features), (*cached, values), (batch, heads, queries, past + keys)]


@_rule(ops.GroupQueryAttention)
def _grouped_attention(node: Node, op: ops.GroupQueryAttention, q: Operand, k: Operand | None, *others: Any) -> Shapes:
    (batch, steps, width), past, total = q.shape, others[1], others[4].numbers.item()
    features = width // op.heads_in_query(packed=k is None)
    if past:
        _expect(not op.sliding_window_cache and past.shape[0] == batch and past.shape[3] == features)
    cache = batch, op.kv_num_heads, max(past.shape[2] if past else 0, total), features
    return [(batch, steps, op.num_heads * features), cache, cache, (batch, op.num_heads, steps, total)]


@_rule(ops.LinearAttention)
def _linear_attention(
    node: Node, op: ops.LinearAttention, q: Operand, k: Operand, v: Operand, *others: Operand | None
) -> Shapes:
    (batch, steps, width), states = q.shape, op.v_num_heads or op.kv_num_heads
    state = states, width // op.q_num_heads, v.shape[2] // states
    return [(batch, steps, max(op.q_num_heads, states) * state[2]), (batch, *state), (batch, steps, *state)]


@_rule(ops.Conv, ops.ConvInteger, ops.QLinearConv)
def _convolution(node: Node, op: Any, x: Operand, *others: Operand) -> Shapes:
    w = others[2 if isinstance(op, ops.QLinearConv) else 0]
    return [(x.shape[0], w.shape[0], *conv_window(op, x.shape, w.shape).output)]


@_rule(ops.ConvTranspose)
def _transposed_convolution(node: Node, op: ops.ConvTranspose, x: Operand, w: Operand, *bias: Operand) -> Shapes:
    return [(x.shape[0], w.shape[1] * op.group, *conv_transpose_window(op, x.shape, w.shape).output)]


@_rule(Pool)
def _pool(node: Node, op: Pool, x: Operand) -> Shapes:
    return [(*x.shape[:2], *pool_window(op, x.shape).output)] * 2


@_rule(ops.Resize)
def _resize(node: Node, op: ops.Resize, x: Operand, roi: Operand | None = None, *settings: Operand | None) -> Shapes:
    scales, wanted = (given if given and given.shape != (0,) else None for given in (*settings, None, None)[:2])
    shape, axes = list(x.shape), axes_of(op.axes or range(len(x.shape)), len(x.shape))
    _expect(op.keep_aspect_ratio_policy == "stretch" and bool(scales) != bool(wanted))
    for position, axis in enumerate(axes):
        shape[axis] = wanted.numbers[position] if wanted else _scaled(shape[axis], _numbers(scales)[0][position])
    return [shape]


@_rule(ops.Upsample)
def _upsample(node: Node, op: ops.Upsample, x: Operand, scales: Operand) -> Shapes:
    _expect(scales.numbers.dtype.kind == "f")
    return [list(map(_scaled, x.shape, scales.numbers))]


def _scaled(size: int, scale: Any) -> int:
    if not (terms := terms_of([size, scale])):
        return scaled_size(size, scale)
    if not terms_of([scale]) and float(scale).is_integer() and size * int(scale) < _EXACT_IN_FLOAT32:
        return size * int(scale)
    return terms[0].symbols.term(scaled_size, size, scale).size


@_rule(ops.Reshape)
def _reshape(node: Node, op: ops.Reshape, x: Operand, shape: Operand) -> Shapes:
    given = integers(shape.numbers, "shape")
    dims = [x.shape[axis] if not op.allowzero and size == 0 else size for axis, size in enumerate(given)]
    if left_open := [axis for axis, size in enumerate(dims) if size < 0]:
        _expect(dims[left_open[0]] == -1 and len(left_open) == 1)
        dims[left_open[0]] = math.prod(x.shape) // math.prod(size for size in dims if size >= 0)
    _expect(math.prod(dims) == math.prod(x.shape))
    return [dims]


@_rule(ops.Flatten)
def _flatten(node: Node, op: ops.Flatten, x: Operand) -> Shapes:
    return [(math.prod(x.shape[: op.axis]), math.prod(x.shape[op.axis :]))]


@_rule(ops.Squeeze)
def _squeeze(node: Node, op: ops.Squeeze, x: Operand, axes: Operand | None = None) -> Shapes:
    _expect(axes is None)
    return [[size for size in x.shape if size != 1]]


@_rule(ops.Expand)
def _expand(node: Node, op: ops.Expand, x: Operand, shape: Operand) -> Shapes:
    return [broadcast_shapes(x.shape, sizes(shape.numbers, "shape"))]


@_rule(ops.ConstantOfShape)
def _filled(node: Node, op: ops.ConstantOfShape, shape: Operand) -> Shapes:
    return [sizes(shape.numbers, "shape")]


@_rule(ops.Range)
def _range(node: Node, op: ops.Range, *bounds: Operand) -> Shapes:
    numbers = [bound.numbers.item() for bound in bounds]
    if node.inputs[0] and node.inputs[0].tensor.dtype.kind == "i":
        return [[Span(*numbers).length]]
    _expect(bool(node.inputs[0] and node.inputs[0].tensor.dtype.itemsize >= 4))
    return [[terms_of(numbers)[0].symbols.term(_steps, *numbers).size]]


def _steps(start: float, limit: float, delta: float) -> int:
    return math.ceil(max((limit - start) / delta, 0))


@_rule(ops.Slice)
def _slice(node: Node, op: ops.Slice, x: Operand, *bounds: Operand | None) -> Shapes:
    return [[span.length for span in map(Span.of, slices(x.shape, *_numbers(*bounds)), x.shape)]]


@_rule(ops.Crop)
def _crop(node: Node, op: ops.Crop, x: Operand) -> Shapes:
    return [(*x.shape[:2], *(part.stop - part.start for part in op.box(*x.shape[2:])))]


@_rule(ops.Split)
def _split(node: Node, op: ops.Split, x: Operand, split: Operand | None = None) -> Shapes:
    axis = axis_of(op.axis, len(x.shape))
    lengths = op.lengths(x.shape[axis], _numbers(split)[0], len(node.outputs))
    return [(*x.shape[:axis], length, *x.shape[axis + 1 :]) for length in lengths]


@_rule(ops.Concat)
def _concat(node: Node, op: ops.Concat, *operands: Operand) -> Shapes:
    axis, columns = axis_of(op.axis, len(operands[0].shape)), zip(*(x.shape for x in operands), strict=True)
    return [[sum(column) if i == axis else _common(column) for i, column in enumerate(columns)]]


def _common(column: Ints) -> int:
    _expect(all(size == column[0] for size in column))
    return next(filter(is_fixed, column), column[0])


@_rule(ops.Tile)
def _tile(node: Node, op: ops.Tile, x: Operand, repeats: Operand, axis: Operand | None = None) -> Shapes:
    _expect(axis is None)
    return [[size * times for size, times in zip(x.shape, sizes(repeats.numbers, "repeats"), strict=True)]]


@_rule(ops.Pad)
def _pad(
    node: Node, op: ops.Pad, x: Operand, pads: Operand, fill: Operand | None = None, axes: Operand | None = None
) -> Shapes:
    return [list(map(sum, margins(len(x.shape), *_numbers(pads, axes)), x.shape))]


@_rule(ops.DepthToSpace, ops.SpaceToDepth)
def _shuffle(node: Node, op: Any, x: Operand) -> Shapes:
    (batch, channels, height, width), side = x.shape, op.blocksize
    if isinstance(op, ops.DepthToSpace):
        _expect(channels % (side * side) == 0)
        return [(batch, channels // (side * side), height * side, width * side)]
    _expect(height % side == 0 and width % side == 0)
    return [(batch, channels * side * side, height // side, width // side)]
