from collections.abc import Mapping

import numpy as np

from aidge_onnx.backends.kernel import Body
from aidge_onnx.backends.reference.softmax import softmax
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOATS, Array
from aidge_onnx.core.types import type_of
from aidge_onnx.ops.flex_attention import FlexAttention
from aidge_onnx.ops.softmax import Softmax


@register_forward(FlexAttention, "reference", FLOATS)
def flex_attention(op: FlexAttention, q: Array, k: Array, v: Array, *, bodies: Mapping[str, Body] | None) -> Array:
    if {q.ndim, k.ndim, v.ndim} != {4} or k.shape[:3] != v.shape[:3] or len(q) != len(k) or q.shape[1] % k.shape[1]:
        raise ValueError(f"Q, K and V of shapes {list(q.shape)}, {list(k.shape)} and {list(v.shape)} do not fit")
    precision = q.dtype if op.softmax_precision is None else op.softmax_precision

    def modified(name: str, x: Array) -> Array:
        y = x = x.astype(precision, copy=False)
        if bodies and name in bodies:
            (y,) = bodies[name](x)
        if type_of(y) != type_of(x):
            raise ValueError(f"{name} gives {type_of(y)} for {type_of(x)}")
        return y if y.itemsize >= 4 else y.astype(FLOAT32)

    k, v = (x.repeat(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = modified("score_mod", q @ k.mT * (q.shape[-1] ** -0.5 if op.scale is None else op.scale))
    return np.asarray(modified("prob_mod", softmax(Softmax(), scores)) @ v, q.dtype)
