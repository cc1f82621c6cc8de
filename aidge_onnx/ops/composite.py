"""Operators that are defined by others."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from aidge_onnx.core.dtypes import FLOAT32, FLOATS, HALVES, Array
from aidge_onnx.core.fields import Ints, fields_of
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Op, Operator
from aidge_onnx.core.types import Dim, TensorType
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.generator import Range
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.movement import Reshape, Shape, Transpose

MICROSOFT = "com.microsoft"
ON_ONNXRUNTIME = "run this node on the backend 'onnxruntime'"
"""The way out of a feature that is not supported."""
END = 1 << 62
"""Beyond the end of any axis."""


class Composite(Operator):
    """It stays one node in the graph, and becomes the nodes of `define` when types are inferred or a program is built.

    So it needs neither an `infer` nor a kernel, and every backend runs it as fast as its parts.
    """

    rounded_outputs: ClassVar[Ints] = (0,)
    """The outputs that have the float type of the inputs. Without any, `define` gets 16-bit floats as they are."""

    def define(self, g: Graph, *inputs: Any, **unused: Any) -> Value | tuple[Value, ...]:
        """Add its work to `g`, and return its outputs. The inputs are typed, or None where they are left out."""
        raise NotImplementedError

    def expand(self, g: Graph, *inputs: Value | None) -> Value | tuple[Value, ...]:
        """Its definition. As in a kernel, float16 and bfloat16 are computed in float32 and rounded once, at the end."""
        floats = {x.tensor.dtype for x in inputs if x and x.dtype in FLOATS}
        if len(floats) != 1 or (half := floats.pop()) not in HALVES or not self.rounded_outputs:
            return self.define(g, *inputs)
        results = self.define(g, *(_widened(g, x) if x and x.dtype == half else x for x in inputs))
        results = results if isinstance(results, tuple) else (results,)
        return tuple(g.add(Cast(half), y) if i in self.rounded_outputs else y for i, y in enumerate(results))

    def recast(self, op_class: type[Op]) -> Op:
        """Another operator, with those of its fields that this one has too."""
        return op_class(**{f.name: getattr(self, f.name) for f in fields_of(op_class) if hasattr(self, f.name)})


def _widened(g: Graph, x: Value) -> Value:
    wide = g.add(Cast(FLOAT32), x)
    wide.type = TensorType(FLOAT32, x.shape)
    return wide


def like(x: Value, number: float) -> Array:
    return np.array(number, x.tensor.dtype)


def rank(x: Value) -> int:
    if x.shape is None:
        raise ValueError("the rank of an input is not known")
    return len(x.shape)


def expect_dims(name: str, x: Value | None, dims: Sequence[Dim] | None) -> None:
    """As far as both are known. What a definition would broadcast, onnxruntime's kernel may refuse."""
    if x is None or x.shape is None or dims is None:
        return
    pairs = zip(x.shape, dims, strict=False)
    if len(x.shape) != len(dims) or any(isinstance(m, int) and isinstance(n, int) and m != n for m, n in pairs):
        raise ValueError(f"its {name} must have the shape {['?' if n is None else n for n in dims]}")


def size(g: Graph, x: Value, axis: int) -> Value:
    return g.add(Gather(), g.add(Shape(), x), np.array(axis))


def positions(g: Graph, x: Value, axis: int) -> Value:
    return g.add(Range(), np.array(0), size(g, x, axis), np.array(1))


def swap_heads(g: Graph, x: Value) -> Value:
    """From [batch, position, head, feature] to [batch, head, position, feature], or back."""
    return g.add(Transpose(perm=(0, 2, 1, 3)), x)


def merge_heads(g: Graph, x: Value) -> Value:
    """From [batch, head, position, feature] to [batch, position, feature]."""
    return g.add(Reshape(), swap_heads(g, x), [0, 0, -1])
