"""Attention whose scores and probabilities pass through subgraphs."""

from collections.abc import Sequence

from aidge_onnx.core.dtypes import DType
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type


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
