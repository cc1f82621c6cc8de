"""Operators of the default domain that are not in the standard, but that real files hold and onnxruntime runs."""

from collections.abc import Sequence

import numpy as np

from aidge_onnx.core.accuracy import Accuracy
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, DType
from aidge_onnx.core.fields import Floats, Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.limits import MOST_AXES
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.cast import Cast, CastLike
from aidge_onnx.ops.composite import Composite, rank
from aidge_onnx.ops.elementwise import Add, KeepsType, Mul, Reciprocal, Sqrt
from aidge_onnx.ops.normalization import RMSNormalization, Stashing
from aidge_onnx.ops.reduction import ReduceMean


@operator()
class Affine(KeepsType):
    """alpha * x + beta."""

    alpha: float = 1.0
    beta: float = 0.0


@operator()
class Scale(KeepsType):
    """scale * x."""

    scale: float = 1.0


@operator()
class ImageScaler(KeepsType):
    """scale * x, plus a bias for each channel."""

    scale: float = 1.0
    bias: Floats | None = None


@operator()
class ScaledTanh(KeepsType):
    """alpha * tanh(beta * x)."""

    alpha: float
    beta: float


@operator()
class ParametricSoftplus(KeepsType):
    """alpha * log(1 + exp(beta * x))."""

    accuracy = Accuracy(floor=4)
    alpha: float
    beta: float


@operator()
class Crop(Operator):
    """Images without a `border` (left, top, right, bottom), or `scale` (height, width) from its top left corner."""

    exact = True
    border: Ints
    scale: Ints | None = None

    def validate(self) -> None:
        if len(self.border) != 4 or len(self.scale or ()) not in (0, 2) or min(self.border + (self.scale or ())) < 0:
            raise ValueError("border must be 4 sizes, and scale 2")

    def box(self, height: int, width: int) -> tuple[slice, slice]:
        left, top, right, bottom = self.border
        rows, columns = self.scale or (height - top - bottom, width - left - right)
        if not (0 <= rows <= height - top and 0 <= columns <= width - left):
            raise ValueError(f"the crop does not fit an image of {height} by {width}")
        return slice(top, top + rows), slice(left, left + columns)

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        (x,) = inputs
        if not x or x.dtype is None:
            return None
        if x.shape is not None and len(x.shape) != 4:
            raise ValueError("its input must have rank 4")
        batch, channels, height, width = x.shape or (None,) * 4
        sizes = self.scale or (None, None)
        if isinstance(height, int) and isinstance(width, int):
            sizes = tuple(axis.stop - axis.start for axis in self.box(height, width))
        return [TensorType(x.dtype, (batch, channels, *sizes))]


@operator()
class DynamicSlice(Operator):
    """Slice, from the time when that took its bounds only as attributes."""

    exact = True

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        x = inputs[0]
        return [TensorType(x.dtype, x.shape and (None,) * len(x.shape))] if x and x.dtype is not None else None


@operator()
class SimplifiedLayerNormalization(Stashing, Composite):
    """onnxruntime's name for RMSNormalization, which also gives 1 over the root mean square."""

    accuracy = Accuracy("normalization")
    rounded_outputs = ()  # RMSNormalization does all the work, and rounds once
    axis: int = -1
    epsilon: float = 1e-5
    stash_type: DType = FLOAT32

    def define(self, g: Graph, x: Value, scale: Value) -> tuple[Value, Value]:
        if not -MOST_AXES <= self.axis < MOST_AXES:
            raise ValueError(f"no tensor has an axis {self.axis}")
        axes = np.arange(self.axis, 0 if self.axis < 0 else rank(x))
        wide = g.add(Cast(FLOAT64 if FLOAT64 in {x.dtype, self.stash_type} else FLOAT32), x)
        mean_square = g.add(ReduceMean(), g.add(Mul(), wide, wide), axes)
        root = g.add(Sqrt(), g.add(Add(), mean_square, g.add(CastLike(), np.float32(self.epsilon), wide)))
        return g.add(self.recast(RMSNormalization), x, scale), g.add(Cast(self.stash_type), g.add(Reciprocal(), root))
