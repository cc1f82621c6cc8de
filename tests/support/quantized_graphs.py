"""Seeded graphs of quantized layers with open sizes, on which every backend must give the same integers."""

import math
import random

import numpy as np

import aidge_onnx as ax
from aidge_onnx import ops

CHANNELS = 1, 2, 3, 4, 7, 8, 12, 16, 21, 32, 70


class QuantizedGraph:
    def __init__(self, seed):
        self.choices, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.makers = ax.Graph(), {}
        self.in_powers = self.chance(0.2)
        self.graph.add_output(self.pick(self.conv_integer, self.matmul_integer, self.picture, self.sentence)())

    def stream(self, length):
        for _ in range(length):
            sizes = {name: self.pick(5, 6, 7, 8, 19, 33) for name in "hwk"} | {"n": self.pick(1, 2, 3)}
            yield {name: make(sizes) for name, make in self.makers.items()}

    def pick(self, *options):
        return self.choices.choice(options)

    def chance(self, probability):
        return self.choices.random() < probability

    def add(self, op, *inputs):
        return self.graph.add(op, *inputs)

    def dtype(self):
        return np.dtype(self.pick("int8", "uint8"))

    def codes(self, dtype, shape=()):
        """A third lie at the ends of the range, where a sum of two products would saturate 16 bits."""
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        spare = (high - low) // 4
        return np.asarray(self.numbers.integers(low - spare, high + spare, shape).clip(low, high), dtype)

    def given(self, dtype, shape):
        def make(sizes):
            dims = [sizes.get(size, size) for size in shape]
            return self.numbers.normal(0.3, 1, dims).astype(dtype) if dtype == "float32" else self.codes(dtype, dims)

        self.makers[name := f"x{len(self.makers)}"] = make
        return self.graph.add_input(name, dtype, shape)

    def operand(self, dtype, shape):
        is_open = any(isinstance(size, str) for size in shape)
        return self.given(dtype, shape) if is_open or self.chance(0.3) else self.codes(dtype, shape)

    def zero_point(self, dtype, *shape):
        if self.chance(0.6):
            return self.operand(dtype, self.pick((), shape))
        return self.pick(None, np.array(128 * (dtype == "uint8"), dtype))

    def quantized(self, shape):
        """Codes in some layout, and their zero point."""
        order = self.choices.sample(range(len(shape)), len(shape))
        stored, is_dynamic = [shape[axis] for axis in order], self.chance(0.3)
        x = self.given("float32" if is_dynamic else (dtype := self.dtype()), stored)
        x = self.add(ops.Transpose(np.argsort(order).tolist()), x)
        if not is_dynamic:
            return x, self.zero_point(dtype)
        x = self.pick(x, self.add(ax.ReLU(), x), self.add(ops.Neg(), self.add(ops.Abs(), x)))
        codes, scale, zero = self.graph.add_node(ops.DynamicQuantizeLinear(), [x], 3).results
        self.graph.add_output(scale)
        return codes, zero

    def filters(self, channels, rank):
        """The fields of a convolution that keeps at least one pixel, and the shape of its weights."""
        groups = self.pick(1, 1, channels, self.pick(*(n for n in range(1, channels + 1) if channels % n == 0)))
        kernel, strides = ([self.pick(*options) for _ in range(rank)] for options in ((1, 2, 3), (1, 1, 2)))
        pads = [self.pick(n // 2, n // 2, n - 1) for n in kernel * 2]
        shape = groups * self.pick(*(CHANNELS if groups == 1 else (1, 1, 2, 5))), channels // groups, *kernel
        return {"group": groups, "strides": strides, "pads": pads}, shape

    def conv_integer(self):
        channels, rank, dtype = self.pick(*CHANNELS), self.pick(1, 2, 2), self.dtype()
        (x, zero), (fields, shape) = self.quantized(["n", channels, *"hw"[:rank]]), self.filters(channels, rank)
        op = ops.ConvInteger(**fields, dilations=[self.pick(1, 2)] * rank)
        return self.add(op, x, self.operand(dtype, shape), zero, self.zero_point(dtype, shape[0]))

    def matmul_integer(self):
        depth, columns, dtype = self.pick(*CHANNELS, 300, "k", "k"), self.pick(*CHANNELS, 260, "w"), self.dtype()
        if depth != "k" and self.chance(0.2):  # the weights come first
            x, w = self.codes(dtype, (self.pick(*CHANNELS), depth)), self.quantized([depth, columns])
            return self.add(ops.MatMulInteger(), x, w[0], self.zero_point(dtype), w[1])
        x, zero = self.quantized([*self.pick([], ["h"], [1], ["n", "h"]), depth])
        batch = self.pick([], [], ["n"])
        if self.chance(0.3):
            w = self.add(ops.Transpose(), self.operand(dtype, [columns, depth]))
        else:
            w = self.operand(dtype, [*batch, depth, columns])
        return self.add(ops.MatMulInteger(), x, w, zero, self.zero_point(dtype, columns))

    # Groups between DequantizeLinear and QuantizeLinear

    def scales(self, size, shape=()):
        scales = self.numbers.uniform(0.5, 2, shape) * size
        return np.asarray(2 ** np.rint(np.log2(scales)) if self.in_powers else scales, np.float32)

    def rounded(self, y):
        if not hasattr(self, "encoding") or self.chance(0.7):
            dtype = self.dtype()
            self.encoding = self.scales(1 / 32), self.codes(dtype) // 2
        codes = self.add(ops.QuantizeLinear(), y, *self.encoding)
        return self.add(ops.DequantizeLinear(), codes, *self.encoding)

    def layer(self, op, x, shape, axis):
        x_scale, dtype, each = x.producer.inputs[1].constant, self.dtype(), self.pick((), shape[axis : axis + 1])
        scales = self.scales(0.01 / math.sqrt(math.prod(shape) / shape[axis]), each)
        zeros = self.pick(self.codes(dtype, each), np.full(each, 128 * (dtype == "uint8"), dtype))
        w = self.add(ops.DequantizeLinear(axis=axis), self.codes(dtype, shape), scales, zeros)
        whole = self.numbers.integers(-9000, 9000, shape[axis], np.int32)
        whole[0] = self.pick(0, 0, 2**31 - 1, -(2**31))
        in_sums = self.add(ops.DequantizeLinear(axis=0), whole, np.asarray(scales * x_scale))
        bias = self.pick(None, in_sums, in_sums, self.numbers.normal(size=shape[axis]).astype(np.float32))
        if isinstance(op, ops.MatMul):
            y = self.add(op, x, w) if bias is None else self.add(ops.Add(), self.add(op, x, w), bias)
        else:
            y = self.add(op, x, w, bias)
        return self.rounded(self.add(ax.ReLU(), y) if self.chance(0.3) else y)

    def pointwise(self, x):
        op = self.pick(ops.Add(), ops.Sub(), ops.Mul(), ax.LeakyReLU(0.1), ax.ReLU(), ops.Tanh())
        other = [self.rounded(self.add(ops.Neg(), x))] if isinstance(op, ops.Add | ops.Sub | ops.Mul) else []
        return self.rounded(self.add(op, x, *other))

    def picture(self):
        channels = self.pick(*CHANNELS)
        x = self.rounded(self.given("float32", ["n", channels, "h", "w"]))
        for _ in range(2):
            fields, shape = self.filters(channels, 2)
            x, channels = self.layer(ops.Conv(**fields), x, shape, 0), shape[0]
            kind = self.pick("pointwise", "pool", "concat", "pad", "resize", None)
            if kind == "pointwise":
                x = self.pointwise(x)
            elif kind == "pool":
                x = self.rounded(self.add(ops.MaxPool(kernel_shape=[3, 3], pads=[1] * 4), x))
            elif kind == "concat":
                x, channels = self.rounded(self.add(ops.Concat(axis=1), x, self.pointwise(x))), 2 * channels
            elif kind == "pad":
                x = self.rounded(self.add(ops.Pad(), x, [0, 0, 1, 0, 0, 0, 2, 1], np.float32(0.4)))
            elif kind == "resize":
                op = ops.Resize(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
                x = self.rounded(self.add(op, x, None, np.float32([1, 1, 2, 2])))
        return x

    def sentence(self):
        depth, width, is_flipped = self.pick(*CHANNELS), self.pick(*CHANNELS), self.chance(0.5)
        x = self.rounded(self.given("float32", ["h", depth]))
        q = self.layer(ops.Gemm(transB=True), x, (width, depth), 0)
        k = self.pointwise(self.layer(ops.MatMul(), x, (depth, width), 1))
        scores = self.rounded(self.add(ops.MatMul(), q, self.add(ops.Transpose(), k)))
        return self.rounded(self.add(ops.Gemm(transA=is_flipped), scores, x))
