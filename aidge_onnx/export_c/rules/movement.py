from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.operator import Operator
from aidge_onnx.export_c.builder import ANY, Builder, rule
from aidge_onnx.export_c.tensors import Tensor, array_of
from aidge_onnx.ops.axes import axis_of, scalar
from aidge_onnx.ops.movement import margins, slices


@rule(ops.Identity, dtypes=ANY, wish="as its result")
def identity(b: Builder, op: Operator, x: Tensor) -> Tensor:
    return x


@rule(ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, dtypes=ANY)
def reshape(b: Builder, op: Operator, x: Tensor, setting: Tensor | None = None) -> Tensor:
    return x.reshaped(b.shape) or poured(b, x)


def poured(b: Builder, x: Tensor) -> Tensor:
    """A result with the elements of `x` in their order. It lies as its readers wish, if one copy can do that."""
    y = b.result()
    if not y.reshaped(x.shape):
        y = b.result(order=tuple(range(y.rank)))
    b.copy(x, y.viewed(*x.shape))
    return y


@rule(ops.Transpose, dtypes=ANY)
def transpose(b: Builder, op: ops.Transpose, x: Tensor) -> Tensor:
    return x.permuted(op.perm or range(x.rank)[::-1])


@rule(ops.Expand, dtypes=ANY)
def expand(b: Builder, op: ops.Expand, x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast(b.shape)


@rule(ops.Slice, dtypes=ANY, wish="as its result")
def slice_(b: Builder, op: ops.Slice, x: Tensor, starts: Tensor, ends: Tensor, *others: Tensor | None) -> Tensor:
    return x.sliced(slices(x.shape, starts.array, ends.array, *map(array_of, others)))


@rule(ops.Split, dtypes=ANY, wish="as its result")
def split(b: Builder, op: ops.Split, x: Tensor, given: Tensor | None = None) -> list[Tensor]:
    axis = axis_of(op.axis, x.rank)
    lengths = op.lengths(x.shape[axis], array_of(given), len(b.nodes[0].outputs))
    return [x.part(axis, end - length, length) for end, length in zip(accumulate(lengths), lengths, strict=True)]


@rule(ops.Concat, dtypes=ANY, wish="as its result")
def concat(b: Builder, op: ops.Concat, *inputs: Tensor) -> Tensor:
    if len(inputs) == 1:
        return inputs[0]
    y = b.result(*inputs)
    for x, part in zip(inputs, parts(op, y, inputs), strict=True):
        b.copy(x, part)
    return y


def parts(op: ops.Concat, y: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    axis = axis_of(op.axis, y.rank)
    lengths = [x.shape[axis] for x in inputs]
    return [y.part(axis, end - length, length) for end, length in zip(accumulate(lengths), lengths, strict=True)]


@rule(ops.Tile, dtypes=ANY, wish="as its result")
def tile(b: Builder, op: ops.Tile, x: Tensor, *settings: Tensor) -> Tensor:
    y = b.result(x)
    pairs = [each for size, whole in zip(x.shape, y.shape, strict=True) for each in (whole // size, size)]
    b.copy(x.viewed(*(each for size in x.shape for each in (1, size))), y.viewed(*pairs))
    return y


@rule(ops.DepthToSpace, dtypes=ANY)
def depth_to_space(b: Builder, op: ops.DepthToSpace, x: Tensor) -> Tensor:
    (n, c, h, w), k = x.shape, op.blocksize
    if op.mode == "DCR":
        return poured(b, x.viewed(n, k, k, c // k**2, h, w).permuted([0, 3, 4, 1, 5, 2]))
    return poured(b, x.viewed(n, c // k**2, k, k, h, w).permuted([0, 1, 4, 2, 5, 3]))


@rule(ops.SpaceToDepth, dtypes=ANY)
def space_to_depth(b: Builder, op: ops.SpaceToDepth, x: Tensor) -> Tensor:
    (n, c, h, w), k = x.shape, op.blocksize
    order = (0, 3, 5, 1, 2, 4) if op.mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return poured(b, x.viewed(n, c, h // k, k, w // k, k).permuted(order))


@rule(ops.Pad, dtypes=ANY, wish="as its result")
def pad(
    b: Builder, op: ops.Pad, x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None
) -> Tensor:
    amounts = margins(x.rank, pads.array, array_of(axes))
    kept = x.sliced([slice(max(-before, 0), min(after, 0) or None) for before, after in amounts])
    if kept.shape == b.shape:
        return kept
    y, added = b.result(x), [max(before, 0) for before, _ in amounts]
    inner = [slice(start, start + size) for start, size in zip(added, kept.shape, strict=True)]
    if op.mode == "constant":
        b.copy(value.viewed() if value and value.size else b.constant(0, dtype=x.dtype), y)
    b.copy(kept, y.sliced(inner))
    if op.mode != "constant":
        for axis in range(y.rank):
            _repeat_edges(b, op, y.sliced([slice(None)] * (axis + 1) + inner[axis + 1 :]), axis, inner[axis])
    return y


def _repeat_edges(b: Builder, op: ops.Pad, y: Tensor, axis: int, inner: slice) -> None:
    """Fill the margins of one axis, with a copy for each stretch whose sources are evenly spaced."""
    size = y.shape[axis]
    sources = np.pad(np.arange(size)[inner], (inner.start, size - inner.stop), op.mode).tolist()
    for start, stop in (0, inner.start), (inner.stop, size):
        while start < stop:
            step, end = sources[min(start + 1, stop - 1)] - sources[start], start + 1
            while end < stop and sources[end] - sources[end - 1] == step:
                end += 1
            target = y.part(axis, start, end - start)
            strides = [stride * step if i == axis else stride for i, stride in enumerate(y.strides)]
            b.copy(y.part(axis, sources[start]).window(target.shape, strides), target)
            start = end


@rule(ops.Trilu, dtypes=ANY, wish="as its result")
def trilu(b: Builder, op: ops.Trilu, x: Tensor, k: Tensor | None = None) -> Tensor:
    (rows, columns), first = x.shape[-2:], scalar(k.array, "k") if k else 0
    diagonals = np.arange(1 - rows, columns)
    kept = b.constant(diagonals >= first if op.upper else diagonals <= first, "kept")
    mask = kept.window((rows, columns), (-1, 1), rows - 1)
    return b.each(f"where_{x.word}", b.result(x), mask, x, b.constant(0, dtype=x.dtype))
