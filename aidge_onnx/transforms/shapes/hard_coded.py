"""The ways in which a node can hard-code a size that changes. A remedy mends its node, or names it in an error.

A node that cannot take the new sizes at all needs no remedy, since inference names it. Nor has one that only reduces
over an axis, or moves elements along it.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import TensorType
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.movement import slices
from aidge_onnx.ops.pooling import Pool
from aidge_onnx.ops.recurrent import Recurrent
from aidge_onnx.transforms.opsets.rewrites import END
from aidge_onnx.transforms.shapes.resizing import Resizing

Remedy: TypeAlias = Callable[[Resizing, Any, Node, Value], None]

_REMEDIES: dict[tuple[type[Operator], ...], Remedy] = {}
_ENDLESS = 2**30
"""A bound beyond this is an exporter's way to say "to the end"."""


def apply_remedy(m: Resizing, node: Node, x: Value) -> None:
    """`x` is the node's first input."""
    for op_classes, remedy in _REMEDIES.items():
        if isinstance(node.op, op_classes):
            remedy(m, node.op, node, x)


def _remedy(*op_classes: type[Operator]) -> Callable[[Remedy], Remedy]:
    return lambda remedy: _REMEDIES.setdefault(op_classes, remedy)


# Operators that give the elements another shape


@_remedy(ops.Reshape)
def _reshape(m: Resizing, op: ops.Reshape, node: Node, x: Value) -> None:
    _, shape = operands(node.inputs, 2)
    data, is_constant, result = m.data(shape), m.is_constant(shape), m.earlier.types[node.results[0]]
    if shape is None or data is None or is_constant is None:
        return
    target: list[int] = data.tolist()
    if x in m.lost or not (isinstance(result, TensorType) and result.is_static):
        may_lead = not x.shape or 0 in m.changed(x) or x.shape[0] is None
        if m.is_batch and may_lead and len(target) > 1 and is_constant[0] and target[0] in m.sizes:
            raise NodeError.at(node, f"it hard-codes the shape {target}, and that of its input is not known")
        return
    old: Any = m.old(x)
    before, earlier = result.dims, m.earlier.folded.get(shape, data)
    flexible = [i for i, size in enumerate(target) if size == -1 or size != earlier[i]]
    heirs = {}
    for axis in m.changed(x):
        found = _heirs(old, axis, before, min(m.sizes) if len(m.sizes) == 1 else old[axis])
        targets = found or ([] if m.is_batch else _spanning(old, axis, before))
        is_copied = target[axis : axis + 1] == [0] and not op.allowzero
        if not is_copied and not any(i in flexible for i in targets):
            heirs[axis] = found
    if not heirs or (not any(heirs.values()) and any(target[i] != -1 for i in flexible)):
        return
    copies = all(found == [axis] and before[axis] == old[axis] for axis, found in heirs.items())
    targets, worked_out = [i for found in heirs.values() for i in found], {i: before[i] for i in flexible}
    # The -1 can move only if the size that it stood for is the same on every call.
    usual = m.other.shapes.get(node.results[0]) or before
    can_move = all(target[i] == -1 and usual[i] == before[i] and len(m.changed(x)) == 1 for i in flexible)
    if copies and (flexible or len(heirs) > 1):
        elements = dict.fromkeys(heirs, 0)
    elif len(targets) == len(heirs) == 1 and can_move:
        elements = worked_out | {targets[0]: -1}
    else:
        raise NodeError.at(
            node,
            f"it hard-codes the shape {target}, and it is unclear what that is for an input of {list(x.shape or ())}",
        )
    node.graph.replace(node, ops.Reshape(), [x, m.patched(node, shape, elements)])


def _heirs(dims: Ints, axis: int, result: Ints, size: int) -> list[int]:
    """The axes of `result` that may hold the dimension of `size` that changes at `axis` of `dims`."""
    outer = math.prod(dims[:axis])
    touching = [i for i in range(len(result)) if math.prod(result[:i]) <= outer <= math.prod(result[: i + 1])]
    unmerged = [i for i in touching if math.prod(result[:i]) == outer and result[i] == size]
    merged = [i for i in touching if outer * size and math.prod(result[: i + 1]) % (outer * size) == 0]
    if size == 1 and result.count(1) >= dims.count(1):  # the dimension may have moved to one of those
        merged = []
    return [axis] if axis in unmerged else unmerged or merged


def _spanning(dims: Ints, axis: int, result: Ints) -> list[int]:
    """The axes of `result` over which the elements of one axis of `dims` are spread."""
    start, end = math.prod(dims[:axis]), math.prod(dims[: axis + 1])
    return [i for i in range(len(result)) if math.prod(result[:i]) < end and math.prod(result[: i + 1]) > start]


@_remedy(ops.Flatten)
def _flatten(m: Resizing, op: ops.Flatten, node: Node, x: Value) -> None:
    """One row would hold all the samples."""
    old = m.old(x)
    for axis, (size, _) in m.changed(x).items():
        if m.is_batch and axis >= len(rows := old[: op.axis]) and set(rows) <= {1}:
            if size != 1 or set(old[:axis]) - {1}:
                m.refuse(node, x, axis, "its single row")
            node.op = ops.Flatten(axis + 1)


@_remedy(ops.Squeeze)
def _squeeze(m: Resizing, op: ops.Squeeze, node: Node, x: Value) -> None:
    """Without axes, it drops whichever have the size 1 at the time."""
    _, axes = operands(node.inputs, 2)
    if axes and axes.shape != (0,):
        return
    for axis in (axis for axis, (size, _) in m.changed(x).items() if size == 1):
        m.refuse(node, x, axis, "having no axes, it")
    if m.changed(x) and x.is_static:
        ones = [axis for axis, size in enumerate(m.old(x)) if size == 1]
        node.graph.replace(node, ops.Squeeze(ones) if ones else Identity(), [x])


@_remedy(ops.Unsqueeze)
def _unsqueeze(m: Resizing, op: ops.Unsqueeze, node: Node, x: Value) -> None:
    """It gives back a batch of one that a Reshape has merged into another axis."""
    axes, rank = m.data(operands(node.inputs, 2)[1]), len(m.old(node.results[0]))
    is_merged = m.is_batch and m.sizes == {1} and any(size != 1 for size, _ in m.changed(x, 0).values())
    if is_merged and axes is not None and {0, -rank} & set(axes.ravel().tolist()):
        raise NodeError.at(node, f"it hard-codes a batch of 1 in front of {x.name!r}, which holds all the samples")


@_remedy(ops.Resize, ops.CenterCropPad)
def _resize(m: Resizing, op: ops.Resize | ops.CenterCropPad, node: Node, x: Value) -> None:
    """Sizes that are no multiple of the input's are taken to be meant for any input, as in preprocessing."""
    position = 3 if isinstance(op, ops.Resize) else 1
    sizes = operands(node.inputs, 4)[position]
    if sizes is None or (data := m.data(sizes)) is None or (is_constant := m.is_constant(sizes)) is None:
        return
    elements = {}
    for i, named in enumerate((op.axes or range(data.size))[: data.size]):
        if not is_constant[i]:
            continue
        for axis, (old, _) in m.changed(x, named).items():
            is_stretched = not isinstance(op, ops.Resize) or op.keep_aspect_ratio_policy == "stretch"
            if data[i] == old and is_stretched and (m.is_batch or axis < min(2, len(m.old(x)) - 2)):
                elements[i] = m.size(node, x, axis)
            elif m.is_batch or (isinstance(op, ops.Resize) and old and data[i] % old == 0):
                m.refuse(node, x, axis, f"its size of {data[i]}")
    if elements:
        node.graph.replace(node, op, [*node.inputs[:position], m.patched(node, sizes, elements)])


# Operators that pick positions along an axis


@_remedy(ops.Slice)
def _slice(m: Resizing, op: ops.Slice, node: Node, x: Value) -> None:
    _, starts, ends, axes, steps = operands(node.inputs, 5)
    bounds: list[Any] = [m.data(value) for value in (starts, ends, axes, steps)]
    if not (starts and ends) or any(v and d is None for v, d in zip((starts, ends, axes, steps), bounds, strict=True)):
        return
    flags: list[Any] = [m.is_constant(starts), m.is_constant(ends)]
    to_the_end = []
    for i, named in enumerate(range(bounds[0].size) if axes is None else bounds[2].tolist()):
        for axis, (old, _) in m.changed(x, named).items():
            if not (flags[0][i] and flags[1][i]):
                continue
            start, end, step = int(bounds[0][i]), int(bounds[1][i]), int(bounds[3][i]) if steps else 1
            taken = range(old)[slices([old], *np.array([[start], [end], [0], [step]]))[0]]
            if (start == 0 or abs(start) >= _ENDLESS) and abs(end) >= _ENDLESS:
                continue
            is_exact = step == 1 and start in (0, -old) and (end == old or end >= _ENDLESS)
            is_to_end = start >= 0 and end == old if step > 0 else start == old - 1
            if len(taken) == old and step > 0 and (m.is_batch or (is_exact and old > 1)):
                to_the_end.append(i)
            elif is_to_end or (m.is_batch and taken and start >= 0 and 0 <= end < _ENDLESS):
                m.refuse(node, x, axis, f"its range from {start} to {end}")
    if to_the_end:
        patched = [
            v and m.patched(node, v, dict.fromkeys(to_the_end, n)) for v, n in ((starts, 0), (ends, END), (steps, 1))
        ]
        node.graph.replace(node, op, [x, *patched[:2], *(axes, patched[2])[: len(node.inputs) - 3]])


def _check_indices(m: Resizing, node: Node, x: Value, axis: int, indices: Any) -> None:
    """Constant positions stay right on a longer axis, unless they pick samples or count up to its old end."""
    if indices is None or not indices.size:
        return
    for changed, (old, _) in m.changed(x, axis).items():
        if indices.max() == old - 1 or (m.is_batch and (old == 1 or indices.max() >= 0)):
            m.refuse(node, x, changed, "its choice of positions")


@_remedy(ops.Gather, ops.GatherElements, ops.Scatter, ops.ScatterElements)
def _gather(m: Resizing, op: ops.Gather, node: Node, x: Value) -> None:
    _, indices = operands(node.inputs, 2)
    _check_indices(m, node, x, op.axis, m.constant(indices))
    if indices and indices.shape and not isinstance(op, ops.Gather):  # on the other axes, the indices' shape picks
        for axis, (old, _) in m.changed(x).items():
            if axis not in m.changed(x, op.axis) and indices.shape[axis : axis + 1] == (old,):
                m.refuse(node, x, axis, "the shape of its indices")


@_remedy(ops.GatherND, ops.ScatterND)
def _gather_coordinates(m: Resizing, op: ops.GatherND | ops.ScatterND, node: Node, x: Value) -> None:
    _, indices = operands(node.inputs, 2)
    first = op.batch_dims if isinstance(op, ops.GatherND) else 0
    if indices is None or not indices.shape or not isinstance(length := indices.shape[-1], int):
        return
    for axis in m.changed(x):
        if first <= axis < first + length and (data := m.constant(indices)) is not None:
            _check_indices(m, node, x, axis, data[..., axis - first])
        elif axis < first + length and m.is_weight(indices):
            m.refuse(node, x, axis, "its choice of positions")


@_remedy(ops.Compress)
def _compress(m: Resizing, op: ops.Compress, node: Node, x: Value) -> None:
    _, condition = operands(node.inputs, 2)
    for axis in m.changed(x, op.axis):
        if condition and m.is_weight(condition):
            m.refuse(node, x, axis, "its condition")


@_remedy(ops.TopK)
def _top(m: Resizing, op: ops.TopK, node: Node, x: Value) -> None:
    k = m.constant(operands(node.inputs, 2)[1])
    for axis, (old, _) in m.changed(x, op.axis).items():
        if k is not None and k.ravel().tolist() == [old]:
            m.refuse(node, x, axis, "its k")


@_remedy(ops.Split, ops.SplitToSequence)
def _unbind(m: Resizing, op: ops.Split | ops.SplitToSequence, node: Node, x: Value) -> None:
    if any(node.inputs[1:]):
        return
    for axis, (old, _) in m.changed(x, op.axis).items():
        if isinstance(op, ops.Split) and len(node.outputs) == old > 1:
            m.refuse(node, x, axis, "its number of parts")
        for reader, _ in node.results[0].uses:
            if isinstance(reader.op, ops.SequenceAt) and (position := operands(reader.inputs, 2)[1]):
                _check_indices(m, reader, x, axis, position.fixed)


@_remedy(Pool)
def _pool(m: Resizing, op: Pool, node: Node, x: Value) -> None:
    """A global pool that is spelled as a window."""
    if op.kernel_shape == m.old(x)[2:] and set(m.old(node.results[0])[2:]) == {1}:
        for axis in (axis for axis, (old, _) in m.changed(x).items() if axis >= 2 and old > 1):
            m.refuse(node, x, axis, "its window")


@_remedy(ops.Loop)
def _loop(m: Resizing, op: ops.Loop, node: Node, trips: Value) -> None:
    """It visits each position of an axis."""
    if (count := m.constant(trips)) is None:
        return
    for inner in op.body.all_nodes():
        x, index = operands(inner.inputs, 2)
        if isinstance(inner.op, ops.Gather | ops.Slice) and x and index and not m.is_weight(index):
            for axis, (old, _) in m.changed(x, inner.op.axis if isinstance(inner.op, ops.Gather) else None).items():
                if count.ravel().tolist() == [old]:
                    m.refuse(node, x, axis, "its trip count")


# Operators that take a weight with an entry for each sample


@_remedy(ops.Concat)
def _concat(m: Resizing, op: ops.Concat, node: Node, first: Value) -> None:
    """A weight that is joined to one sample, such as a class token, is joined to each."""
    x = next((value for value in node.reads() if m.changed(value)), first)
    weights = [value for value in node.reads() if m.is_weight(value)]
    for axis, (old, _) in m.changed(x).items():
        if weights and old == 1 and axis not in m.changed(x, op.axis) and (m.is_batch or axis == 0):
            batch = m.size(node, x, axis)
            node.inputs = [m.for_each_sample(node, v, axis, batch) if v in weights else v for v in node.reads()]


@_remedy(Recurrent, ops.ReverseSequence, ops.GridSample)
def _per_sample(m: Resizing, op: Recurrent | ops.ReverseSequence | ops.GridSample, node: Node, x: Value) -> None:
    """Lengths, initial states and grids. Inference does not compare their batch with the input's."""
    batch, time, axes = 0, -1, {1: 0}
    if isinstance(op, Recurrent):
        batch, time, axes = 1 - op.layout, op.layout, {4: 0, 5: 1 - op.layout, 6: 1 - op.layout}
    elif isinstance(op, ops.ReverseSequence):
        batch, time = op.batch_axis, op.time_axis
    inputs, changed = list(node.inputs), m.changed(x)
    for position, value in ((i, value) for i, value in enumerate(inputs) if value and i in axes):
        if time in changed and position == min(axes) and m.is_weight(value):
            m.refuse(node, x, time, "its constant length")
        if batch in changed and (value.shape or ())[axes[position] :][:1] == changed[batch][:1]:
            if changed[batch][0] != 1 or not m.is_weight(value):
                m.refuse(node, x, batch, f"its input {value.name!r}")
            inputs[position] = m.for_each_sample(node, value, axes[position], m.size(node, x, batch))
    node.inputs = inputs


@_remedy(ops.RoiAlign, ops.MaxRoiPool)
def _regions(m: Resizing, op: ops.RoiAlign | ops.MaxRoiPool, node: Node, x: Value) -> None:
    if m.changed(x, 0) and (samples := node.inputs[-1]) and m.is_weight(samples):
        m.refuse(node, x, 0, "the sample that each region names")
