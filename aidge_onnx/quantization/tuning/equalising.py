"""Evening out the channels of a tensor, which have to share one scale.

A layer multiplies each channel of its result by a gain, and the layers that read it divide by that. Between them lie
only nodes that a positive factor passes through, so the graph computes what it did.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.registry import FORWARD, REFERENCE
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.fixed_point import REARRANGING
from aidge_onnx.quantization.calibration import Format, as_read, covering_exponent, slope_read
from aidge_onnx.quantization.samples import Probe, Sample
from aidge_onnx.quantization.selection import data_inputs, pads_with_zeros
from aidge_onnx.quantization.tuning.weights import Filters

_POOLS = ops.MaxPool, ops.AveragePool, ops.GlobalMaxPool, ops.GlobalAveragePool
_FIXED = 0
"""The number of every channel whose gain must be 1."""
_BY_RANGE, _BY_READERS = 0.75, 0.25
"""How far gains go. All the way would leave the readers' weights as uneven as the channels were."""
_MARGIN, _SWING = 1.5, 0.5
"""A channel is only raised if it is weaker than the strongest by this factor, and so is this share of its swing."""
_WEAKEST = 1 / 64
"""No channel counts as a smaller share of the strongest."""
_SWEEPS = 3


class _Sets:
    """Of numbers, each known by its least."""

    def __init__(self) -> None:
        self.parents = [_FIXED]

    def new(self, count: int) -> Array:
        self.parents += range(len(self.parents), len(self.parents) + count)
        return np.array(self.parents[-count:])

    def find(self, number: int) -> int:
        while (parent := self.parents[number]) != number:
            self.parents[number] = self.parents[parent]
            number = parent
        return number

    def join(self, first: Array | int, second: Array | int) -> None:
        for pair in np.broadcast(first, second):
            low, high = sorted(map(self.find, pair))
            self.parents[high] = low

    def roots(self) -> Array:
        return np.array([self.find(number) for number in range(len(self.parents))])


class _Channels:
    """Numbers the channels that layers give, and follows each to wherever its elements go."""

    def __init__(self, graph: Graph, nodes: Container[Node], shapes: Mapping[Value, tuple[int, ...]]) -> None:
        self.shapes, self.sets, self.layers = shapes, _Sets(), list[Filters]()
        self.numbers: dict[Value, Array] = {}
        """They broadcast to the value's shape."""
        for node in graph.nodes:
            found = self._through(node) if node in nodes and node.results[0].dtype == FLOAT32 else None
            if found and all(self._is_static(value, x) for value, x in zip(node.results, found, strict=True)):
                self.numbers |= zip(node.results, found, strict=True)
            else:
                self._fix(list(node.reads()))
        self._fix(graph.outputs)
        roots = self.sets.roots()
        self.numbers = {value: roots[x] for value, x in self.numbers.items()}

    def _fix(self, values: Sequence[Value]) -> None:
        for value in filter(self.numbers.__contains__, values):
            self.sets.join(np.unique(self.numbers[value]), _FIXED)

    def _is_static(self, value: Value, numbers: Array) -> bool:
        """Whether the numbers hold for inputs of other shapes too."""
        dims = value.shape or [None] * numbers.ndim
        return all(size in (1, dim) for size, dim in zip(numbers.shape, dims, strict=True))

    def of(self, value: Value) -> Array:
        return self.numbers.get(value, np.full([1] * len(self.shapes.get(value, value.shape or ())), _FIXED))

    def is_by_channel(self, value: Value) -> bool:
        return self.of(value).ndim > 1 and self.of(value).size == self.of(value).shape[1]

    def _through(self, node: Node) -> list[Array] | None:
        op, given, y = node.op, data_inputs(node), node.results[0]
        x, rank = given[0], len(self.shapes[y])
        if filters := Filters.of(node):
            if not filters.is_tunable or (rank != 2 and not isinstance(op, ops.Conv)):
                return None
            self._fix([] if self.is_by_channel(x) else [x])
            self.layers.append(filters)
            return [self.sets.new(filters.channels).reshape(1, -1, *[1] * (rank - 2))]
        if not any(map(self.numbers.__contains__, given)):
            return None
        if any(value.fixed is None for value in node.reads() if value not in given):
            return None
        if isinstance(op, ops.ReLU | ops.LeakyReLU):
            return [self.of(x)]
        if isinstance(op, ops.Add) and op.axis is None and all(self.of(v).shape == self.of(x).shape for v in given):
            self.sets.join(self.of(x), self.of(given[1]))
            return [self.of(x)]
        if isinstance(op, (*REARRANGING, ops.Concat)):
            spread = [
                np.broadcast_to(self.of(v).astype(FLOAT32), self.shapes[v] if v.constant is None else v.constant.shape)
                for v in given
            ]
            settings = [value and value.fixed for value in node.inputs[len(given) :]]
            moved = FORWARD.find(node, REFERENCE).run(node, [*spread, *settings])
            return [_compact(each).astype(int) for each in moved if each is not None]
        if self.is_by_channel(x) and self._keeps_channels_apart(node, x, y):
            return [self.of(x).reshape(1, -1, *[1] * (rank - 2))]
        return None

    def _keeps_channels_apart(self, node: Node, x: Value, y: Value) -> bool:
        op, rank = node.op, len(self.shapes[x])
        settings = [value.fixed if value else None for value in (*node.inputs[1:], None, None, None)]
        if isinstance(op, ops.ReduceMean):
            return settings[0] is not None and settings[0].size > 0 and bool((settings[0] % rank > 1).all())
        if pads_with_zeros(node):
            return settings[0] is not None and settings[2] is None and not settings[0][[1, rank + 1]].any()
        if isinstance(op, ops.Resize):
            is_plain = op.coordinate_transformation_mode != "tf_crop_and_resize"
            return is_plain and self.shapes[x][:2] == self.shapes[y][:2]
        return isinstance(op, _POOLS)


def _compact(x: Array) -> Array:
    """Without the axes along which it does not change."""
    for axis in reversed(range(x.ndim)):
        if x.size and (x == (first := x.take([0], axis))).all():
            x = first
    return x


def equalise(graph: Graph, nodes: Sequence[Node], probe: Probe, samples: Sequence[Sample], format: Format) -> None:
    """Changes the weights of these nodes, and gives each value that then differs its `gain`."""
    shapes = {value: x.shape for value, x in next(probe.over(samples)).items()}
    channels = _Channels(graph, set(nodes), shapes)
    if not any(numbers.any() for numbers in channels.numbers.values()):
        return
    peaks = _peaks(channels, probe, samples)
    gains, regions = np.ones(len(channels.sets.parents)), _regions(channels)
    for _ in range(_SWEEPS):
        for values in regions:
            _even_out(values, channels, peaks, gains, format)
    for filters in channels.layers:
        _apply(filters, channels, gains)
    for value, numbers in channels.numbers.items():
        value.gain = gains[numbers].astype(FLOAT32) if (gains[numbers] != 1).any() else None


def _peaks(channels: _Channels, probe: Probe, samples: Sequence[Sample]) -> dict[Value, tuple[Array, Array]]:
    """For each channel of the values that are calculated: the most that it reached, and the most that it may reach.

    A channel that no sample woke has still swung below zero, and other inputs may swing it as far upwards.
    """
    sums = ops.Conv, ops.Gemm, ops.MatMul, ops.Add
    ends = {
        value: (np.full(x.shape, np.inf), np.full(x.shape, -np.inf))
        for value, x in channels.numbers.items()
        if value.producer and isinstance(value.producer.op, sums)
    }
    for tensors in probe.over(samples):
        for value, (low, high) in ends.items():
            axes = tuple(axis for axis, size in enumerate(low.shape) if size == 1)
            np.minimum(low, tensors[value].min(axes, keepdims=True, initial=np.inf), out=low)
            np.maximum(high, tensors[value].max(axes, keepdims=True, initial=-np.inf), out=high)
    peaks = {}
    for value, (low, high) in ends.items():
        reached = np.maximum(as_read(value, high), -as_read(value, low) * slope_read(value) ** 0.5).clip(0)
        peaks[value] = reached, np.maximum(reached, _SWING * (high - low))
    return peaks


def _regions(channels: _Channels) -> list[list[Value]]:
    """Values that share channels."""
    sets, regions = _Sets(), defaultdict(list)
    sets.new(len(channels.sets.parents))
    free = {value: np.unique(x[x != _FIXED]) for value, x in channels.numbers.items() if x.any()}
    for numbers in free.values():
        sets.join(numbers, numbers[0])
    for value, numbers in free.items():
        regions[sets.find(numbers[0])].append(value)
    return list(regions.values())


def _even_out(
    values: list[Value], channels: _Channels, peaks: Mapping[Value, tuple[Array, Array]], gains: Array, format: Format
) -> None:
    ranges, reaches, rows, columns = np.zeros((4, len(gains)))
    for value in filter(peaks.__contains__, values):
        np.maximum.at(ranges, channels.of(value), peaks[value][0])
        np.maximum.at(reaches, channels.of(value), peaks[value][1])
    free = np.unique(np.concatenate([channels.of(value).ravel() for value in values]))
    has_fixed, free = free[0] == _FIXED, free[free != _FIXED]
    if not (np.isfinite(ranges).all() and 2.0**-30 < ranges[free].max() < 2.0**30):
        return
    for filters in channels.layers:
        y, is_pow2 = filters.node.results[0], format.scheme == "pow2"
        if y in values and is_pow2:  # its filters share one scale too
            sizes = np.abs(_rescaled(filters, channels, gains)).max((2, 3)).ravel() / gains[channels.of(y).ravel()]
            np.maximum.at(rows, channels.of(y).ravel(), sizes / (sizes.max() or 1))
        if filters.x in values and (is_pow2 or filters.w.tensor.dims[1 - filters.axis] > 1):
            sizes = np.abs(_rescaled(filters, channels, gains)).max((1, 3)).ravel()
            numbers = np.broadcast_to(channels.of(filters.x).ravel(), sizes.shape)
            sizes = sizes * gains[numbers]
            np.maximum.at(columns, numbers, sizes / (sizes.max() or 1))
    strengths = np.clip(np.maximum(_MARGIN * reaches[free] / ranges[free].max(), rows[free]), _WEAKEST, 1)
    found = strengths**-_BY_RANGE
    if columns.any():  # a channel that its readers hardly weigh gains less
        found = np.maximum(found * np.maximum(columns[free], _WEAKEST) ** _BY_READERS, 1)
    peak = float(ranges.max())
    if format.scheme == "pow2" and not has_fixed:  # the peak may as well fill the codes
        peak = 0.999 * np.iinfo(format.dtype).max * 2.0 ** (covering_exponent(peak, format.dtype) or 0)
    if np.isfinite(found).all():
        gains[free] = found * peak / (found * ranges[free]).max()


def _rescaled(filters: Filters, channels: _Channels, gains: Array) -> Array:
    """[group, channel of the result, channel of the input, tap]."""
    groups, depth = filters.groups, filters.w.tensor.dims[1 - filters.axis]
    matrix = filters.matrix().reshape(groups, filters.channels // groups, depth, -1)
    before = gains[channels.of(filters.x)].ravel() if channels.is_by_channel(filters.x) else np.ones(1)
    after = gains[channels.of(filters.node.results[0])].reshape(groups, -1, 1, 1)
    return np.asarray(matrix * after / np.broadcast_to(before, groups * depth).reshape(groups, 1, depth, 1))


def _apply(filters: Filters, channels: _Channels, gains: Array) -> None:
    node, after = filters.node, gains[channels.of(filters.node.results[0])].ravel()
    if (after == 1).all() and (gains[channels.of(filters.x)] == 1).all():
        return
    matrix = _rescaled(filters, channels, gains).reshape(filters.groups, filters.channels // filters.groups, -1)
    changed = {filters.w: filters.tensor(matrix)}
    if filters.bias and filters.bias.constant is not None:
        changed[filters.bias] = filters.bias.constant.astype(FLOAT64) * after
    names = [node.graph.fresh_name(f"{value.name}_equalised") for value in changed]
    node.inputs = [filters.x, *map(node.graph.add_weight, names, (x.astype(FLOAT32) for x in changed.values()))]
