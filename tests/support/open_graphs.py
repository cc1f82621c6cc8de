"""Seeded random graphs whose inputs have open axes, with streams of feeds for them."""

import math
import random

import numpy as np

import aidge_onnx as ax
from aidge_onnx import ops
from tests.support.random_graphs import SIZES

LENGTHS = 0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 11, 13, 15, 16, 17, 23, 31, 32, 33, 37, 67
END = 2**63 - 1


class OpenGraph:
    """Every open axis is named "n", as a sloppy exporter would have it. Its numbers stay near 1."""

    def __init__(self, seed, length=6):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.graph = ax.Graph()
        rank = self.random.choice([3, 4, 4])
        self.axes = [self.random.choice([1, None]), self.random.choice(SIZES), *[None] * (rank - 2)]
        if self.random.random() < 0.3:
            self.axes[self.random.randrange(2, rank)] = self.random.choice(SIZES[:10])
        declared = [size or "n" for size in self.axes]
        self.values = [self.graph.add_input(name, "float32", declared) for name in "yx"]
        self._samples = [self._feeds([size or n + i for i, size in enumerate(self.axes)]) for n in (4, 9)]
        self._shapes = {value: [feeds[value.name].shape for feeds in self._samples] for value in self.values}
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.values) < length + 2:
            x = self.random.choice(self.values[-2:] + self.values[-1:])
            shape = [a if a == b else None for a, b in zip(*self._shapes[x], strict=True)]
            if (y := self.random.choice(moves)(x, shape)) and self._runs(y):
                self.values.append(y)
        self.graph.outputs = list(dict.fromkeys([self.values[-1], self.random.choice(self.values[2:])]))
        self.graph.prune()

    def stream(self, calls):
        """The first two are of the sizes that it was built with, and the others may be any."""
        yield from self._samples
        for _ in range(calls - 2):
            sizes = [size or self.random.choice(LENGTHS[:7] if i == 0 else LENGTHS) for i, size in enumerate(self.axes)]
            yield self._feeds(sizes)

    def _feeds(self, shape):
        return {name: self.array(shape) for name in "xy"}

    def _runs(self, y):
        self.graph.outputs = [y]
        try:
            shapes = [ax.Scheduler(self.graph, "reference").forward(feeds)[y.name].shape for feeds in self._samples]
        except ax.AidgeError:
            return False
        self._shapes[y] = shapes
        return all(0 < math.prod(shape) < 60_000 and len(shape) == len(self.axes) for shape in shapes)

    def array(self, shape, scale=1.0):
        return np.asarray(self.numbers.standard_normal(shape) * scale, np.float32)

    def ints(self, low, high, count):
        return [self.random.randint(low, high) for _ in range(count)]

    def size(self, x, axis):
        """As a vector of one."""
        return self.graph.add(ops.Gather(), self.graph.add(ops.Shape(), x), [axis])

    def positions(self, x, axis):
        """0, 1, 2 and so on, along that axis."""
        g, later = self.graph, len(self.axes) - 1 - axis
        counted = g.add(ops.Range(), np.array(0), g.add(ops.Squeeze(), self.size(x, axis)), np.array(1))
        return g.add(ops.Reshape([-1, *[1] * later]), counted)

    def like(self, x):
        return self.random.choice([v for v in self.values if self._shapes[v] == self._shapes[x]])

    def add_activation(self, x, shape):
        return self.graph.add(self.random.choice([ax.ReLU(), ops.Tanh(), ops.Gelu(), ops.Sin(), ops.Trilu()]), x)

    def add_arithmetic(self, x, shape):
        other = self.random.choice([self.like(x), self.array([self.random.choice([1, size or 1]) for size in shape])])
        return self.graph.add(self.random.choice([ops.Add(), ops.Sub(), ops.Max()]), x, other)

    def add_mask(self, x, shape):
        g, (first, second) = self.graph, self.random.sample(range(len(shape)), 2)
        mask = g.add(ops.LessOrEqual(), self.positions(x, first), self.positions(x, second))
        return g.add(ops.Where(), mask, x, g.add(ops.ConstantOfShape(np.float32([0.5])), g.add(ops.Shape(), x)))

    def add_table(self, x, shape):
        """As positions are embedded."""
        axis = self.random.randrange(len(shape))
        table = self.array([40, *[1] * (len(shape) - 1 - axis)])
        return self.graph.add(ops.Add(), x, self.graph.add(ops.Slice(), table, [0], self.size(x, axis), [0]))

    def add_slice(self, x, shape):
        axis, step = self.random.randrange(len(shape)), self.random.choice([1, 1, 2, 3, -1, -2, 5])
        start, end = self.random.choice([0, 0, 1, 2, -3]), self.random.choice([END, END, -1, 6])
        if self.random.random() < 0.2:
            return self.graph.add(ops.Slice(), x, self.graph.add(ops.Div(), self.size(x, axis), [2]), [END], [axis])
        return self.graph.add(ax.Slice(*([[start], [end]] if step > 0 else [[~start], [-end]]), [axis], [step]), x)

    def add_split(self, x, shape):
        parts = self.graph.add_node(ops.Split(self.random.randrange(len(shape)), num_outputs=2), [x], 2)
        return self.random.choice(parts.results)

    def add_transpose(self, x, shape):
        return self.graph.add(ops.Transpose(self.random.sample(range(len(shape)), len(shape))), x)

    def add_reshape(self, x, shape):
        axis, g = self.random.randrange(len(shape) - 1), self.graph
        pair = self.random.choice([[[1], [-1]], [self.size(x, axis + 1), self.size(x, axis)], [[-1], [2]]])
        sizes = [self.size(x, i) for i in range(len(shape))]
        return g.add(ops.Reshape(), x, g.add(ops.Concat(0), *sizes[:axis], *pair, *sizes[axis + 2 :]))

    def add_concat(self, x, shape):
        pieces = [x, self.like(x), self.add_activation(x, shape)]
        return self.graph.add(ops.Concat(self.random.randrange(len(shape))), *self.random.sample(pieces, 2))

    def add_tile(self, x, shape):
        return self.graph.add(ops.Tile(self.ints(1, 2, len(shape))), x)

    def add_pad(self, x, shape):
        g, mode = self.graph, self.random.choice(["constant", "reflect", "edge", "wrap"])
        if self.random.random() < 0.3:  # up to a multiple
            axis = self.random.randrange(len(shape))
            rest = g.add(ops.Mod(), g.add(ops.Neg(), self.size(x, axis)), [4])
            return g.add(ops.Pad(), x, g.add(ops.Concat(0), [0], rest), None, [axis])
        return g.add(ops.Pad(self.ints(-(mode == "constant"), 2, 2 * len(shape)), mode), x)

    def add_gather(self, x, shape):
        axis, g = self.random.randrange(len(shape)), self.graph
        backwards = g.add(ops.Sub(), np.array(-1), g.add(ops.Reshape([-1]), self.positions(x, axis)))
        return g.add(ops.Gather(axis), x, self.random.choice([backwards, [-1], [0, 1], self.ints(-2, 1, 3)]))

    def add_reduction(self, x, shape):
        axes = self.random.sample(range(len(shape)), self.random.choice([1, 1, 2, 3]))
        reduced = self.graph.add(self.random.choice([ops.ReduceMean, ops.ReduceMax])(axes), x)
        return self.graph.add(ops.Sub(), x, reduced)

    def add_softmax(self, x, shape):
        return self.graph.add(ops.Softmax(self.random.randrange(len(shape))), x)

    def add_normalization(self, x, shape):
        if shape[1] and self.random.random() < 0.5:
            return self.graph.add(ops.InstanceNormalization(epsilon=0.1), x, *self.array((2, shape[1])))
        return self.graph.add(ops.LayerNormalization(epsilon=0.1), x, self.array([shape[-1] or 1]))

    def add_matmul(self, x, shape):
        g, size = self.graph, self.random.choice(SIZES)
        if shape[-1] and self.random.random() < 0.6:
            return g.add(ops.MatMul(), x, self.array((shape[-1], size), shape[-1] ** -0.5))
        if shape[-2] and self.random.random() < 0.6:
            return g.add(ops.MatMul(), self.array((size, shape[-2]), shape[-2] ** -0.5), x)
        swapped = g.add(ops.Transpose([*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]), self.like(x))
        count = g.add(ops.Cast("float32"), self.size(x, len(shape) - 1))
        return g.add(ops.Div(), g.add(ops.MatMul(), x, swapped), count)

    add_another_matmul = add_matmul

    def add_attention(self, x, shape):
        if len(shape) != 4 or not shape[-1]:
            return None
        op, past = ops.Attention(is_causal=self.random.random() < 0.5), [self.like(x)] * self.random.choice([0, 2])
        inputs = [x, self.like(x), self.like(x), *([None, *past] if past else [])]
        return self.random.choice(self.graph.add_node(op, inputs, 1 + len(past)).results)

    def add_recurrence(self, x, shape):
        if len(shape) != 3 or not shape[-1]:
            return None
        op, hidden = self.random.choice([ops.LSTM, ops.GRU]), self.random.choice(SIZES[:9])
        op = op(hidden_size=hidden, direction=self.random.choice(["forward", "reverse"]))
        weights = (self.array((1, op.gates * hidden, size), size**-0.5) for size in (shape[-1], hidden))
        return self.graph.add(ops.Squeeze([1]), self.graph.add(op, x, *weights))

    def window(self, rank):
        kernel = self.ints(1, 3, rank)
        placed = {"kernel_shape": kernel, "strides": self.ints(1, self.random.choice([1, 2, 3]), rank)}
        if self.random.random() < 0.25:
            return placed | {"auto_pad": self.random.choice(["SAME_UPPER", "SAME_LOWER"])}
        return placed | {"pads": [self.random.randint(0, size - 1) for size in kernel * 2]}

    def add_conv(self, x, shape):
        if not shape[1]:
            return None
        window, group = self.window(len(shape) - 2), self.random.choice([1, 1, shape[1]])
        inputs, outputs = shape[1] // group, self.random.choice(SIZES if group < 4 else [1, 1, 2])
        scale, bias = (inputs * math.prod(window["kernel_shape"])) ** -0.5, self.array(outputs * group)
        if self.random.random() < 0.25:
            w = self.array((shape[1], outputs, *window["kernel_shape"]), scale)
            return self.graph.add(ops.ConvTranspose(group=group, **window), x, w, bias)
        w = self.array((outputs * group, inputs, *window["kernel_shape"]), scale)
        return self.graph.add(ops.Conv(group=group, **window), x, w, bias)

    add_another_conv = add_conv

    def add_pool(self, x, shape):
        pool = self.random.choice([ops.MaxPool, ops.AveragePool])
        return self.graph.add(pool(**self.window(len(shape) - 2), ceil_mode=self.random.random() < 0.3), x)

    def add_resize(self, x, shape):
        g, op = self.graph, ops.Resize(self.random.choice(["nearest", "linear", "cubic"]))
        scales = np.float32([1, 1, *(self.random.choice([0.5, 0.7, 1, 2, 2]) for _ in shape[2:])])
        if self.random.random() < 0.5:
            return g.add(op, x, None, scales)
        sizes = g.add(ops.Ceil(), g.add(ops.Mul(), g.add(ops.Cast("float32"), g.add(ops.Shape(), x)), scales))
        return g.add(op, x, None, None, g.add(ops.Cast("int64"), sizes))
