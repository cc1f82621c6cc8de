"""Mixtures of experts: each token passes through the few of many small networks that its router chooses."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from aidge_onnx.core.accuracy import Accuracy
from aidge_onnx.core.dtypes import FLOAT32, UINT8
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.block_quantized import Bits, unpacked
from aidge_onnx.ops.composite import END, MICROSOFT, Composite, expect_dims, like, positions, rank, size
from aidge_onnx.ops.elementwise import Clip, Div, Equal, Gelu, Greater, Mul, Sub, Swish, Where
from aidge_onnx.ops.fused import plus
from aidge_onnx.ops.indexing import Gather, GatherElements, TopK
from aidge_onnx.ops.matrix import MatMul
from aidge_onnx.ops.movement import Concat, Expand, Reshape, Shape, Slice, Transpose, Unsqueeze
from aidge_onnx.ops.normalization import Softmax
from aidge_onnx.ops.reduction import ReduceSum

_LEAST_SHARE = np.float32(1e-8)
Layer = Callable[[Value, Value], Value]
"""From the rows [token, choice, feature] and the chosen experts [token, choice] to the rows that these make of them."""


@operator(onnx="")
class ExpertProduct(Composite):
    """Each row of x [token, choice or 1, K] times the transpose of its chosen expert's matrix, of w [expert, N, K].

    With `bits`, w is packed codes, with scales and zero points [expert, N, block]. Kernels read only the chosen
    experts. Standard operators cannot, so there every expert gets every row.
    """

    bits: Bits | None = None
    block_size: int = 0
    """0 makes a row one block. Its last block may be short."""

    def blocks(self, depth: int) -> int:
        return -(-depth // self.block_size) if self.block_size else 1

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        x, chosen, w = inputs[:3]
        if not (x and chosen and w and x.dtype is not None and chosen.shape and w.shape):
            return [None]
        return [TensorType(x.dtype, (*chosen.shape, w.shape[1]))]

    def define(
        self, g: Graph, x: Value, chosen: Value, w: Value, scales: Value | None = None, zeros: Value | None = None
    ) -> Value:
        if self.bits and scales:
            codes = unpacked(g, w, self.bits, 3)

            def spread(x: Value) -> Value:
                length = np.array(self.block_size)
                return g.add(Gather(axis=2), x, g.add(Div(), positions(g, codes, 2), length)) if length else x

            centred = g.add(Sub(), codes, spread(zeros) if zeros else np.float32(1 << self.bits - 1))
            w = g.add(Mul(), centred, spread(scales))
        matrices = g.add(Reshape(), g.add(Transpose(perm=(2, 0, 1)), w), [0, -1])
        by_expert = g.add(Concat(axis=0), [0, 0], g.add(Shape(end=2), w))
        columns = g.add(Shape(start=1, end=2), w)
        shape = g.add(Concat(axis=0), g.add(Shape(), chosen), [1], columns)
        every = g.add(Reshape(), g.add(MatMul(), x, matrices), by_expert)
        picks = g.add(Expand(), g.add(Unsqueeze(), chosen, [2, 3]), shape)
        every = g.add(Expand(), every, g.add(Concat(axis=0), g.add(Shape(), chosen), [1, 1]))
        return g.add(Reshape(), g.add(GatherElements(axis=2), every, picks), g.add(Concat(axis=0), [0, 0], columns))


@operator(onnx="")
class _Mixture(Composite):
    accuracy = Accuracy(jumps=True)
    k: int = 1
    normalize_routing_weights: Literal[0, 1] = 0
    activation_type: Literal["relu", "gelu", "silu", "identity", "swiglu"] = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: Literal[0, 1] = 0
    swiglu_limit: float | None = None
    swiglu_limit_after_activation: Literal[0] = 0
    use_sparse_mixer: Literal[0] = 0

    def validate(self) -> None:
        if self.k < 1:
            raise ValueError("k must be positive")
        if self.activation_type == "swiglu" and not self.swiglu_fusion:
            raise ValueError("swiglu is supported only with swiglu_fusion 1")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        x, logits, w = (*inputs, None, None, None)[:3]
        if logits and w and logits.shape and w.shape:
            scored, experts = logits.shape[-1], w.shape[0]
            if isinstance(scored, int) and isinstance(experts, int) and scored != experts:
                raise ValueError(f"router_probs must have a column for each of the {experts} experts")
        return [x.type if x else None]

    def choose(self, g: Graph, logits: Value) -> Value:
        """[token, choice]. Of equal experts the last comes first, as in onnxruntime."""
        backwards = g.add(Slice(), logits, [-1], [-END], [1], [-1])
        _, places = g.add_node(TopK(), [backwards, [self.k]], 2).results
        return g.add(Sub(), g.add(Sub(), size(g, logits, 1), np.array(1)), places)

    def mix(self, g: Graph, x: Value, chosen: Value, shares: Value, first: Layer, second: Layer) -> Value:
        """An expert without a share is left out, whatever it would give."""
        rows = g.add(Reshape(), x, g.add(Concat(axis=0), [-1, 1], g.add(Shape(start=-1), x)))
        shares = g.add(Unsqueeze(), shares, [2])
        weighted = g.add(Mul(), second(self._activated(g, first(rows, chosen)), chosen), shares)
        weighted = g.add(Where(), g.add(Equal(), shares, like(x, 0)), like(x, 0), weighted)
        return g.add(Reshape(allowzero=True), g.add(ReduceSum(keepdims=False), weighted, [1]), g.add(Shape(), x))

    def _activated(self, g: Graph, x: Value) -> Value:
        if self.activation_type == "relu":
            return _positive(g, x)
        if self.activation_type != "swiglu":
            op = {"gelu": Gelu("tanh"), "silu": Swish()}.get(self.activation_type)
            return g.add(op, x) if op else x
        gate, linear = (g.add(Slice(), x, [start], [END], [2], [2]) for start in (0, 1))
        if (limit := self.swiglu_limit) is not None:
            gate, linear = g.add(Clip(min=-np.inf, max=limit), gate), g.add(Clip(min=-limit, max=limit), linear)
        linear = plus(g, linear, g.literal(np.float32(self.activation_beta)))
        return g.add(Mul(), g.add(Swish(self.activation_alpha), gate), linear)


def _positive(g: Graph, x: Value) -> Value:
    """Relu, but NaN gives 0, as in onnxruntime's mixtures."""
    return g.add(Where(), g.add(Greater(), x, np.float32(0)), x, np.float32(0))


def _refuse(names: Sequence[str], inputs: Sequence[Value | None]) -> None:
    for name, given in zip(names, inputs, strict=False):
        if given:
            raise ValueError(f"the input {name} is not supported")


def _layer(g: Graph, op: ExpertProduct, bias: Value | None, *weights: Value | None) -> Layer:
    return lambda rows, chosen: plus(g, g.add(op, rows, chosen, *weights), bias and g.add(Gather(), bias, chosen))


def _stacked(g: Graph, w: Value, rows: Value) -> Value:
    """[expert, N, K] for so many `rows`. Older files state the last two sizes the other way round."""
    return g.add(Reshape(), w, g.add(Concat(axis=0), [0], rows, [-1]))


@operator(domain=MICROSOFT)
class MoE(_Mixture):
    """The sum of what the k likeliest experts make of a token, each times its probability. An expert has two layers."""

    def define(
        self,
        g: Graph,
        x: Value,
        logits: Value,
        w1: Value,
        bias1: Value | None,
        w2: Value,
        bias2: Value | None = None,
        *others: Value | None,
    ) -> Value:
        _refuse(("fc3_experts_weights", "fc3_experts_bias"), others)
        chosen, hidden = self.choose(g, logits), g.add(Shape(start=-1), x)
        shares = g.add(GatherElements(axis=1), g.add(Softmax(), logits), chosen)
        if self.normalize_routing_weights:
            shares = g.add(Div(), shares, g.add(ReduceSum(), shares, [1]))
        shares = _positive(g, shares)
        w1, w2 = g.add(Reshape(), w1, g.add(Concat(axis=0), [0, -1], hidden)), _stacked(g, w2, hidden)
        return self.mix(
            g, x, chosen, shares, _layer(g, ExpertProduct(), bias1, w1), _layer(g, ExpertProduct(), bias2, w2)
        )


@operator(domain=MICROSOFT)
class QMoE(_Mixture):
    """MoE with packed weights, and a scale for each row or block of a row.

    The shares are the softmax of the chosen logits, or else the chosen router_weights.
    """

    expert_weight_bits: Bits = 4
    fc1_expert_weight_bits: Bits | None = None
    fc2_expert_weight_bits: Bits | None = None
    fc3_expert_weight_bits: Bits | None = None
    block_size: int = 0
    quant_type: Literal["int"] = "int"
    weights_prepacked: Literal[-1, 0] = -1
    accuracy_level: int = 0
    """The least precision that the rows may be rounded to. They are never rounded here."""

    @property
    def may_round(self) -> bool:
        """Whether onnxruntime may round the rows to 8 bits. It has exact kernels only for blocks of 4-bit codes."""
        widths = {
            bits or self.expert_weight_bits for bits in (self.fc1_expert_weight_bits, self.fc2_expert_weight_bits)
        }
        return bool(self.block_size) and (self.accuracy_level == 4 or widths != {4})

    def define(self, g: Graph, x: Value, logits: Value, *rest: Value | None) -> Value:
        w1, scales1, bias1, w2, scales2, bias2, w3, scales3, bias3 = (*rest, *[None] * 9)[:9]
        (zeros1, zeros2, zeros3, weights), others = (*rest[9:], *[None] * 4)[:4], rest[13:]
        _refuse(
            ("fc3_experts_weights", "fc3_scales", "fc3_experts_bias", "fc3_zero_points"), (w3, scales3, bias3, zeros3)
        )
        _refuse(["global_scale or act_scale"] * len(others), others)
        chosen = self.choose(g, logits)
        shares = g.add(GatherElements(axis=1), weights or logits, chosen)
        if not weights:
            shares = g.add(Softmax(), shares)
        elif self.normalize_routing_weights:
            total = g.add(ReduceSum(), shares, [1])
            shares = g.add(Where(), g.add(Equal(), total, like(x, 0)), total, g.add(Div(), shares, total))
        shares = g.add(Where(), g.add(Greater(), shares, _LEAST_SHARE), shares, like(x, 0))
        first = self._layer(g, self.fc1_expert_weight_bits, w1, scales1, zeros1, bias1)
        return self.mix(
            g, x, chosen, shares, first, self._layer(g, self.fc2_expert_weight_bits, w2, scales2, zeros2, bias2)
        )

    def _layer(
        self,
        g: Graph,
        bits: Bits | None,
        w: Value | None,
        scales: Value | None,
        zeros: Value | None,
        bias: Value | None,
    ) -> Layer:
        if not (w and scales) or w.dtype != UINT8 or scales.dtype != FLOAT32:
            raise ValueError("both layers need weights of uint8, and scales of the input's type")
        bits, axes = bits or self.expert_weight_bits, rank(scales)
        if zeros:
            zeros = g.add(Slice(), unpacked(g, zeros, bits, axes), [0], g.add(Shape(start=-1), scales), [-1])
        rows = g.add(Shape(start=1, end=2), scales)
        by_block = [x and _stacked(g, x, rows) for x in (w, scales, zeros)]
        return _layer(g, ExpertProduct(bits, self.block_size if axes == 3 else 0), bias, *by_block)


@operator(domain=MICROSOFT)
class GatedAdd(Composite):
    """x + y * gate, with one gate for each row: how an expert that all tokens share joins the chosen ones."""

    rounded_outputs = ()  # the product is rounded too

    def define(self, g: Graph, x: Value, y: Value, gate: Value, projection: Value | None = None) -> Value:
        if projection:
            raise ValueError("gate_weight is not supported. Write it as a MatMul and a Sigmoid")
        expect_dims("Y", y, x.shape)
        expect_dims("gate", gate, x.shape and (*x.shape[:-1], 1))
        return plus(g, x, g.add(Mul(), y, gate))
