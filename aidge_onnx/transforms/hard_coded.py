"""The ways in which a node can hard-code a size that changes. A rule mends its node, or raises an error that names it.

A node that cannot take the new sizes at all needs no rule, since inference names it. Nor has one that only reduces over
an axis, or moves elements along it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import INT64
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import TensorType
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.control_flow import Loop
from aidge_onnx.ops.convolution import Col2Im, ConvTranspose
from aidge_onnx.ops.detection import MaxRoiPool, RoiAlign
from aidge_onnx.ops.elementwise import Add, Mul
from aidge_onnx.ops.indexing import (
    Compress,
    Gather,
    GatherElements,
    GatherND,
    Scatter,
    ScatterElements,
    ScatterND,
    TopK,
)
from aidge_onnx.ops.movement import (
    CenterCropPad,
    Concat,
    Expand,
    Flatten,
    Reshape,
    ReverseSequence,
    Shape,
    Slice,
    Split,
    Squeeze,
    Unsqueeze,
    slices,
)
from aidge_onnx.ops.pooling import MaxUnpool, Pool
from aidge_onnx.ops.random import RandomNormal, RandomUniform
from aidge_onnx.ops.recurrent import Recurrent
from aidge_onnx.ops.resize import AffineGrid, GridSample, Resize
from aidge_onnx.ops.sequence import SequenceAt, SplitToSequence
from aidge_onnx.ops.signal import DFT
from aidge_onnx.transforms.opsets.rewrites import END

if TYPE_CHECKING:
    from aidge_onnx.transforms.mending import Mender

Rule: TypeAlias = Callable[["Mender", Any, Node, Value], None]

_RULES: dict[tuple[type[Operator], ...], Rule] = {}
_ENDLESS = 2**30
"""A bound beyond this is an exporter's way to say "to the end"."""


def mend(m: Mender, node: Node, x: Value) -> None:
    """Put a node, whose first input is `x`, to its rule."""
    for op_classes, rule in _RULES.items():
        if isinstance(node.op, op_classes):
            rule(m, node.op, node, x)


def check_results(m: Mender, node: Node) -> None:
    """Name a node, once it is typed, that keeps an old size or shares one draw of noise among the samples."""
    stays = not any(map(m.earlier.changed_axes, node.results)) and all(value.is_static for value in node.results)
    changes = [(value, *change) for value in filter(None, node.inputs) for change in _changed(m, value).items()]
    for x, axis, (old, new) in changes:
        back = axis - len(m.old(x))
        is_broadcast = new == 1 and any(m.old(y)[back:][:1] == (old,) for y in node.results)
        has_partner = isinstance(node.op, Expand) or any(m.old(y)[back:][:1] == (old,) for y in _others(node, x))
        is_sized = isinstance(node.op, AffineGrid | Col2Im | ConvTranspose | MaxUnpool)
        is_cut = isinstance(node.op, DFT) and m.old(node.results[0])[axis : axis + 1] in ((old,), (old // 2 + 1,))
        if stays and (is_sized or is_cut or (is_broadcast and has_partner)):
            _refuse(m, node, x, axis, "the shape of its result")
        for source in filter(None, map(_noise, _others(node, x))) if m.is_batch else ():
            if len(m.old(source.results[0])) == len(m.old(x)):
                _refuse(m, source, x, axis, "its shape")


def _others(node: Node, x: Value) -> list[Value]:
    return [value for value in node.inputs if value and value is not x]


def _noise(value: Value) -> Node | None:
    """The node that draws noise of a constant shape, of which `value` is a function."""
    while node := value.producer:
        if isinstance(node.op, RandomNormal | RandomUniform):
            return node
        if len(sources := [source for source in node.reads() if source.fixed is None]) != 1:
            break
        (value,) = sources
    return None


def _rule(*op_classes: type[Operator]) -> Callable[[Rule], Rule]:
    return lambda rule: _RULES.setdefault(op_classes, rule)


def _refuse(m: Mender, node: Node, x: Value, axis: int, what: str) -> NoReturn:
    raise NodeError.at(node, f"{what} hard-codes that axis {axis} of {x.name!r} has the size {m.old(x)[axis]}")


def _changed(m: Mender, x: Value, axis: int | None = None) -> dict[int, tuple[int, int]]:
    """The old and the new size of each axis that changes, or of the given one if it does."""
    old: Any = m.old(x)
    new: Any = x.shape
    return {i: (old[i], new[i]) for i in m.earlier.changed_axes(x) if axis in (None, i, i - len(old))}


def _patched(m: Mender, node: Node, vector: Value, elements: Mapping[int, int | Value]) -> Any:
    """A vector of integers with some elements replaced, by numbers or by vectors of one."""
    constant, length = vector.fixed, vector.tensor.size
    kept = np.array([i not in elements for i in range(length)], vector.dtype)
    limit = np.iinfo(vector.tensor.dtype).max
    numbers = [elements.get(i, 0) for i in range(length)]
    added = np.array([0 if isinstance(n, Value) else min(n, limit) for n in numbers], vector.dtype)
    result: Any = (
        m.add(node, Add(), m.add(node, Mul(), vector, kept), added) if constant is None else constant * kept + added
    )
    for position, element in elements.items():
        if isinstance(element, Value):
            result = m.add(node, Add(), m.add(node, Mul(), element, np.eye(length, dtype=INT64)[position]), result)
    return result


def _size(m: Mender, node: Node, x: Value, axis: int) -> Value:
    return m.add(node, Slice([axis], [axis + 1]), m.add(node, Shape(), x))


def _for_each_sample(m: Mender, node: Node, weight: Value, axis: int, batch: Value) -> Value:
    ones = node.graph.literal(np.ones(len(weight.shape or ()), INT64))
    return m.add(node, Expand(), weight, _patched(m, node, ones, {axis: batch}))


# Operators that give the elements another shape


@_rule(Reshape)
def _reshape(m: Mender, op: Reshape, node: Node, x: Value) -> None:
    _, shape = operands(node.inputs, 2)
    data, is_constant, result = m.data(shape), m.is_constant(shape), m.earlier.types[node.results[0]]
    if shape is None or data is None or is_constant is None:
        return
    target: list[int] = data.tolist()
    if x in m.lost or not (isinstance(result, TensorType) and result.is_static):
        may_lead = not x.shape or 0 in _changed(m, x) or x.shape[0] is None
        if m.is_batch and may_lead and len(target) > 1 and is_constant[0] and target[0] in m.sizes:
            raise NodeError.at(node, f"it hard-codes the shape {target}, and that of its input is not known")
        return
    old: Any = m.old(x)
    before, earlier = result.dims, m.earlier.folded.get(shape, data)
    flexible = [i for i, size in enumerate(target) if size == -1 or size != earlier[i]]
    heirs = {}
    for axis in _changed(m, x):
        found = _heirs(old, axis, before, min(m.sizes) if len(m.sizes) == 1 else old[axis])
        places = found or ([] if m.is_batch else _spanning(old, axis, before))
        is_copied = target[axis : axis + 1] == [0] and not op.allowzero
        if not is_copied and not any(i in flexible for i in places):
            heirs[axis] = found
    if not heirs or (not any(heirs.values()) and any(target[i] != -1 for i in flexible)):
        return
    copies = all(found == [axis] and before[axis] == old[axis] for axis, found in heirs.items())
    places, worked_out = [i for found in heirs.values() for i in found], {i: before[i] for i in flexible}
    # The -1 can move only if the size that it stood for is the same on every call.
    usual = m.other.shapes.get(node.results[0]) or before
    can_move = all(target[i] == -1 and usual[i] == before[i] and len(_changed(m, x)) == 1 for i in flexible)
    if copies and (flexible or len(heirs) > 1):
        elements = dict.fromkeys(heirs, 0)
    elif len(places) == len(heirs) == 1 and can_move:
        elements = worked_out | {places[0]: -1}
    else:
        raise NodeError.at(
            node,
            f"it hard-codes the shape {target}, and it is unclear what that is for an input of {list(x.shape or ())}",
        )
    node.graph.replace(node, Reshape(), [x, _patched(m, node, shape, elements)])


def _heirs(dims: Ints, axis: int, result: Ints, size: int) -> list[int]:
    """The axes of `result` that may hold the dimension of `size` that changes at `axis` of `dims`."""
    outer = math.prod(dims[:axis])
    touching = [i for i in range(len(result)) if math.prod(result[:i]) <= outer <= math.prod(result[: i + 1])]
    alone = [i for i in touching if math.prod(result[:i]) == outer and result[i] == size]
    merged = [i for i in touching if outer * size and math.prod(result[: i + 1]) % (outer * size) == 0]
    if size == 1 and result.count(1) >= dims.count(1):  # the dimension may have moved to one of those
        merged = []
    return [axis] if axis in alone else alone or merged


def _spanning(dims: Ints, axis: int, result: Ints) -> list[int]:
    """The axes of `result` over which the elements of one axis of `dims` are spread."""
    start, end = math.prod(dims[:axis]), math.prod(dims[: axis + 1])
    return [i for i in range(len(result)) if math.prod(result[:i]) < end and math.prod(result[: i + 1]) > start]


@_rule(Flatten)
def _flatten(m: Mender, op: Flatten, node: Node, x: Value) -> None:
    """One row would hold all the samples."""
    old = m.old(x)
    for axis, (size, _) in _changed(m, x).items() if m.is_batch else ():
        if axis >= len(rows := old[: op.axis]) and set(rows) <= {1}:
            if size != 1 or set(old[:axis]) - {1}:
                _refuse(m, node, x, axis, "its single row")
            node.op = Flatten(axis + 1)


@_rule(Squeeze)
def _squeeze(m: Mender, op: Squeeze, node: Node, x: Value) -> None:
    """Without axes, it drops whichever have the size 1 at the time."""
    _, axes = operands(node.inputs, 2)
    if axes and axes.shape != (0,):
        return
    for axis in (axis for axis, (size, _) in _changed(m, x).items() if size == 1):
        _refuse(m, node, x, axis, "having no axes, it")
    if _changed(m, x) and x.is_static:
        ones = [axis for axis, size in enumerate(m.old(x)) if size == 1]
        node.graph.replace(node, Squeeze(ones) if ones else Identity(), [x])


@_rule(Unsqueeze)
def _unsqueeze(m: Mender, op: Unsqueeze, node: Node, x: Value) -> None:
    """It gives back a batch of one that a Reshape has merged into another axis."""
    axes, rank = m.data(operands(node.inputs, 2)[1]), len(m.old(node.results[0]))
    is_merged = m.is_batch and m.sizes == {1} and any(size != 1 for size, _ in _changed(m, x, 0).values())
    if is_merged and axes is not None and {0, -rank} & set(axes.ravel().tolist()):
        raise NodeError.at(node, f"it hard-codes a batch of 1 in front of {x.name!r}, which holds all the samples")


@_rule(Resize, CenterCropPad)
def _resize(m: Mender, op: Resize | CenterCropPad, node: Node, x: Value) -> None:
    """Sizes that are no multiple of the input's are taken to be meant for any input, as in preprocessing."""
    position = 3 if isinstance(op, Resize) else 1
    sizes = operands(node.inputs, 4)[position]
    if sizes is None or (data := m.data(sizes)) is None or (is_constant := m.is_constant(sizes)) is None:
        return
    elements = {}
    for i, named in enumerate((op.axes or range(data.size))[: data.size]):
        for axis, (old, _) in _changed(m, x, named).items() if is_constant[i] else ():
            is_stretched = not isinstance(op, Resize) or op.keep_aspect_ratio_policy == "stretch"
            if data[i] == old and is_stretched and (m.is_batch or axis < min(2, len(m.old(x)) - 2)):
                elements[i] = _size(m, node, x, axis)
            elif m.is_batch or (isinstance(op, Resize) and old and data[i] % old == 0):
                _refuse(m, node, x, axis, f"its size of {data[i]}")
    if elements:
        node.graph.replace(node, op, [*node.inputs[:position], _patched(m, node, sizes, elements)])


# Operators that pick positions along an axis


@_rule(Slice)
def _slice(m: Mender, op: Slice, node: Node, x: Value) -> None:
    _, starts, ends, axes, steps = operands(node.inputs, 5)
    bounds: list[Any] = [m.data(value) for value in (starts, ends, axes, steps)]
    if not (starts and ends) or any(v and d is None for v, d in zip((starts, ends, axes, steps), bounds, strict=True)):
        return
    flags: list[Any] = [m.is_constant(starts), m.is_constant(ends)]
    whole = []
    for i, named in enumerate(range(bounds[0].size) if axes is None else bounds[2].tolist()):
        for axis, (old, _) in _changed(m, x, named).items() if flags[0][i] and flags[1][i] else ():
            start, end, step = int(bounds[0][i]), int(bounds[1][i]), int(bounds[3][i]) if steps else 1
            taken = range(old)[slices([old], *np.array([[start], [end], [0], [step]]))[0]]
            if (start == 0 or abs(start) >= _ENDLESS) and abs(end) >= _ENDLESS:
                continue
            is_exact = step == 1 and start in (0, -old) and (end == old or end >= _ENDLESS)
            is_to_end = start >= 0 and end == old if step > 0 else start == old - 1
            if len(taken) == old and step > 0 and (m.is_batch or (is_exact and old > 1)):
                whole.append(i)
            elif is_to_end or (m.is_batch and taken and start >= 0 and 0 <= end < _ENDLESS):
                _refuse(m, node, x, axis, f"its range from {start} to {end}")
    if whole:
        patched = [
            v and _patched(m, node, v, dict.fromkeys(whole, n)) for v, n in ((starts, 0), (ends, END), (steps, 1))
        ]
        node.graph.replace(node, op, [x, *patched[:2], *(axes, patched[2])[: len(node.inputs) - 3]])


def _check_indices(m: Mender, node: Node, x: Value, axis: int, indices: Any) -> None:
    """Constant positions stay right on a longer axis, unless they pick samples or count up to its old end."""
    for changed, (old, _) in _changed(m, x, axis).items() if indices is not None and indices.size else ():
        if indices.max() == old - 1 or (m.is_batch and (old == 1 or indices.max() >= 0)):
            _refuse(m, node, x, changed, "its choice of positions")


@_rule(Gather, GatherElements, Scatter, ScatterElements)
def _gather(m: Mender, op: Gather, node: Node, x: Value) -> None:
    _, indices = operands(node.inputs, 2)
    _check_indices(m, node, x, op.axis, m.constant(indices))
    if indices and indices.shape and not isinstance(op, Gather):  # on the other axes, the indices' shape picks
        for axis, (old, _) in _changed(m, x).items():
            if axis not in _changed(m, x, op.axis) and indices.shape[axis : axis + 1] == (old,):
                _refuse(m, node, x, axis, "the shape of its indices")


@_rule(GatherND, ScatterND)
def _gather_coordinates(m: Mender, op: GatherND | ScatterND, node: Node, x: Value) -> None:
    _, indices = operands(node.inputs, 2)
    first = op.batch_dims if isinstance(op, GatherND) else 0
    if indices is None or not indices.shape or not isinstance(length := indices.shape[-1], int):
        return
    for axis in _changed(m, x):
        if first <= axis < first + length and (data := m.constant(indices)) is not None:
            _check_indices(m, node, x, axis, data[..., axis - first])
        elif axis < first + length and m.is_weight(indices):
            _refuse(m, node, x, axis, "its choice of positions")


@_rule(Compress)
def _compress(m: Mender, op: Compress, node: Node, x: Value) -> None:
    _, condition = operands(node.inputs, 2)
    for axis in _changed(m, x, op.axis) if condition and m.is_weight(condition) else ():
        _refuse(m, node, x, axis, "its condition")


@_rule(TopK)
def _top(m: Mender, op: TopK, node: Node, x: Value) -> None:
    k = m.constant(operands(node.inputs, 2)[1])
    for axis, (old, _) in _changed(m, x, op.axis).items():
        if k is not None and k.ravel().tolist() == [old]:
            _refuse(m, node, x, axis, "its k")


@_rule(Split, SplitToSequence)
def _unbind(m: Mender, op: Split | SplitToSequence, node: Node, x: Value) -> None:
    for axis, (old, _) in _changed(m, x, op.axis).items():
        if isinstance(op, Split) and len(node.outputs) == old > 1 and not any(node.inputs[1:]):
            _refuse(m, node, x, axis, "its number of parts")
        for reader, _ in node.results[0].uses if not any(node.inputs[1:]) else ():
            if isinstance(reader.op, SequenceAt) and (position := operands(reader.inputs, 2)[1]):
                _check_indices(m, reader, x, axis, position.fixed)


@_rule(Pool)
def _pool(m: Mender, op: Pool, node: Node, x: Value) -> None:
    """A global pool that is spelled as a window."""
    if op.kernel_shape == m.old(x)[2:] and set(m.old(node.results[0])[2:]) == {1}:
        for axis in (axis for axis, (old, _) in _changed(m, x).items() if axis >= 2 and old > 1):
            _refuse(m, node, x, axis, "its window")


@_rule(Loop)
def _loop(m: Mender, op: Loop, node: Node, trips: Value) -> None:
    """It visits each position of an axis."""
    count = m.constant(trips)
    for inner in op.body.all_nodes() if count is not None else ():
        x, index = operands(inner.inputs, 2)
        if isinstance(inner.op, Gather | Slice) and x and index and not m.is_weight(index) and count is not None:
            for axis, (old, _) in _changed(m, x, inner.op.axis if isinstance(inner.op, Gather) else None).items():
                if count.ravel().tolist() == [old]:
                    _refuse(m, node, x, axis, "its trip count")


# Operators that take a weight with an entry for each sample


@_rule(Concat)
def _concat(m: Mender, op: Concat, node: Node, first: Value) -> None:
    """A weight that is joined to one sample, such as a class token, is joined to each."""
    x = next((value for value in node.reads() if _changed(m, value)), first)
    weights = [value for value in node.reads() if m.is_weight(value)]
    for axis, (old, _) in _changed(m, x).items():
        if weights and old == 1 and axis not in _changed(m, x, op.axis) and (m.is_batch or axis == 0):
            batch = _size(m, node, x, axis)
            node.inputs = [_for_each_sample(m, node, v, axis, batch) if v in weights else v for v in node.reads()]


@_rule(Recurrent, ReverseSequence, GridSample)
def _per_sample(m: Mender, op: Recurrent | ReverseSequence | GridSample, node: Node, x: Value) -> None:
    """Lengths, initial states and grids. Inference does not compare their batch with the input's."""
    batch, time, axes = 0, -1, {1: 0}
    if isinstance(op, Recurrent):
        batch, time, axes = 1 - op.layout, op.layout, {4: 0, 5: 1 - op.layout, 6: 1 - op.layout}
    elif isinstance(op, ReverseSequence):
        batch, time = op.batch_axis, op.time_axis
    inputs, changed = list(node.inputs), _changed(m, x)
    for position, value in ((i, value) for i, value in enumerate(inputs) if value and i in axes):
        if time in changed and position == min(axes) and m.is_weight(value):
            _refuse(m, node, x, time, "its constant length")
        if batch in changed and (value.shape or ())[axes[position] :][:1] == changed[batch][:1]:
            if changed[batch][0] != 1 or not m.is_weight(value):
                _refuse(m, node, x, batch, f"its input {value.name!r}")
            inputs[position] = _for_each_sample(m, node, value, axes[position], _size(m, node, x, batch))
    node.inputs = inputs


@_rule(RoiAlign, MaxRoiPool)
def _regions(m: Mender, op: RoiAlign | MaxRoiPool, node: Node, x: Value) -> None:
    if _changed(m, x, 0) and (samples := node.inputs[-1]) and m.is_weight(samples):
        _refuse(m, node, x, 0, "the sample that each region names")
