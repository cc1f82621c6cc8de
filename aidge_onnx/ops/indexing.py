"""Operators that read or write at indices, or find them. A negative index counts from the end."""

from typing import Literal

from aidge_onnx.core.operator import Operator, operator

Combination = Literal["none", "add", "mul", "max", "min", "mean"]


@operator()
class Gather(Operator):
    """The slices at the indices along `axis`."""

    exact = True
    axis: int = 0


@operator()
class GatherElements(Operator):
    """For each index, the element at the same position but for `axis`, where the index applies."""

    exact = True
    axis: int = 0


@operator()
class GatherND(Operator):
    """The slices at the coordinates in the last axis of the indices, within each of the shared leading axes."""

    exact = True
    batch_dims: int = 0


@operator()
class ScatterElements(Operator):
    """The data, with updates written or combined where GatherElements would read."""

    axis: int = 0
    reduction: Combination = "none"


@operator()
class Scatter(Operator):
    """The name of ScatterElements before opset 11."""

    exact = True
    axis: int = 0


@operator()
class ScatterND(Operator):
    """The data, with updates written or combined where GatherND would read."""

    reduction: Combination = "none"


@operator()
class TensorScatter(Operator):
    """A cache, with an update written along `axis` from each sample's own position on."""

    exact = True
    axis: int = -2
    mode: Literal["linear", "circular"] = "linear"
