"""Attention, and what goes with it."""

from collections.abc import Sequence
from typing import Literal

from aidge_onnx.core.dtypes import DType
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type


@operator()
class Attention(Operator):
    """softmax(Q K^T * scale + mask) V for each head, with an optional cache of keys and values."""

    scale: float | None = None
    is_causal: bool = False
    q_num_heads: int | None = None
    kv_num_heads: int | None = None
    softcap: float = 0.0
    softmax_precision: DType | None = None
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0
    left_window_size: int = -1
    right_window_size: int = -1

    def validate(self) -> None:
        if min(self.left_window_size, self.right_window_size) < -1:
            raise ValueError("a window's size must be at least 0, or -1 for no bound")


@operator()
class RotaryEmbedding(Operator):
    """Pairs of each head's features, rotated by angles that depend on the position."""

    interleaved: bool = False
    rotary_embedding_dim: int = 0
    num_heads: int | None = None


@operator(domain="ai.onnx.preview")
class FlexAttention(Operator):
    """prob_mod(softmax(score_mod(Q K^T * scale))) V, on tensors of [batch, head, position, feature]."""

    scale: float | None = None
    score_mod: Graph | None = None
    prob_mod: Graph | None = None
    softmax_precision: DType | None = None

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type]:
        q, _, v = inputs
        if not (q and v) or q.dtype is None:
            return []
        return [TensorType(q.dtype, (*q.shape[:-1], v.shape[-1]) if q.shape and v.shape else None)]
