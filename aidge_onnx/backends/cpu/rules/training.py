from __future__ import annotations

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.rulebook import MOVABLE, rule
from aidge_onnx.core.dtypes import FLOATS


@rule(ops.Dropout, dtypes=MOVABLE, elementwise=True)
def dropout(b: Builder, op: ops.Dropout, x: Tensor, *settings: Tensor | None) -> Tensor:
    if op.is_random(b.node.inputs) or x.dtype not in FLOATS or any(given and given.size != 1 for given in settings):
        raise Declined
    return x
