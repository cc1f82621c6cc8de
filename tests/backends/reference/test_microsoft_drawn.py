"""The operators that onnxruntime defines, against it, with drawn attributes and optional inputs and outputs."""

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_attribute

import aidge_onnx as ax
from tests.support.models import assert_same, one_node, run, run_ort

SEEDS = {"reference": range(16), "cpu": range(16, 18)}  # both run the same expansion, and compiling is slow
NODES = {}


class Draw:
    def __init__(self, seed, dtype=np.float32):
        self.rng, self.dtype = np.random.default_rng(seed), dtype
        self.code = self.pick(np.uint8, np.int8)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self, x):
        return self.pick(x, None)

    def count(self, low=1, high=4):
        return int(self.rng.integers(low, high + 1))

    def sizes(self, rank, low=1, high=4):
        return [self.count(low, high) for _ in range(rank)]

    def real(self, *shape):
        return self.rng.normal(size=shape).astype(self.dtype)

    def ids(self, below, *shape):
        return self.rng.integers(0, below, shape, np.int32)

    def bytes(self, *shape):
        return self.ids(256, *shape).astype(np.uint8)

    def codes(self, *shape, dtype=None):
        """Of 6 bits, since some processors saturate sums of larger products."""
        dtype = dtype or self.code
        return np.asarray(self.ids(64, *shape) - (32 if dtype == np.int8 else 0), dtype)

    def scales(self, *shape):
        return self.rng.uniform(0.01, 0.05, shape).astype(self.dtype)

    def triple(self, *shape):
        return [self.codes(*shape), self.scales(), self.codes()]

    def window(self, rank):
        kernel, auto_pad = self.sizes(rank, 1, 3), self.pick(None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
        pads = None if auto_pad else [self.count(0, size - 1) for size in kernel * 2]
        strides = [self.count(1, size + 1) for size in kernel]
        return {"kernel_shape": kernel, "strides": strides, "auto_pad": auto_pad, "pads": pads}

    def image(self, rank, channels_last):
        return [2, *self.sizes(rank, 5, 7), 2] if channels_last else [2, 2, *self.sizes(rank, 5, 7)]

    def mask(self, batch, queries, keys, *others):
        lengths = (self.ids(keys + 1, size) for size in (batch, 3 * batch + 2))
        return self.pick(None, *lengths, self.ids(2, batch, keys), self.ids(2, batch, queries, keys), *others)

    def heads(self, count):
        # Not the default of -10000, which leaves only three digits of the scores of a query that sees no key.
        penalty = self.pick(-2.0, -1e30, float(np.finfo(np.float32).min))
        return {"num_heads": count, "unidirectional": self.count(0, 1), "scale": self.maybe(0.3)} | {
            "mask_filter_value": penalty
        }


def drawn(*op_types):
    """Register what gives the inputs, the number of outputs and the attributes of a node."""
    return lambda draw: NODES.update(dict.fromkeys(op_types, draw))


def node(op_type, inputs, outputs=1, constants=(), **attributes):
    domain = "" if op_type == "SimplifiedLayerNormalization" else "com.microsoft"
    while inputs[-1] is None:
        inputs = inputs[:-1]
    model, feeds = one_node(op_type, inputs, 1 if domain else 17, outputs=outputs, constants=constants, domain=domain)
    model.graph.node[0].attribute.extend(make_attribute(k, v) for k, v in attributes.items() if v is not None)
    return model, feeds


def draw_node(op_type, seed, dtype=np.float32):
    inputs, outputs, attributes = NODES[op_type](Draw(seed, dtype))
    return node(op_type, inputs, outputs, **attributes)


def self_attention(d):
    (batch, steps, heads, size), past = d.sizes(4), d.pick(0, d.count())
    mask = d.mask(batch, steps, past + steps, d.ids(past + steps + 1, 2 * batch), d.ids(2, batch, 1))
    return batch, steps, heads, 3 * heads * size, mask, d.real(2, batch, heads, past, size) if past else None


@drawn("Attention")
def _(d):
    batch, steps, heads, width, mask, past = self_attention(d)
    bias = d.maybe(d.real(d.pick(1, batch), heads, steps, steps)) if past is None else None
    return [d.real(batch, steps, 3), d.real(3, width), d.real(width), mask, past, bias], 2, d.heads(heads)


@drawn("QAttention")
def _(d):
    batch, steps, heads, width, mask, past = self_attention(d)
    x, columns = d.codes(batch, steps, 3, dtype=np.uint8), d.pick([], [width])
    zeros = d.maybe(d.codes(dtype=np.uint8)), d.maybe(d.codes(*columns))
    return [x, d.codes(3, width), d.real(width), d.scales(), d.scales(*columns), mask, *zeros, past], 2, d.heads(heads)


@drawn("MultiHeadAttention")
def _(d):
    return d.pick(growing_cache, shared_buffer)(d)


def growing_cache(d):
    (batch, queries, keys, heads, size), past = d.sizes(5), d.pick(0, d.count())
    qkv = [d.real(batch, length, heads * size) for length in (queries, keys, keys)]
    biases = d.maybe(d.real(3 * heads * size)), d.maybe(d.real(batch, d.pick(1, heads), queries, past + keys))
    cache = d.real(2, batch, heads, past, size) if past else []
    return [*qkv, biases[0], d.mask(batch, queries, past + keys), biases[1], *cache], 3, d.heads(heads)


def shared_buffer(d):
    (batch, beams, heads, size), steps, kept = d.sizes(4, 1, 3), d.pick(1, 1, 3), d.count(0, 5)
    rows, capacity = batch * beams, kept + steps + d.count(0, 2)
    indirection = d.maybe(d.ids(beams, batch, beams, capacity))
    mask = d.maybe(d.ids(2, rows, kept + steps))
    biases = (
        d.maybe(d.real(3 * heads * size)),
        d.maybe(d.real(rows if indirection is None else 1, d.pick(1, heads), steps, kept + steps)),
    )
    cache = *d.real(2, rows, heads, capacity, size), np.int32([kept]), indirection
    return [*d.real(3, rows, steps, heads * size), biases[0], mask, biases[1], *cache], 3, d.heads(heads)


def mixture(d):
    """The input, the logits with ties among them, the shapes of both layers' weights, and the attributes."""
    tokens, experts, (hidden, inner) = d.sizes(d.count(1, 2), 1, 3), d.count(1, 5), 32 * np.array(d.sizes(2, 1, 2))
    activation = d.pick("relu", "gelu", "silu", "identity", "swiglu", "swiglu")
    attributes = {"k": d.count(1, experts), "activation_type": activation, "normalize_routing_weights": d.count(0, 1)}
    if gated := activation == "swiglu":
        attributes |= {"swiglu_fusion": 1, "swiglu_limit": d.maybe(0.5)}
        attributes |= {"activation_alpha": d.maybe(1.7), "activation_beta": d.maybe(1.0)}
    shapes = (experts, inner << gated, hidden), (experts, hidden, inner)
    return d.real(*tokens, hidden) / 4, d.real(np.prod(tokens), experts).round(), shapes, attributes


@drawn("MoE")
def _(d):
    x, logits, shapes, attributes = mixture(d)
    layers = [operand for shape in shapes for operand in (d.real(*shape) / 4, d.maybe(d.real(*shape[:2])))]
    return [x, logits, *layers], 1, attributes


@drawn("QMoE")
def _(d):
    x, logits, shapes, attributes = mixture(d)
    bits, has_zeros, layers, zeros = d.pick(2, 4, 8), d.count(0, 1), [], []
    size = d.pick(0, 16, 16 if bits == 2 else 32)  # onnxruntime rounds the activations for larger blocks of 2 bits
    for *rows, depth in shapes:
        blocks = [*rows, depth // size] if size else rows
        layers += [d.bytes(*rows, depth * bits // 8), d.scales(*blocks) * 8 / 2**bits, d.maybe(d.real(*rows))]
        zeros += [d.bytes(*blocks[:-1], -(-blocks[-1] * bits // 8)) if has_zeros else None]
    inputs = [x, logits, *layers, *[None] * 3, *zeros, None, d.maybe(d.real(*logits.shape))]
    return inputs, 1, attributes | {"expert_weight_bits": bits, "block_size": size or None}


@drawn("EmbedLayerNormalization")
def _(d):
    shape, segments = d.sizes(2), d.maybe(d.real(2, 6))
    segment_ids = None if segments is None else d.maybe(d.ids(2, *shape))
    tables = d.real(9, 6), d.real(5, 6), segments, *d.real(2, 6)
    optional = d.maybe(d.ids(2, *shape)), d.maybe(d.ids(5, d.pick(1, shape[0]), shape[1]))
    return [d.ids(9, *shape), segment_ids, *tables, *optional], d.count(2, 3), {"epsilon": d.maybe(0.1)}


def skip_inputs(d):
    shape = [*d.sizes(2), 6]
    return [d.real(*shape), d.real(*d.pick(shape, shape[1:])), d.real(6), d.maybe(d.real(6))]


@drawn("SkipLayerNormalization")
def _(d):
    return [*skip_inputs(d), d.maybe(d.real(6))], d.count(), {"epsilon": d.maybe(0.1)}


@drawn("SkipSimplifiedLayerNormalization")
def _(d):
    return skip_inputs(d), d.count(), {"epsilon": d.maybe(0.1)}


@drawn("SimplifiedLayerNormalization")
def _(d):
    shape, axis = d.sizes(3), d.count(-3, 2)
    return [d.real(*shape), d.real(*shape[axis:])], d.count(1, 2), {"axis": axis, "epsilon": d.maybe(0.1)}


@drawn("FusedConv")
def _(d):
    rank, group = d.count(1, 3), d.count(1, 2)
    name, parameters = d.pick(("Relu", None), ("Tanh", None), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 0.7]))
    attributes = d.window(rank) | {"group": group, "activation": name, "activation_params": parameters}
    weights = d.real(4, 2 // group, *attributes["kernel_shape"])
    return [d.real(*d.image(rank, False)), weights, d.maybe(d.real(4))], 1, attributes


@drawn("FusedGemm")
def _(d):
    name = d.pick("Celu", "Elu", "HardSigmoid", "ParametricSoftplus", "ScaledTanh", "Selu", "ThresholdedRelu")
    activation = {"activation": name, "activation_alpha": 0.3, "activation_beta": 0.6, "activation_gamma": 1.5}
    product = {"transA": d.count(0, 1), "transB": d.count(0, 1), "alpha": d.maybe(0.5), "beta": d.maybe(2.0)}
    return [*d.real(2, 3, 3), d.maybe(d.real(*d.pick([], [3], [3, 1])))], 1, activation | product


@drawn("FusedMatMul")
def _(d):
    flags = {name: d.count(0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
    return list(d.real(2, *[3] * d.count(3, 4))), 1, flags | {"alpha": d.maybe(0.5)}


@drawn("BiasGelu", "FastGelu")
def _(d):
    return [d.real(*d.sizes(d.count(0, 2)), 9), d.real(9)], 1, {}


@drawn("MatMulNBits")
def _(d):
    bits, size, depth = d.pick(2, 4, 8), d.pick(16, 32, 64), d.count(1, 100)
    blocks = -(-depth // size)
    packed = d.bytes(d.pick(3, 3, 3, 0), blocks, size * bits // 8)
    zeros = d.pick(None, d.bytes(3, -(-blocks * bits // 8)), d.real(3, blocks) if bits == 4 else None)
    groups = d.pick(None, None, d.ids(blocks, depth)) if bits == 4 and depth % 8 == 0 else None
    inputs = [d.real(2, depth), packed, d.scales(3, blocks), zeros, groups, d.maybe(d.real(3))]
    return inputs, 1, {"K": depth, "N": 3, "bits": bits, "block_size": size}


@drawn("GatherBlockQuantized")
def _(d):
    bits, shape = d.pick(2, 4, 8), [5, *d.sizes(d.count(0, 1)), d.pick(16, 24, 48)]
    blocks = [*shape[:-1], -(-shape[-1] // 16)]
    data, zeros = (d.bytes(*shape[:-1], -(-length * bits // 8)) for length in (shape[-1], blocks[-1]))
    indices = np.asarray(d.ids(14, *d.sizes(d.count(0, 2))) - 7, d.pick(np.int32, np.int64))
    attributes = {"bits": bits, "block_size": 16, "quantize_axis": d.pick(-1, len(shape) - 1)}
    return [data, indices, d.scales(*blocks), d.maybe(zeros)], 1, attributes


@drawn("RotaryEmbedding")
def _(d):
    (batch, steps, heads), rotated = d.sizes(3), d.pick(0, 4, 8)
    x = d.real(*d.pick([batch, steps, heads * 8], [batch, heads, steps, 8]))
    positions = d.pick(d.ids(5, 1), d.ids(9, batch, steps)).astype(np.int64)
    attributes = {"interleaved": d.count(0, 1), "rotary_embedding_dim": rotated, "num_heads": heads}
    return [x, positions, *d.real(2, 9, (rotated or 8) // 2)], 1, attributes if rotated else d.pick(attributes, {})


@drawn("MRotaryEmbedding")
def _(d):
    (batch, steps, heads), rotated = d.sizes(3), d.pick(0, 8, 16)
    x, angles = d.real(*d.pick([batch, steps, heads * 16], [batch, heads, steps, 16])), (rotated or 16) // 2
    sections = np.diff([0, *sorted(d.sizes(2, 0, angles)), angles]).tolist()
    attributes = {"interleaved": d.count(0, 1), "rotary_embedding_dim": rotated, "num_heads": heads}
    attributes |= {"mrope_section": sections, "mrope_layout": d.count(0, 1), "scale": d.maybe(0.75)}
    return [x, d.ids(9, 3, batch, steps).astype(np.int64), *d.real(2, 9, angles)], 1, attributes


@drawn("MatMulBnb4")
def _(d):
    depth, width, size = d.count(1, 70), d.count(1, 5), d.pick(16, 32, 64)
    inputs = [d.real(*d.sizes(d.count(0, 2)), depth), d.bytes(-(-depth * width // 2))]
    attributes = {"K": depth, "N": width, "block_size": size, "quant_type": d.count(0, 1)}
    return [*inputs, d.scales(-(-depth * width // size)) * 32], 1, attributes


@drawn("CausalConvWithState")
def _(d):
    (batch, steps, taps, dilation), channels, is_last = d.sizes(4), d.sizes(d.count(1, 2)), d.count(0, 1)
    count = int(np.prod(channels))
    x, past = (d.real(batch, *([n, *channels] if is_last else [count, n])) for n in (steps, (taps - 1) * dilation))
    attributes = {"activation": d.pick(None, "silu", "swish"), "dilation": dilation, "channels_last": is_last}
    return [x, d.real(count, 1, taps), d.maybe(d.real(count)), d.maybe(past)], 2, attributes


@drawn("LinearAttention")
def _(d):
    (batch, steps, keyed, valued), rule = d.sizes(4, 1, 5), d.pick("linear", "gated", "delta", "gated_delta")
    heads, keys, states = d.pick((2, 2, 2), (4, 2, 2), (2, 2, 4), (4, 1, 2), (1, 2, 6))
    q, k, v = (d.real(batch, steps, width) / 2 for width in (heads * keyed, keys * keyed, states * valued))
    decay = -d.scales(batch, steps, states * d.pick(1, keyed)) * 16 if "gated" in rule else None
    beta = d.scales(batch, steps, d.pick(1, states)) * 16 if "delta" in rule else None
    attributes = {"q_num_heads": heads, "kv_num_heads": states, "update_rule": rule, "scale": d.maybe(0.3)}
    return [q, k, v, d.maybe(d.real(batch, states, keyed, valued)), decay, beta], 2, attributes


@drawn("LinearAttentionGate")
def _(d):
    shape, outputs = d.sizes(3), d.count(1, 2)
    return [d.real(*shape) * 8, *d.real(2, shape[2]), d.real(*shape) if outputs > 1 else None], outputs, {}


@drawn("GatedRMSNorm")
def _(d):
    length = d.count(1, 20)
    x, gate = d.real(2, *d.sizes(d.count(0, 2)), d.count() * length)
    return [x, d.real(length), gate], 1, {"epsilon": d.maybe(0.1), "activation": d.pick(None, "swish", "sigmoid")}


@drawn("GroupQueryAttention")
def _(d):
    (batch, steps, groups, sharing), size, before = d.sizes(4, 1, 3), d.pick(16, 32), d.pick(0, d.count(1, 5))
    batch, heads, total = 1 if before and steps > 1 else batch, groups * sharing, before + steps
    held = d.pick(before, before, total + d.count(0, 2))  # a cache that grows, or one of a fixed capacity
    new = d.pick(steps, steps, steps, 0) if held >= total else steps
    qkv = [d.real(batch, steps, heads * size), *d.real(2, batch, new, groups * size)]
    qkv = d.pick(qkv, [np.concatenate(qkv, 2), None, None]) if new else qkv
    past = d.real(2, batch, groups, held, size) if held or d.count(0, 1) else [None] * 2
    last = d.pick(np.full(batch, total - 1, np.int32), total - 1 - d.ids((before or steps - 1) + 1, batch))
    rotary, causal, scores = d.count(0, 1), d.pick(1, 1, 0), d.pick(0, 0, 1, 2)
    tables = d.real(2, 12, d.pick(8, size // 2)) if rotary else [None] * 2
    positions = d.maybe(d.ids(8, batch, steps).astype(np.int64)) if rotary else None
    bias = d.maybe(d.real(d.pick(1, batch), d.pick(1, heads), steps, total))
    attributes = {"num_heads": heads, "kv_num_heads": groups, "scale": d.maybe(0.3), "softcap": d.maybe(1.5)}
    attributes |= {"do_rotary": rotary, "rotary_interleaved": d.count(0, 1), "smooth_softmax": d.maybe(1)}
    attributes |= {"causal": causal, "local_window_size": d.maybe(d.count()) if causal else None, "qk_output": scores}
    inputs = [*qkv, *past, last, np.int32(total), *tables, positions, bias, d.maybe(d.real(heads))]
    return inputs, 4 if scores else 3, attributes


def special_cache(d):
    """One that slides, one that is quantized, or queries with padding."""
    (batch, steps, groups, sharing), window, size = d.sizes(4, 1, 3), d.count(), 32
    slides, bits, is_padded = d.pick((1, 0, 0), (0, 8, 0), (0, 4, 0), (0, 0, 1), (1, d.pick(0, 4, 8), 1))
    batch, heads = batch if is_padded or steps == 1 else 1, groups * sharing
    counts = d.ids(steps + 1, batch) if is_padded else np.full(batch, steps, np.int32)
    lengths = np.maximum(d.ids(9, batch) + counts, 1)
    total = max(lengths.max(), steps)
    shape = 2, batch, groups, window + d.count(0, 3) if slides else total + steps, size // (2 if bits == 4 else 1)
    past = d.bytes(*shape).view(np.int8 if bits == 8 else np.uint8) if bits else d.real(*shape)
    kind = d.pick("PER_TENSOR", "PER_CHANNEL") if bits else "NONE"
    scales = (
        d.scales(2, *([1] if kind == "PER_TENSOR" else [1, groups, 1, size])) * 64 / bits**2 if bits else [None] * 2
    )
    qkv = d.real(batch, steps, heads * size), *d.real(2, batch, steps, groups * size)
    optional = *d.real(2, 16, 16), None, d.maybe(d.real(1, heads, steps, total)), d.maybe(d.real(heads)), *scales
    attributes = {"num_heads": heads, "kv_num_heads": groups, "do_rotary": 1, "sliding_window_cache": slides}
    attributes |= {"local_window_size": window if slides else d.maybe(window), "kv_cache_bit_width": bits}
    inputs = [*qkv, *past, lengths - 1, np.int32(total), *optional, None, None, counts if is_padded else None]
    return node("GroupQueryAttention", inputs, 3, k_quant_type=kind, v_quant_type=kind, **attributes)


@drawn("MatMulIntegerToFloat")
def _(d):
    a, b = d.codes(*d.pick([4], [3, 4], [2, 3, 4])), d.codes(4, 5)
    scales = [d.scales(), d.scales(*d.pick([], [5], [1, 5]))][:: d.pick(1, -1)]  # the optimiser may swap them
    return [a, b, *scales, d.maybe(d.codes()), d.maybe(d.codes(5)), d.maybe(d.real(5))], 1, {}


FLOAT_OPERATORS = [name for name in NODES if name != "QAttention"]


@drawn("GatedAdd")
def _(d):
    shape = d.sizes(d.count(1, 3))
    return [*d.real(2, *shape), d.real(*shape[:-1], 1)], 1, {}


@drawn("DynamicQuantizeMatMul")
def _(d):
    a, columns = d.real(*d.pick([4], [3, 4], [2, 3, 4])), d.pick([], [5], [1, 5])
    return [a, d.codes(4, 5), d.scales(*columns), d.maybe(d.codes(*columns)), d.maybe(d.real(5))], 1, {}


@drawn("DynamicQuantizeLSTM")
def _(d):
    direction = d.pick("forward", "reverse", "bidirectional")
    count = 1 + (direction == "bidirectional")
    weights, states = d.codes(2, count, 3, 12), [d.maybe(d.real(count, 3, 3)) for _ in "hc"]
    optional = d.maybe(d.real(count, 24)), d.ids(5, 3), *states, d.maybe(d.real(count, 9))
    parameters = [d.scales(count), np.zeros(count, d.code)] * 2
    return [d.real(4, 3, 3), *weights, *optional, *parameters], 3, {"hidden_size": 3, "direction": direction}


@drawn("QGemm")
def _(d):
    columns, output = d.pick([], [3]), d.pick([], [np.float32(0.2)], [np.float32(0.2), d.codes()])
    inputs = [*d.triple(3, 3), d.codes(3, 3), d.scales(*columns), d.codes(*columns), d.maybe(d.ids(999, 3)), *output]
    return inputs, 1, {"transA": d.count(0, 1), "transB": d.count(0, 1), "alpha": d.maybe(0.5)}


@drawn("QLinearAdd", "QLinearMul")
def _(d):
    return [*d.triple(3, 4), *d.triple(*d.pick([], [4], [3, 1])), d.scales(), d.codes()], 1, {}


@drawn("QLinearSoftmax")
def _(d):
    output = np.float32(d.pick(1 / 256, 0.013, 0.3)), d.code(np.iinfo(d.code).min)
    return [*d.triple(2, 3, 4), *output], 1, {"opset": d.pick(11, 13), "axis": d.maybe(d.count(-3, 2))}


@drawn("QLinearAveragePool")
def _(d):
    rank, last = d.count(1, 3), d.count(0, 1)
    flags = {"channels_last": last, "ceil_mode": d.pick(0, 1, 1), "count_include_pad": d.pick(0, 1, 1)}
    return [*d.triple(*d.image(rank, last)), d.scales(), d.codes()], 1, d.window(rank) | flags


@drawn("NhwcMaxPool")
def _(d):
    rank = d.count(1, 3)
    return [d.codes(*d.image(rank, True))], 1, d.window(rank) | {"ceil_mode": d.count(0, 1)}


@drawn("QLinearConv")
def _(d):
    rank, last = d.count(1, 3), d.count(0, 1)
    window = d.window(rank)
    operands = *d.triple(*d.image(rank, last)), *d.triple(3, 2, *window["kernel_shape"])
    return [*operands, np.float32(0.2), d.codes(), d.maybe(d.ids(999, 3))], 1, window | {"channels_last": last}


@drawn("Tokenizer")
def _(d):
    texts = np.array(["".join(d.pick(*"ab é,") for _ in range(d.count(0, 7))) for _ in range(4)], object)
    pattern = d.pick({"separators": [" ", ","]}, {"separators": ["a+", "b "]}, {"tokenexp": "[ab]+"})
    attributes = {"mark": d.count(0, 1), "mincharnum": d.count(1, 2), "pad_value": "#"}
    return [d.pick(texts, texts.reshape(2, 2), texts[:0], texts.reshape(2, 2)[:, :0])], 1, attributes | pattern


@pytest.mark.parametrize("op_type", NODES)
def test_it_matches_onnxruntime(op_type, backend):
    for seed in SEEDS[backend]:
        model, feeds = draw_node(op_type, seed)
        assert_same(run(model, feeds, backend), run_ort(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op_type", FLOAT_OPERATORS)
def test_a_16_bit_float_is_rounded_once(op_type, half):
    for seed in range(3):
        model, feeds = draw_node(op_type, seed, half)
        wide = {name: x.astype(np.float32) if x.dtype == half else x for name, x in feeds.items()}
        expected = run(draw_node(op_type, seed)[0], wide)
        statistics = (1, 2) if op_type.startswith(("Skip", "Simplified")) else ()
        with np.errstate(over="ignore"):
            rounded = [y if i in statistics or y.dtype.kind == "i" else y.astype(half) for i, y in enumerate(expected)]
        assert_same(run(model, feeds), rounded)


def test_a_float16_sum_is_normalised_before_it_is_rounded(backend):
    d = Draw(0, np.float16)
    model, feeds = node("SkipLayerNormalization", [d.real(2, 3, 16) + 30, d.real(2, 3, 16), d.real(16)])
    total = feeds["x0"].astype(np.float64) + feeds["x1"]
    exact = (total - total.mean(-1, keepdims=True)) / total.std(-1, keepdims=True) * feeds["x2"]
    assert_same(run(model, feeds, backend), [exact.astype(np.float16)], 2**-10, 1e-5)


@pytest.mark.parametrize("code", [ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
def test_a_table_of_narrow_codes_is_gathered_along_any_axis(code, backend):
    for seed in SEEDS[backend]:
        d, is_float = Draw(seed), "float" in code.__name__
        shape, gathered, quantized = d.sizes(3), d.count(-3, 2), d.count(-3, 2)
        shape[quantized], size = d.count(1, 40), d.pick(16, 0) if is_float else 16
        blocks = [d.pick(length, 1) if is_float else length for length in shape]
        blocks[quantized] = -(-shape[quantized] // (size or 64))
        zeros = None if is_float else d.maybe(d.ids(8, *blocks).astype(code))
        indices = np.asarray(d.ids(2 * shape[gathered] + 2, *d.sizes(d.count(0, 2))) - shape[gathered] - 1)
        inputs = [(d.ids(8, *shape) - 4 * (code != ml_dtypes.uint4)).astype(code), indices, d.scales(*blocks), zeros]
        attributes = {"gather_axis": gathered, "quantize_axis": quantized, "block_size": size}
        model, feeds = node("GatherBlockQuantized", inputs, constants=(0, 2, 3), **attributes)
        assert_same(run(model, feeds, backend), run_ort(model, feeds), 1e-6)
        if backend == "reference" and code != ml_dtypes.float4_e2m1fn:  # onnxruntime has no Cast for it
            standard = ax.export_onnx(ax.load_onnx(model), standard=True, opset=23)
            assert_same(run_ort(standard, feeds), run_ort(model, feeds), 1e-6)


@pytest.mark.parametrize(("depth", "size"), [(96, 64), (40, 16)])
def test_the_last_block_of_an_expert_s_row_may_be_short(depth, size, backend):
    d, blocks = Draw(0), -(-depth // size)
    layer, zeros = [d.bytes(2, depth, depth // 2), d.scales(2, depth, blocks), None], d.bytes(2, depth, -(-blocks // 2))
    inputs = [d.real(3, depth), d.real(3, 2), *layer, *layer, None, None, None, zeros, zeros]
    model, feeds = node("QMoE", inputs, constants=range(2, 13), block_size=size)
    expected, standard = run_ort(model, feeds), ax.export_onnx(ax.load_onnx(model), standard=True)
    assert_same(run(model, feeds, backend), expected, 1e-4, 1e-5)
    assert_same(run_ort(standard, feeds), expected, 1e-4, 1e-5)


@pytest.mark.parametrize("name", ["x0", "x1", "x2"])
def test_nan_goes_as_far_through_experts_as_in_onnxruntime(name):
    model, feeds = draw_node("MoE", 4)  # with Relu
    feeds[name].flat[0] = np.nan
    assert_same(run(model, feeds), run_ort(model, feeds), 1e-4, 1e-5)


def test_attention_may_read_its_past_alone(backend):
    d = Draw(0)
    inputs = [d.real(1, 2, 8), *d.real(2, 1, 0, 8), *[None] * 3, *d.real(2, 1, 2, 3, 4)]
    model, feeds = node("MultiHeadAttention", inputs, 3, num_heads=2)
    assert_same(run(model, feeds, backend), run_ort(model, feeds), 1e-5, 1e-6)


def test_attention_gives_its_scores(backend):
    inputs, _, attributes = growing_cache(Draw(0))
    model, feeds = node("MultiHeadAttention", inputs, 4, **attributes)
    model.graph.output[3].type.tensor_type.elem_type = 1  # onnxruntime does not infer it
    assert_same(run(model, feeds, backend), run_ort(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("op_type", ["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"])
def test_a_stash_type_of_0_is_the_default(op_type, backend):
    model, feeds = one_node(op_type, [Draw(0).real(2, 4), Draw(1).real(4)], 23, stash_type=0)
    expected = run_ort(model, feeds)
    assert_same(run(model, feeds, backend), expected, 1e-5, 1e-6)
    assert_same(run_ort(ax.export_onnx(ax.load_onnx(model), opset=14), feeds), expected, 1e-5, 1e-6)


D = Draw(0)
QKV, CACHE = list(D.real(3, 1, 2, 4)), [None] * 3 + list(D.real(2, 1, 2, 3, 2))
PROJECTION = [D.real(1, 2, 4), D.real(4, 12), D.real(12)]
SAME = {"auto_pad": "SAME_UPPER", "kernel_shape": [2]}
GROUPED = [D.real(1, 2, 24), None, None, *D.real(2, 1, 1, 3, 8), np.int32([4]), np.int32(5)]
ONE_HEAD = {"num_heads": 1, "kv_num_heads": 1}
BEAMS = np.int32([1]), np.ones((1, 1, 3), np.int32)
EXPERTS = [D.real(1, 4), D.real(1, 2), D.real(2, 4, 4), None, D.real(2, 4, 4)]
ROTATED = [QKV[0], np.full((3, 1, 2), -1), *D.real(2, 2, 2)]
SECTIONS = {"num_heads": 1, "mrope_section": [1, 1, 0]}
REFUSED = {
    "seqlens_k.*from 2 to 5, not 1": node("GroupQueryAttention", [*GROUPED[:5], np.int32([0]), GROUPED[6]], **ONE_HEAD),
    "seqlens_k.*from 2 to 5, not 6": node("GroupQueryAttention", [*GROUPED[:5], np.int32([5]), GROUPED[6]], **ONE_HEAD),
    "query is empty": node("GroupQueryAttention", [GROUPED[0][:, :0], *GROUPED[1:]], **ONE_HEAD),
    "key and value must": node("GroupQueryAttention", [*D.real(2, 1, 2, 8), D.real(1, 2, 4), *GROUPED[3:]], **ONE_HEAD),
    "at least one token": node("MultiHeadAttention", [QKV[0][:, :0], *QKV[1:]], num_heads=2),
    "q_norm_weight": node("GroupQueryAttention", [*GROUPED, *[None] * 7, *D.real(2, 8)], **ONE_HEAD),
    "sliding_window_cache": node("GroupQueryAttention", GROUPED, sliding_window_cache=1, **ONE_HEAD),
    "k_quant_type": node("GroupQueryAttention", GROUPED, k_quant_type="PER_TENSOR", **ONE_HEAD),
    "scale is not": node("RotaryEmbedding", [QKV[0], np.int64([0]), *D.real(2, 2, 2)], scale=2.0),
    "past_sequence_length must be from 0 to 1": node(
        "MultiHeadAttention", [*QKV, *CACHE, np.int32([2])], 3, num_heads=2
    ),
    "beam in cache_indirection": node("MultiHeadAttention", [*QKV, *CACHE, *BEAMS], 3, num_heads=2),
    "whole batch": node(
        "MultiHeadAttention", [*QKV, None, None, D.real(2, 1, 2, 3), *CACHE[3:], *BEAMS], 3, num_heads=2
    ),
    "do_rotary": node("Attention", PROJECTION, num_heads=2, do_rotary=1),
    "each of the 2 experts": node("MoE", [EXPERTS[0], D.real(1, 1), *EXPERTS[2:]]),
    "scales must have": node("QMoE", [*EXPERTS[:2], *[D.bytes(2, 4, 2), D.scales(2, 4, 2), None] * 2], block_size=16),
    "fc3": node("MoE", [*EXPERTS, None, EXPERTS[2]]),
    "transB": node("MatMulBnb4", [QKV[0], D.bytes(8), D.scales(1)], K=4, N=4, block_size=16, quant_type=1, transB=0),
    "position_ids must have": node("MRotaryEmbedding", [QKV[0], np.ones((4, 1, 2), int), *ROTATED[2:]], **SECTIONS),
    "its Y must have": node("GatedAdd", [D.real(1, 4), D.real(2, 4), D.real(1, 1)]),
    r"gate must have the shape \[2, 1": node("GatedAdd", [*D.real(2, 2, 4), D.real(4)]),
    r"gate must have the shape \[1, 8": node("GatedRMSNorm", [D.real(1, 8), D.real(4), D.real(3, 8)]),
    "dt_bias must have": node("LinearAttentionGate", [QKV[0], D.real(1), D.real(4)]),
    "gate_weight": node("GatedAdd", [*D.real(3, 2, 4), D.real(4, 1)]),
    "state_window": node("LinearAttention", QKV, 2, q_num_heads=1, kv_num_heads=1, state_window=2),
    "divide kv_num_heads": node("LinearAttention", [QKV[0][..., :2], *QKV[1:]], 2, q_num_heads=1, kv_num_heads=1),
    "ndim": node("CausalConvWithState", [D.real(1, 2, 3, 3), D.real(2, 1, 2, 2)], 2, ndim=2),
    "position must be from 0 to 1, not -1": node("MRotaryEmbedding", ROTATED, **SECTIONS),
    "mrope_section must add up": node("MRotaryEmbedding", ROTATED, num_heads=1, mrope_section=[1, 1, 1]),
    "use_sparse_mixer": node("MoE", EXPERTS, use_sparse_mixer=1),
    "query_seqlens must": node("GroupQueryAttention", [*GROUPED, *[None] * 9, np.int32([3])], **ONE_HEAD),
    "present_key and present_value": node("MultiHeadAttention", QKV + CACHE, num_heads=2),
    "output qk": node("MultiHeadAttention", list(np.float16(QKV)), 4, num_heads=2),
    "go together": node("MultiHeadAttention", QKV + CACHE[:-1], 3, num_heads=2),
    "packed": node("MultiHeadAttention", [D.real(1, 2, 2, 3, 2)], num_heads=2),
    "mask has the shape": node("Attention", [*PROJECTION, D.ids(2, 3)], num_heads=2),
    "unidirectional": node("Attention", PROJECTION, num_heads=2, unidirectional=2),
    "qkv_hidden_sizes": node("Attention", PROJECTION, 2, num_heads=2, qkv_hidden_sizes=[2, 2, 8]),
    "with dilations. Give pads": node("NhwcMaxPool", [D.codes(1, 5, 1)], dilations=[2], **SAME),
    "stride of 4.*Give pads": node("FusedConv", [D.real(1, 1, 8), D.real(1, 1, 2)], strides=[4], **SAME),
    "stride of 5.*Give pads": node("QLinearAveragePool", [*D.triple(1, 1, 5), D.scales()], strides=[5], **SAME),
    "transA": node("FusedMatMul", [D.real(2, 2), D.real(2)], transA=1),
    "bias": node("MatMulIntegerToFloat", [*D.codes(2, 2, 2), D.scales(2, 1), D.scales(), None, None, D.real(2)]),
    "y_scale": node("QGemm", [*D.triple(2, 2), *D.triple(2, 2), None, None, D.codes()]),
    "separator": node("Tokenizer", [np.array(["b"], object)], mark=0, mincharnum=1, pad_value="", separators=["a*"]),
}


@pytest.mark.parametrize("feature", REFUSED)
def test_a_refusal_names_the_feature(feature):
    with pytest.raises(ax.AidgeError, match=feature):
        run(*REFUSED[feature])


def test_the_backend_onnxruntime_is_a_way_out():
    assert_same(run(*REFUSED["stride of 4.*Give pads"], "onnxruntime"), run_ort(*REFUSED["stride of 4.*Give pads"]))


@pytest.mark.parametrize("op_type", FLOAT_OPERATORS)
def test_export_writes_a_float16_node_and_not_its_expansion(op_type):
    model, _ = draw_node(op_type, 0, np.float16)
    assert ax.export_onnx(ax.load_onnx(model)).graph.node == model.graph.node


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(1, 6))])
@pytest.mark.parametrize("op_type", ["GroupQueryAttention", "MultiHeadAttention", "RotaryEmbedding", "MoE", "QMoE"])
def test_it_passes_a_check_on_generated_inputs(op_type, seed):
    report = ax.compare(draw_node(op_type, seed)[0], backend="reference")
    assert report.ok and report.nodes[0].verdict in ("agreed", "rounding")


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(3, 24))]
)
def test_a_special_cache_matches_onnxruntime_wherever_it_is_defined(seed):
    report = ax.compare(*special_cache(Draw(seed)), "cpu" if seed % 8 == 7 else "reference")
    assert report.ok and report.nodes[0].verdict != "not checked"
