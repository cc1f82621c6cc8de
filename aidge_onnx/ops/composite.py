"""Operators that are defined by others."""

from typing import Any

import numpy as np

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.fields import fields_of
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Op, Operator

MICROSOFT = "com.microsoft"


class Composite(Operator):
    """It stays one node in the graph, and becomes the nodes of `expand` when types are inferred or a program is built.

    So it needs neither an `infer` nor a kernel, and every backend runs it as fast as its parts.
    """

    def expand(self, g: Graph, *inputs: Any, **unused: Any) -> Value | tuple[Value, ...]:
        """Add its work to `g`, and return its outputs. The inputs are typed, or None where they are left out."""
        raise NotImplementedError

    def recast(self, op_class: type[Op]) -> Op:
        """Another operator, with those of its fields that this one has too."""
        return op_class(**{f.name: getattr(self, f.name) for f in fields_of(op_class) if hasattr(self, f.name)})


def like(x: Value, number: float) -> Array:
    return np.array(number, x.tensor.dtype)


def rank(x: Value) -> int:
    if x.shape is None:
        raise ValueError("the rank of an input is not known")
    return len(x.shape)
