"""The parts of attention in a graph that spells it out: masks, scores and weights."""

from collections.abc import Sequence

from aidge_onnx import ops
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator

_CHEAP = (
    *(ops.Equal, ops.Less, ops.LessOrEqual, ops.Greater, ops.GreaterOrEqual, ops.Not, ops.And, ops.Or, ops.Where),
    *(ops.Cast, ops.CastLike, ops.Identity, ops.Expand, ops.Unsqueeze, ops.Slice, ops.Trilu, ops.ConstantOfShape),
    *(ops.Add, ops.Sub, ops.Mul, ops.Max, ops.Neg, ops.Abs),
)
_PASSING = ops.Where, ops.Cast, ops.CastLike, ops.Identity, ops.Dropout, ops.Reshape
_SCORED: dict[type[Operator], int] = {
    ops.Softmax: 0,
    ops.Attention: 3,
    ops.MultiHeadAttention: 5,
    ops.MicrosoftAttention: 5,
}
"""The position of the scores, or of what is added to them."""


def masks_of(nodes: Sequence[Node]) -> set[Value]:
    """The values that are cheap to make, and whose elements do nothing but lead to the scores of attention.

    Stored, such a mask would grow with the square of the length.
    """
    leading: set[Value] = set()

    def leads(reader: Node, position: int) -> bool:
        if isinstance(reader.op, (*_CHEAP, ops.Div)) and reader.results[0] in leading:
            return True
        return position == _SCORED.get(type(reader.op)) or position in reader.op.type_inputs

    for node in reversed(nodes):
        leading.update(x for x in node.results if not x.is_output and all(leads(*use) for use in x.uses))
    return {x for x in leading if x.producer and isinstance(x.producer.op, _CHEAP)}


def scales_scores(node: Node) -> bool:
    """Whether it takes a matrix product, and its result is only masked on its way to a Softmax."""
    source = next(node.reads()).producer
    if not (source and isinstance(source.op, ops.MatMul)):
        return False
    while len((value := node.results[0]).uses) == 1 and not value.is_output:
        ((node, _),) = value.uses
        if not isinstance(node.op, ops.Add | ops.Where):
            return isinstance(node.op, ops.Softmax)
    return False


def weighs_values(node: Node) -> bool:
    """Whether its result is read only by matrix products, perhaps after a view, or a Where that takes out NaN."""
    values = list(node.results)
    for value in values:
        readers = [reader for reader, _ in value.uses if not isinstance(reader.op, ops.MatMul | ops.IsNaN)]
        if value.is_output or not all(isinstance(reader.op, _PASSING) for reader in readers):
            return False
        values += {reader.results[0] for reader in readers}.difference(values)
    return True
