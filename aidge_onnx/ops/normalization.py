"""Normalisations."""

from collections.abc import Sequence

from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Type


@operator()
class BatchNormalization(Operator):
    """(x - mean) / sqrt(var + epsilon) * scale + bias, per channel.

    In training mode it uses the batch's own statistics, and also gives the updated running mean and variance and,
    before opset 14, the batch's mean and variance.
    """

    epsilon: float = 1e-5
    momentum: float = 0.9
    training_mode: bool = False
    spatial: bool = True
    """If not, there are statistics for each element of a sample. Only opsets before 9 can say so."""

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type | None] | None:
        x, _, _, mean, _ = inputs
        return [x and x.type, *[mean and mean.type] * 4]
