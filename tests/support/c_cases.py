"""Seeded graphs of one operator each, whose tensors lie in memory in all sorts of ways."""

import numpy as np

import aidge_onnx as ax
from aidge_onnx import ops

FAMILIES = {}


def family(function):
    FAMILIES[function.__name__] = function
    return function


def drawn(name, count, seed=0):
    """Pairs of a graph and its inputs."""
    cases = [Case([seed, number, len(name)]) for number in range(count)]
    for case in cases:
        results = FAMILIES[name](case)
        for y in results if isinstance(results, list) else [results]:
            case.graph.add_output(y)
    return [(case.graph, case.feeds) for case in cases]


class Case:
    def __init__(self, seed):
        self.random, self.graph, self.feeds = np.random.default_rng(seed), ax.Graph(), {}
        self.add = self.graph.add
        self.is_pow2, self.bits = self.chance(), self.pick(8, 8, 16)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share=0.5):
        return bool(self.random.random() < share)

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def numbers(self, count, low, high):
        return self.random.integers(low, high + 1, count).tolist()

    def shape(self, least=1, most=4):
        return self.numbers(self.number(least, most), 1, 5)

    def broadcast(self, shape):
        return [size if self.chance(0.7) else 1 for size in shape[self.number(0, len(shape)) * self.chance() :]]

    def array(self, shape, dtype="float32"):
        if (dtype := np.dtype(dtype)).kind in "iu":
            return np.asarray(self.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True))
        numbers = np.asarray(self.random.normal(size=shape))
        return np.asarray(numbers > 0) if dtype.kind == "b" else numbers.astype(dtype)

    def input(self, data):
        """It reaches the node as it is, transposed, or reversed and with gaps."""
        data, axis, order = np.asarray(data), None, None
        if data.ndim and self.chance(0.25):
            axis = self.number(0, data.ndim - 1)
            data = np.flip(data.repeat(2, axis), axis)
        if data.ndim > 1 and self.chance():
            data = data.transpose(order := self.random.permutation(data.ndim))
        x = self.graph.add_input(f"x{len(self.feeds)}", data.dtype, data.shape)
        self.feeds[x.name] = data.copy()
        x = x if order is None else self.add(ops.Transpose(np.argsort(order).tolist()), x)
        return x if axis is None else self.add(ops.Slice([-1], [-(2**62)], [axis], [-2]), x)

    def x(self, shape, dtype="float32"):
        return self.input(self.array(shape, dtype))

    def either(self, data, share=0.5):
        """A constant, or with this chance an input."""
        return self.input(data) if self.chance(share) else self.graph.literal(data)

    def window(self, rank, dilates=True):
        kernel, dilations = self.numbers(rank, 1, 4), self.numbers(rank, 1, 2 if dilates else 1)
        fields = {"kernel_shape": kernel, "strides": self.numbers(rank, 1, 3), "dilations": dilations}
        fields |= (
            {"pads": [self.number(0, k - 1) for k in kernel * 2]} if self.chance(0.8) else {"auto_pad": "SAME_UPPER"}
        )
        return [(k - 1) * d + self.number(1, 6) for k, d in zip(kernel, dilations, strict=True)], fields

    def conv(self):
        """The operator, and the shapes of its input and its weights."""
        sizes, fields = self.window(self.pick(1, 2, 2))
        groups, inputs, outputs = self.pick(
            (1, *self.numbers(2, 1, 9)), (self.number(2, 9), 1, 1), self.numbers(3, 1, 3)
        )
        shapes = (self.pick(1, 1, 2), groups * inputs, *sizes), (groups * outputs, inputs, *fields["kernel_shape"])
        return ops.Conv(group=groups, **fields), *shapes

    def encoding(self, reach=4.0, dtype=None):
        """A scale and a zero point for numbers up to about `reach`."""
        dtype = np.dtype(dtype or self.pick(*[f"int{self.bits}"] * 3, f"uint{self.bits}", "int8"))
        scale, middle = reach * 2 / 256**dtype.itemsize, (int(np.iinfo(dtype).max) + np.iinfo(dtype).min + 1) // 2
        if self.is_pow2:
            return np.float32(2.0 ** (np.round(np.log2(scale)) + self.number(-1, 1))), dtype.type(middle)
        return np.float32(scale * self.random.uniform(0.5, 2)), dtype.type(middle + self.number(-100, 100))

    def coded(self, shape, encoding=None, share=1.0):
        """Floats that are made from codes."""
        scale, zero = encoding = encoding or self.encoding()
        self.last_encoding = encoding
        return self.add(ops.DequantizeLinear(), self.either(self.array(shape, zero.dtype), share), scale, zero)

    def rounded(self, y, reach=4.0):
        if self.chance(0.3):
            y = self.add(self.pick(ops.ReLU(), ops.Clip(-1.0, 2.0)), y)
        keeps = reach == 4.0 and self.chance(0.3)
        return self.add(ops.QuantizeLinear(), y, *(self.last_encoding if keeps else self.encoding(reach)))

    def coded_weights(self, shape, axis):
        """Their floats, and those of a bias."""
        x_scale, (scale, zero) = self.last_encoding[0], self.encoding(1.0)
        zero = zero if self.chance(0.2) else zero.dtype.type(0)
        if self.chance():
            scale, zero = scale * 2 ** np.float32(self.numbers(shape[axis], -1, 0)), np.full(shape[axis], zero)
        w = self.add(ops.DequantizeLinear(axis), self.either(self.array(shape, zero.dtype), 0.1), scale, zero)
        steps = np.int32(self.numbers(shape[axis], -9999, 9999))
        bias = self.add(ops.DequantizeLinear(0), steps, x_scale * scale)
        return w, self.pick(bias, bias, bias, None, None if self.is_pow2 else self.array(shape[axis]))


def _epilogue(c, y, channels, rank, axis):
    shape = [channels, *[1] * (rank - axis - 1)]
    for _ in range(c.number(0, 3)):
        match c.number(0, 4):
            case 0 if axis == 1:
                y = c.add(ops.BatchNormalization(), y, *c.array((3, channels)), c.array(channels) ** 2 + 0.5)
            case 1 | 2:
                y = c.add(c.pick(ops.Add(), ops.Mul()), *[y, c.array(c.pick(shape, shape, []))][:: c.pick(1, -1)])
            case 3:
                y = c.add(c.pick(ops.ReLU(), ops.Clip(-0.5, 1.0), ops.LeakyReLU(0.1)), y)
    return y


def _padded(c, x, rank):
    pads = [0, 0, *c.numbers(rank - 2, 0, 3), 0, 0, *c.numbers(rank - 2, 0, 3)]
    return c.add(ops.Pad(pads, c.pick("constant", "constant", "edge"), c.pick(None, None, 0.5)), x)


@family
def convolutions(c):
    op, x, w = c.conv()
    bias = c.either(c.array(w[0]), 0.1) if c.chance() else None
    image = _padded(c, c.x(x), len(x)) if c.chance(0.3) else c.x(x)
    return _epilogue(c, c.add(op, image, c.either(c.array(w), 0.1), bias), w[0], len(x), 1)


@family
def transposed_convolutions(c):
    sizes, fields = c.window(c.number(1, 2))
    groups, inputs, outputs = c.numbers(3, 1, 3)
    extra = [c.number(0, stride - 1) for stride in fields["strides"]] if "pads" in fields else None
    w = c.either(c.array((groups * inputs, outputs, *fields["kernel_shape"])), 0.2)
    x = c.x((c.number(1, 2), groups * inputs, *sizes))
    y = c.add(ops.ConvTranspose(group=groups, output_padding=extra, **fields), x, w, c.array(groups * outputs))
    return _epilogue(c, y, groups * outputs, len(sizes) + 2, 1)


@family
def products(c):
    rows, depth, columns = c.numbers(3, 1, 9)
    if c.chance():
        op = ops.Gemm(c.pick(1.0, 0.5), c.pick(1.0, 0.0, -2.0), c.chance(), c.chance())
        a, w = (rows, depth)[:: -1 if op.transA else 1], (depth, columns)[:: -1 if op.transB else 1]
        term = c.either(c.array(c.broadcast([rows, columns])), 0.2) if c.chance() else None
        return _epilogue(c, c.add(op, c.x(a), c.either(c.array(w), 0.3), term), columns, 2, 1)
    batch = c.shape(0, 2)
    a = c.pick([*batch, rows, depth], [*batch, rows, depth], [depth])
    w = c.pick(
        [depth, columns], [depth, columns], [*c.broadcast(batch), depth, columns], [1, 1, depth, columns], [depth]
    )
    y = c.add(ops.MatMul(), c.x(a), c.either(c.array(w), 0.3))
    return _epilogue(c, y, columns, 1, 0) if len(w) > 1 and len(a) > 2 and c.chance() and batch[1:] else y


def _pool(c, make):
    sizes, fields = c.window(c.number(1, 2), dilates=c.chance(0.3))
    fields["ceil_mode"] = c.chance()
    pools = ops.MaxPool(**fields), ops.AveragePool(**fields, count_include_pad=c.chance())
    return c.add(
        c.pick(*pools, *pools, ops.GlobalMaxPool(), ops.GlobalAveragePool()), make([*c.numbers(2, 1, 3), *sizes])
    )


@family
def pools(c):
    return _pool(c, c.x)


@family
def elementwise(c):
    shape, dtype = c.shape(0), c.pick("float32", "float32", "float16", "int32", "int64", "int8")
    unary = [ops.ReLU(), ops.Abs(), ops.Neg(), ops.Sign(), ops.Clip(-1, 1), ops.Identity()]
    binary = [ops.Add(), ops.Sub(), ops.Mul(), ops.Max(), ops.Min()]
    if "float" in dtype:
        unary += [ops.LeakyReLU(-0.3), ops.Sigmoid(), ops.Tanh(), ops.HardSwish(), ops.Elu(0.7), ops.Softplus()]
        binary += [ops.PRelu(), ops.Sum()]
    values = [c.x(shape, dtype)]
    for _ in range(c.number(1, 6)):  # values that are read twice may not be overwritten
        other = c.pick(*values, c.either(c.array(c.broadcast(shape), dtype)))
        values.append(c.add(c.pick(*unary), values[-1]) if c.chance() else c.add(c.pick(*binary), values[-1], other))
        if len(shape) > 1 and shape[0] == shape[1]:
            values.append(c.add(ops.Transpose([1, 0, *range(2, len(shape))]), values[-1]))
    if c.chance(0.3):
        less = c.add(c.pick(ops.Less(), ops.GreaterOrEqual()), values[0], c.array(c.broadcast(shape), dtype))
        values.append(c.add(ops.Where(), less, values[-1], values[0]))
    return list(dict.fromkeys([values[-1], c.pick(*values)]))


@family
def casts(c):
    names = "bool", "float16", "float32", "float64", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))
    x = c.array((3, 20), c.pick(*names))
    if x.dtype.kind == "f":
        with np.errstate(over="ignore"):
            x[0, :12] = np.nan, np.inf, -np.inf, -0.0, 65519.9, 65520, 2049, 2051, 2.0**-25, 3e-8, 2.0**63, -1e30
            x[1] *= 10 ** np.linspace(-8, 20, 20)
    return c.add(ops.Cast(c.pick(*names)), c.input(x))


@family
def movements(c):
    dtype = c.pick("float32", "int8", "int64", "bool", "float16")
    x = c.x(shape := c.shape(), dtype)
    for _ in range(c.number(1, 4)):
        rank, axis = len(shape), c.number(0, len(shape) - 1)
        match c.number(0, 7):
            case 0:
                x = c.add(ops.Transpose(c.random.permutation(rank).tolist()), x)
            case 1:
                x = c.add(ops.Reshape(c.random.permutation([*shape, 1]).tolist()[:2] + [-1]), x)  # noqa: RUF005
            case 2:
                step = c.pick(1, 2, -1, -3)
                x = c.add(ops.Slice([c.number(0, shape[axis] - 1)], [99 * step], [axis], [step]), x)
            case 3:
                others = [c.either(c.array([*shape[:axis], n, *shape[axis + 1 :]], dtype)) for n in c.numbers(2, 0, 2)]
                x = c.add(ops.Concat(axis), others[0], x, others[1], x)
            case 4:
                pads = [c.number(-((size - 1) // 2), 7 if rank < 3 else 2) for size in shape * 2]
                x = c.add(ops.Pad(pads, c.pick("constant", "edge", "reflect", "wrap")), x, None, c.array((), dtype))
            case 5:
                x = c.add(c.pick(ops.Tile(c.numbers(rank, 1, 2)), ops.Expand([2, *shape])), x)
            case 6:
                first = c.number(1, shape[axis])
                x = c.graph.add_node(ops.Split(axis, [shape[axis] - first, first]), [x], 2).results[1]
            case 7:
                x = c.add(c.pick(ops.Flatten(axis), ops.Unsqueeze([axis])), x)
        ax.infer_types(c.graph)
        shape = list(x.shape)
    return x


@family
def indexing(c):
    shape, dtype = c.shape(), c.pick("float32", "int16")
    x, axis = c.x(shape, dtype), c.number(0, len(shape) - 1)

    def indices(dims, size):
        return np.asarray(c.random.integers(-np.asarray(size), size, dims))

    if c.chance(0.3):
        chosen = c.pick(indices(c.shape(0, 2), shape[axis]), np.arange(0, shape[axis], 2))
        return c.add(ops.Gather(axis), x, c.either(chosen.astype(c.pick("int32", "int64"))))
    join = c.pick("none", "none", "add", "max")
    if c.chance():
        chosen = indices([c.number(1, size) for size in shape], shape[axis])
        gather, scatter, updates = ops.GatherElements(axis), ops.ScatterElements(axis, join), chosen.shape
    else:
        batch = c.number(0, axis) * c.chance(0.3)
        chosen = indices([*shape[:batch], *c.shape(0, 2), axis + 1 - batch], shape[batch : axis + 1])
        gather, scatter = ops.GatherND(batch), None if batch else ops.ScatterND(join)
        updates = (*chosen.shape[:-1], *shape[axis + 1 :])
    if scatter and c.chance():
        return c.add(scatter, c.pick(x, c.add(ops.Neg(), x)), c.either(chosen), c.x(updates, dtype))
    return c.add(gather, x, c.either(chosen))


@family
def reductions(c):
    shape = c.shape()
    x, axis, keeps = c.array(shape), c.number(-len(shape), len(shape) - 1), c.chance()
    if c.chance(0.4):
        x = c.input(x.round().astype(c.pick("float32", "int32", "int8")))  # with ties
        if c.chance():
            return c.graph.add_node(ops.TopK([c.number(1, shape[axis])], axis, c.chance()), [x], 2).results
        ranking = c.pick(ops.ArgMax, ops.ArgMin)(axis=axis, keepdims=keeps, select_last_index=c.chance())
        return c.add(ranking, x)
    if c.chance(0.2):
        return c.add(ops.CumSum(exclusive=c.chance(), reverse=c.chance()), c.input(x), np.int64(axis))
    kinds = ops.ReduceSum, ops.ReduceMean, ops.ReduceMax, ops.ReduceMin, ops.ReduceL2, ops.ReduceLogSumExp
    return c.add(c.pick(*kinds)(c.random.permutation(len(shape))[: c.number(1, 3)].tolist(), keeps), c.input(x))


@family
def normalizations(c):
    shape = [c.number(1, 2), 2 * c.number(1, 3), *c.numbers(c.number(1, 2), 3, 5)]
    x, axis, channels = c.x(shape), c.number(1, len(shape) - 1), [c.either(c.array(shape[1])) for _ in range(3)]
    x = c.pick(x, c.add(ops.Neg(), x))
    op, *others = c.pick(
        [c.pick(ops.Softmax, ops.LogSoftmax, ops.Hardmax)(axis, c.chance())],
        [ops.Softmax(axis)],
        [ops.BatchNormalization(), *channels, c.either(c.array(shape[1]) ** 2 + 0.1)],
        [c.pick(ops.InstanceNormalization(), ops.GroupNormalization(2)), *channels[:2]],
        [ops.LayerNormalization(axis, 0.1), *c.array((c.number(1, 2), *shape[axis:]))],
        [ops.RMSNormalization(axis), c.array(shape[axis:])],
        [c.pick(ops.LpNormalization(axis, c.number(1, 2)), ops.LRN(c.number(1, 5), 0.1))],
    )
    return c.add(op, x, *others)


def _resize(c, make):
    shape, mode = [*c.numbers(2, 1, 2), *c.numbers(2, 2, 5)], c.pick("nearest", "nearest", "linear", "cubic")
    op = ops.Resize(mode, c.pick("half_pixel", "asymmetric", "align_corners"), c.pick("floor", "round_prefer_floor"))
    return c.add(op, make(shape), None, np.float32([1, 1, c.pick(1, 2, 2, 0.5, 1.5), c.pick(1, 2, 2, 3, 0.7)]))


@family
def resizes(c):
    return _resize(c, c.x)


@family
def recurrences(c):
    kind, direction = c.pick(ops.RNN, ops.GRU, ops.LSTM), c.pick("forward", "reverse", "bidirectional")
    (steps, batch, inputs, hidden), layout, count = c.numbers(4, 1, 4), c.number(0, 1), 1 + (direction[0] == "b")
    fields = {ops.RNN: {}, ops.GRU: {"linear_before_reset": c.chance()}, ops.LSTM: {"input_forget": c.chance()}}[kind]
    names = "Relu Tanh Sigmoid Softsign Softplus LeakyRelu Elu Affine ScaledTanh HardSigmoid".split()  # noqa: SIM905
    if c.chance(0.3):
        fields |= {"activations": [c.pick(*names) for _ in kind.usual_activations * count], "clip": 1.0}
        fields |= {"activation_alpha": [0.3] * 6, "activation_beta": [0.6] * 6}
    rows, state = kind.gates * hidden, (batch, count, hidden) if layout else (count, batch, hidden)
    optional = [c.array((count, 2 * rows)), np.int32(c.numbers(batch, 0, steps)), c.array(state)]
    optional += [c.array(state), c.array((count, 3 * hidden))] * (kind is ops.LSTM)
    x = c.x((batch, steps, inputs) if layout else (steps, batch, inputs))
    weights = [c.either(c.array((count, rows, size)) / 2, 0.1) for size in (inputs, hidden)]
    given = [x, *weights, *(c.either(each) if c.chance() else None for each in optional)]
    results = c.graph.add_node(kind(hidden, direction, layout, **fields), given, 2 + (kind is ops.LSTM)).results
    return results[c.number(0, 1) : c.number(2, 3)]


@family
def transforms(c):
    length = c.number(2, 12)
    if c.chance():
        window = c.either(c.array(length)) if c.chance() else None
        return c.add(ops.STFT(c.chance(), c.number(1, 5), length), c.x((2, length + c.number(0, 9), 1)), None, window)
    inverse, onesided = c.chance(), c.chance()
    x = c.x((c.number(2, 6), c.number(2, 6), 1 + inverse if onesided else c.number(1, 2)))
    return c.add(ops.DFT(inverse, onesided, c.pick(None, length), c.number(0, 1)), x)


@family
def integer_convolutions(c):
    op, x, w = c.conv()
    image = c.coded(x)
    if c.chance(0.3):
        codes = c.add(ops.QuantizeLinear(), _padded(c, image, len(x)), *c.last_encoding)
        image = c.add(ops.DequantizeLinear(), codes, *c.last_encoding)
    return c.rounded(c.add(op, image, *c.coded_weights(w, 0)), 4 * np.prod(w[1:]) ** 0.5 + 1)


@family
def integer_products(c):
    (rows, depth, columns), reach = c.numbers(3, 1, 9), 9.0
    if c.chance(0.2):
        batch = c.shape(0, 2)
        return c.rounded(c.add(ops.MatMul(), c.coded([*batch, rows, depth]), c.coded([*batch, depth, columns])), reach)
    if c.chance():
        op = ops.Gemm(transA=c.chance(), transB=c.chance())
        a = c.coded((rows, depth)[:: -1 if op.transA else 1])
        w, bias = c.coded_weights((depth, columns)[:: -1 if op.transB else 1], 1 - op.transB)
        return c.rounded(c.add(op, a, w, bias), reach)
    a, (w, bias) = c.coded([*c.shape(0, 2), depth]), c.coded_weights((depth, columns), 1)
    y = c.add(ops.MatMul(), a, w)
    return c.rounded(y if bias is None else c.add(ops.Add(), y, bias), reach)


@family
def integer_layers(c):
    shape = c.shape()
    axis = c.number(0, len(shape) - 1)
    match c.number(0, 8):
        case 0 | 1:
            other = c.coded(c.broadcast(shape), share=0.7)
            return c.rounded(c.add(c.pick(ops.Add(), ops.Sub(), ops.Mul()), c.coded(shape), other), 7.0)
        case 2:
            return c.rounded(_pool(c, c.coded))
        case 3:
            return c.rounded(_resize(c, c.coded))
        case 4:
            return c.rounded(c.add(ops.Concat(axis), *(c.coded(shape) for _ in range(c.number(1, 3)))))
        case 5:
            return c.rounded(c.add(ops.Softmax(axis, c.chance()), c.coded(shape)), 0.7)
        case 6:
            pad = ops.Pad(c.numbers(2 * len(shape), 0, 2), c.pick("constant", "edge"), c.pick(None, 1.0))
            return c.rounded(c.add(c.pick(pad, ops.ReduceMean([axis], c.chance())), c.coded(shape)))
    unary = ops.LeakyReLU(c.pick(0.125, -0.5, 2.0)), ops.ReLU(), ops.Sigmoid(), ops.HardSwish(), ops.Identity()
    return c.rounded(c.add(c.pick(*unary), c.coded(shape, c.encoding(dtype=c.pick("int8", "uint8", None)))))


def _network(c, finish):
    """Layers that read any earlier results, so that views, overwritten inputs, fusions and outputs meet."""
    values = [finish(c.x((1, 4, 4, 4)))]
    for _ in range(c.number(3, 12)):
        x, other, axis = c.pick(values[-1], values[-1], c.pick(*values)), c.pick(*values), c.number(1, 3)
        match c.number(0, 8):
            case 0 | 1:
                groups, size = c.pick(1, 1, 4, 2), c.pick(1, 3)
                w = c.array((4, 4 // groups, size, size)) / 4
                padded = c.add(ops.Pad([0, 0, size // 2, size // 2] * 2), x)
                y = c.add(ops.Conv(group=groups), padded, finish(w, 1.0))
            case 2:
                y = c.add(c.pick(ops.ReLU(), ops.Neg(), ops.Identity(), ops.MaxPool([3, 3], pads=[1] * 4)), x)
            case 3:
                y = c.add(c.pick(ops.Add(), ops.Sub()), x, other)
            case 4:
                y = c.add(
                    c.pick(ops.Transpose([0, *c.random.permutation([1, 2, 3])]), ops.Slice([9], [-9], [1], [-1])), x
                )
            case 5:
                y = c.add(ops.Reshape([1, 4, 4, 4]), c.add(ops.Transpose([1, 0]), c.add(ops.Reshape([2, 32]), x)))
            case 6:
                halves = c.graph.add_node(ops.Split(axis, [2, 2]), [x], 2).results
                y = c.add(ops.Concat(axis), c.pick(*halves), finish(c.add(ops.ReLU(), halves[0])))
            case 7:
                y = c.add(ops.Mul(), x, finish(c.add(ops.GlobalMaxPool(), other)))
            case 8:
                y = c.add(ops.MatMul(), x, finish(c.array((4, 4)) / 4, 1.0))
        values.append(finish(y))
    return list(dict.fromkeys([values[-1], c.pick(*values[1:]), c.pick(*values[1:])]))


@family
def networks(c):
    return _network(c, lambda x, reach=None: x)


@family
def quantized_networks(c):
    """Powers of two make them exact."""
    c.is_pow2 = True

    def finish(x, reach=4.0):
        encoding = c.encoding(reach, c.pick("int8", "int8", "int8", "uint8"))
        return c.add(ops.DequantizeLinear(), c.add(ops.QuantizeLinear(), x, *encoding), *encoding)

    return _network(c, finish)


@family
def quantizers(c):
    shape, dtype = c.shape(), np.dtype(c.pick("int8", "uint8", "int16"))
    axis = c.number(0, len(shape) - 1)
    settings = c.pick(c.encoding(dtype=dtype), (c.array(shape[axis]) ** 2 + 0.01, c.array(shape[axis], dtype)))
    match c.number(0, 5):
        case 0:
            x = c.array(shape)
            x.flat[:3] = np.nan, np.inf, -1e30
            return c.add(ops.QuantizeLinear(axis), c.input(x), *map(c.either, settings))
        case 1:
            return c.add(ops.DequantizeLinear(axis), c.x(shape, dtype), *map(c.either, settings))
        case 2:
            return c.graph.add_node(ops.DynamicQuantizeLinear(), [c.x(shape)], 3).results
        case 3:
            op, x, w = c.conv()
            zeros = c.either(c.array((), "uint8")), c.array(c.pick((), w[0]), "int8")
            return c.add(ops.ConvInteger(**op.settings()), c.x(x, "uint8"), c.array(w, "int8"), *zeros)
        case 4:
            zeros = c.either(c.array((), "uint8")), c.array(c.pick((), 3), "int8")
            return c.add(ops.MatMulInteger(), c.x(shape, "uint8"), c.array((shape[-1], 3), "int8"), *zeros)
    op = ops.QuantizedLeakyReLU(c.number(-128, 127), c.pick(c.number(-9, 3), -70, 70))
    return c.add(op, c.x(shape, c.pick("int8", "int16")))
