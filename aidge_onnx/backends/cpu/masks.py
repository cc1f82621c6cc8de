"""Masks that a graph makes of one vector for the queries and one for the keys. Stored, they would outgrow the rest."""

from collections.abc import Sequence

from aidge_onnx import ops
from aidge_onnx.backends.cpu.loops.expressions import Load, walk
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.sizes import alike, hint

_MOST_OPERATIONS = 24
_CHEAP = (
    *(ops.Equal, ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual, ops.Not, ops.And, ops.Or, ops.Where),
    *(ops.Cast, ops.CastLike, ops.Identity, ops.Expand, ops.Unsqueeze, ops.Slice, ops.Trilu),
)
_ON_SCORES = ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Max


def masks_of(nodes: Sequence[Node]) -> set[Value]:
    """The values that are made without rounding, and that do nothing but lead to the scores of attention."""
    leading: set[Value] = set()

    def leads(reader: Node, position: int) -> bool:
        if isinstance(reader.op, ops.Softmax | ops.Attention):
            return position == (0 if isinstance(reader.op, ops.Softmax) else 3)
        return isinstance(reader.op, _CHEAP + _ON_SCORES) and reader.results[0] in leading

    for node in reversed(nodes):
        leading.update(x for x in node.results if not x.is_output and all(leads(*use) for use in x.uses))
    return {x for x in leading if x.producer and (isinstance(x.producer.op, _CHEAP) or x.dtype == "int64")}


def is_outer(x: Tensor) -> bool:
    """Whether it is a short formula, of which no operand varies along both of the last two axes."""
    if x.pending or x.rank < 2 or min(map(hint, x.shape[-2:])) == 1 or len(exprs := walk([x.expr])) > _MOST_OPERATIONS:
        return False
    accesses = [expr for expr in exprs if isinstance(expr, Load)]
    return all(not load.shift and any(alike(stride, 0) for stride in load.strides[-2:]) for load in accesses)
