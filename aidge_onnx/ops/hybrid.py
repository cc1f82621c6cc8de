"""The layers of hybrid decoders that keep a state of a fixed size, in place of a cache that grows."""

from typing import Literal

from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.composite import MICROSOFT, Composite, expect_dims
from aidge_onnx.ops.convolution import CausalConvWithState
from aidge_onnx.ops.elementwise import Add, Div, Mul, Sigmoid, Softplus, Swish
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.movement import Concat, Reshape, Shape, Transpose
from aidge_onnx.ops.normalization import RMSNormalization

UpdateRule = Literal["linear", "gated", "delta", "gated_delta"]


@operator(onnx="CausalConvWithState", domain=MICROSOFT)
class MicrosoftCausalConvWithState(Composite):
    """CausalConvWithState, whose channels may come last, and then on any number of axes."""

    rounded_outputs = (0, 1)
    activation: Literal["none", "silu", "swish"] = "none"
    dilation: int = 1
    channels_last: bool = False
    ndim: Literal[1] = 1
    state_window: Literal[0] = 0
    state_length: Literal[0] = 0
    state_channels_last: Literal[-1] = -1
    state_update_capacity: Literal[0] = 0
    input_channels: Literal[0] = 0
    input_channel_offset: Literal[0] = 0

    def define(
        self, g: Graph, x: Value, w: Value, bias: Value | None = None, past: Value | None = None
    ) -> tuple[Value, ...]:
        def channels_first(sequence: Value) -> Value:
            flat = g.add(Reshape(), sequence, g.add(Concat(axis=0), [0, 0], g.add(Shape(end=1), w)))
            return g.add(Transpose(perm=(0, 2, 1)), flat)

        def channels_last(sequence: Value) -> Value:
            shape = g.add(Concat(axis=0), [0, 0], g.add(Shape(start=2), x))
            return g.add(Reshape(), g.add(Transpose(perm=(0, 2, 1)), sequence), shape)

        expect_dims("past_state", past if self.channels_last else None, x.shape and (x.shape[0], None, *x.shape[2:]))
        inputs = (
            [channels_first(x), w, bias, past and channels_first(past)] if self.channels_last else [x, w, bias, past]
        )
        results = g.add_node(self.recast(CausalConvWithState), inputs, ["convolved", "state"]).results
        return tuple(map(channels_last, results) if self.channels_last else results)


@operator()
class LinearAttention(Operator):
    """Attention as a recurrence on one state matrix for each head."""

    q_num_heads: int
    kv_num_heads: int
    v_num_heads: int = 0
    update_rule: UpdateRule = "gated_delta"
    scale: float = 0.0
    chunk_size: int = 64


@operator(onnx="LinearAttention", domain=MICROSOFT)
class MicrosoftLinearAttention(Composite):
    """LinearAttention with a state for each head of the values, several of which may share a query or a key."""

    rounded_outputs = (0, 1)
    q_num_heads: int
    kv_num_heads: int
    update_rule: UpdateRule = "gated_delta"
    scale: float = 0.0
    chunk_size: int = 64
    state_window: Literal[0] = 0

    def validate(self) -> None:
        fewer, more = sorted((self.q_num_heads, self.kv_num_heads))
        if fewer < 1 or more % fewer:
            raise ValueError("of q_num_heads and kv_num_heads, one must be a multiple of the other, and both positive")

    def define(
        self,
        g: Graph,
        q: Value,
        k: Value,
        v: Value,
        past: Value | None = None,
        decay: Value | None = None,
        beta: Value | None = None,
    ) -> tuple[Value, ...]:
        heads, states = self.q_num_heads, self.kv_num_heads
        features, keys = _width(q) // heads, _width(k) * heads // _width(q)
        if (_width(q), _width(k)) != (heads * features, keys * features) or states % keys:
            raise ValueError("the heads of its keys must be as large as those of its queries, and divide kv_num_heads")

        def for_each_state(x: Value, count: int) -> Value:
            if count >= states:
                return x
            by_head = g.add(Reshape(), x, [0, 0, count, features])
            repeated = g.add(Gather(axis=2), by_head, [state * count // states for state in range(states)])
            return g.add(Reshape(), repeated, [0, 0, states * features])

        gates = decay if "gated" in self.update_rule else None, beta if "delta" in self.update_rule else None
        inputs = [for_each_state(q, heads), for_each_state(k, keys), v, past, *gates]
        op = self.recast(LinearAttention).replace(q_num_heads=max(heads, states))
        return tuple(g.add_node(op, inputs, ["attended", "state"]).results)


def _width(x: Value) -> int:
    if not x.shape or len(x.shape) != 3 or not isinstance(x.shape[2], int) or not x.shape[2]:
        raise ValueError("its queries and keys must have three axes, of which the last has a known size")
    return x.shape[2]


@operator(domain=MICROSOFT)
class LinearAttentionGate(Composite):
    """The decay, decay_scale * Softplus(a + dt_bias), and the rate of the update, Sigmoid(b). Both go by float32."""

    rounded_outputs = ()  # dt_bias and decay_scale are float32 beside any type

    def define(self, g: Graph, a: Value, bias: Value, scale: Value, b: Value | None = None) -> tuple[Value, ...]:
        for name, x in ("dt_bias", bias), ("decay_scale", scale):
            expect_dims(name, x, a.shape and a.shape[-1:])
        expect_dims("b", b, a.shape)
        a32, bias, scale = (g.add(Cast(FLOAT32), x) for x in (a, bias, scale))
        decay = g.add(Mul(), scale, g.add(Softplus(), g.add(Add(), a32, bias)))
        rate = [g.add(Sigmoid(), b)] if b else []
        return g.add(Cast(a.tensor.dtype), decay), *rate


@operator(domain=MICROSOFT)
class GatedRMSNorm(Composite):
    """RMSNormalization of each run of features that is as long as the scale, times the activation of a gate."""

    epsilon: float = 1e-5
    activation: Literal["silu", "swish", "sigmoid"] = "silu"

    def define(self, g: Graph, x: Value, scale: Value, gate: Value) -> Value:
        expect_dims("gate", gate, x.shape)
        expect_dims("scale", scale, [None])
        length = g.add(Shape(), scale)
        runs = g.add(Concat(axis=0), g.add(Shape(end=-1), x), g.add(Div(), g.add(Shape(start=-1), x), length), length)
        y = g.add(RMSNormalization(epsilon=self.epsilon), g.add(Reshape(allowzero=True), x, runs), scale)
        opened = g.add(Sigmoid() if self.activation == "sigmoid" else Swish(), gate)
        return g.add(Mul(), g.add(Reshape(allowzero=True), y, g.add(Shape(), x)), opened)
