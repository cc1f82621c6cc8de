"""Seeded random graphs that mix what the cpu backend fuses, tiles and lays out."""

import math
import random

import numpy as np

import aidge_onnx as ax
from aidge_onnx import ops

SIZES = 1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 33


class RandomGraph:
    """`graph` has about `length` operators and takes `feeds`. Its numbers stay near 1, so one tolerance serves."""

    def __init__(self, seed, length=8):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.feeds, self.values = ax.Graph(), {}, []
        spatial = [self.random.choice(SIZES[:11]) for _ in range(self.random.choice([1, 2, 2, 2]))]
        self.values.append(self.input((self.random.choice([1, 1, 2]), self.random.choice(SIZES), *spatial)))
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.values) <= length:
            x = self.random.choice(self.values[-2:] + self.values[-1:])
            if y := self.random.choice(moves)(x, x.shape):
                ax.infer_types(self.graph)
                self.values += [y] if 0 < math.prod(y.shape) < 40_000 else []
        for value in dict.fromkeys([self.values[-1], self.random.choice(self.values[1:])]):
            self.graph.add_output(value)

    def array(self, shape, scale=1.0):
        return np.asarray(self.numbers.standard_normal(shape) * scale, np.float32)

    def input(self, shape, data=None):
        data = self.array(shape) if data is None else data
        self.feeds[name := f"x{len(self.feeds)}"] = data
        return self.graph.add_input(name, data.dtype, shape)

    def operand(self, shape, scale=1.0):
        data = self.array(shape, scale)
        return data if self.random.random() < 0.75 else self.input(shape, data)

    def ints(self, low, high, count):
        return [self.random.randint(low, high) for _ in range(count)]

    def add_activation(self, x, shape):
        choices = ax.ReLU(), ax.LeakyReLU(0.1), ops.Tanh(), ops.Sigmoid(), ops.Gelu(), ops.Clip(-1, 2), ops.Softplus()
        return self.graph.add(self.random.choice(choices), x)

    def add_arithmetic(self, x, shape):
        broadcast = [self.random.choice([1, size]) for size in shape[self.random.randint(0, len(shape)) :]]
        other = self.random.choice([*(v for v in self.values if v.shape == shape), self.operand(broadcast)])
        return self.graph.add(self.random.choice([ops.Add(), ops.Sub(), ops.Max()]), *self.random.sample([x, other], 2))

    def add_gate(self, x, shape):
        return self.graph.add(ops.Mul(), x, self.graph.add(ops.Sigmoid(), x))

    def add_slice(self, x, shape):
        axis, step = self.random.randrange(len(shape)), self.random.choice([1, 1, 2, 3, -1, -2, 5])
        start = self.random.randrange(-(-shape[axis] // 2))
        return self.graph.add(ax.Slice([start if step > 0 else -1 - start], [step * 999], [axis], [step]), x)

    def add_transpose(self, x, shape):
        return self.graph.add(ops.Transpose(self.random.sample(range(len(shape)), len(shape))), x)

    def add_reshape(self, x, shape):
        axis = self.random.randrange(len(shape) - 1)
        size = shape[axis] * shape[axis + 1]
        part = self.random.choice([n for n in range(1, size + 1) if size % n == 0])
        return self.graph.add(ops.Reshape([*shape[:axis], part, size // part, *shape[axis + 2 :]]), x)

    def add_concat(self, x, shape):
        others = [v for v in self.values if v.shape == shape] + [self.add_activation(x, shape)]
        return self.graph.add(ops.Concat(self.random.randrange(len(shape))), x, *self.random.sample(others, 2))

    def add_pad(self, x, shape):
        pads = [self.random.randint(0, min(size - 1, 2)) for size in shape * 2]
        return self.graph.add(ops.Pad(pads, self.random.choice(["constant", "reflect", "edge", "wrap"])), x)

    def add_gather(self, x, shape):
        axis = self.random.randrange(len(shape))
        indices = self.numbers.integers(-shape[axis], shape[axis], self.random.choice(SIZES[:8]))
        given = indices if self.random.random() < 0.5 else self.input(indices.shape, indices)
        return self.graph.add(ops.Gather(axis), x, given)

    def add_reduction(self, x, shape):
        axes = self.random.sample(range(len(shape)), self.random.choice([1, 1, 2]))
        reduced = self.graph.add(self.random.choice([ops.ReduceMean, ops.ReduceMax])(axes), x)
        return self.graph.add(ops.Sub(), x, reduced)

    def add_softmax(self, x, shape):
        return self.graph.add(ops.Softmax(self.random.randrange(len(shape))), x)

    def add_normalization(self, x, shape):
        if self.random.random() < 0.5:
            return self.graph.add(ops.LayerNormalization(epsilon=0.1), x, self.operand(shape[-1:]))
        return self.graph.add(ops.BatchNormalization(), x, *self.array((3, shape[1])), 1 + self.array(shape[1]) ** 2)

    def add_matmul(self, x, shape):
        size, batch = self.random.choice(SIZES), shape[self.random.randint(0, len(shape) - 2) : -2]
        if self.random.random() < 0.3:
            return self.graph.add(ops.MatMul(), self.operand((*batch, size, shape[-2]), shape[-2] ** -0.5), x)
        return self.graph.add(ops.MatMul(), x, self.operand((*batch, shape[-1], size), shape[-1] ** -0.5))

    def window(self, shape):
        rank = len(shape) - 2
        kernel, dilations = self.ints(1, 3, rank), self.ints(1, self.random.choice([1, 2]), rank)
        pads = [self.random.randint(0, size - 1) for size in kernel * 2]
        fits = all(n >= (k - 1) * d + 1 for n, k, d in zip(shape[2:], kernel, dilations, strict=True))
        return fits and {"kernel_shape": kernel, "strides": self.ints(1, 2, rank), "pads": pads, "dilations": dilations}

    def add_conv(self, x, shape):
        if not (window := self.window(shape)):
            return None
        group = self.random.choice([1, 1, shape[1], next(n for n in (3, 2, 1) if shape[1] % n == 0)])
        inputs, outputs = shape[1] // group, self.random.choice(SIZES if group < 4 else [1, 1, 2])
        scale, bias = (inputs * math.prod(window["kernel_shape"])) ** -0.5, self.operand((outputs * group,))
        if self.random.random() < 0.25:
            w = self.operand((shape[1], outputs, *window["kernel_shape"]), scale)
            return self.graph.add(ops.ConvTranspose(group=group, **window), x, w, bias)
        w = self.operand((outputs * group, inputs, *window["kernel_shape"]), scale)
        return self.graph.add(ops.Conv(group=group, **window), x, w, bias)

    add_another_conv = add_conv

    def add_pool(self, x, shape):
        window, pool = self.window(shape), self.random.choice([ops.MaxPool, ops.AveragePool])
        return window and self.graph.add(pool(**window | {"dilations": None}, ceil_mode=self.random.random() < 0.3), x)

    def add_resize(self, x, shape):
        sizes = [*shape[:2], *(self.random.randint(1, 2 * size) for size in shape[2:])]
        return self.graph.add(ops.Resize(self.random.choice(["nearest", "linear", "cubic"]), sizes=sizes), x)
