"""The operators that the graph itself must know."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from aidge_onnx.core.dtypes import FLOAT32, INT64, STRING, Array, read_only
from aidge_onnx.core.fields import Floats, Ints, Strings
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import SparseTensor, Type, type_of
from aidge_onnx.errors import printable

if TYPE_CHECKING:
    from aidge_onnx.core.node import Value


@operator()
class Identity(Operator):
    """Its input."""

    exact = True

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        return [value.type if value else None for value in inputs]


@operator()
class Constant(Operator):
    """A weight that is spelled as a node, in exactly one of these forms."""

    exact = True
    value: Array | None = None
    sparse_value: SparseTensor | None = None
    value_float: float | None = None
    value_floats: Floats | None = None
    value_int: int | None = None
    value_ints: Ints | None = None
    value_string: str | None = None
    value_strings: Strings | None = None

    def validate(self) -> None:
        if len(self.settings()) != 1:
            raise ValueError("exactly one form of value must be given")

    @cached_property
    def array(self) -> Array:
        if self.value is not None:
            return self.value
        if self.sparse_value is not None:
            return read_only(self.sparse_value.dense())
        ((form, content),) = self.settings().items()
        return read_only(np.array(content, FLOAT32 if "float" in form else INT64 if "int" in form else STRING))

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        return [type_of(self.array)]


@operator(onnx="")
class GenericOperator(Operator):
    """A node that has no typed operator. It loads, shows and exports unchanged.

    It runs only if it calls one of the model's functions. `problem` says why a known name could not be typed.
    """

    name: str
    name_domain: str = ""
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    overload: str = ""
    problem: str = ""

    @property
    def op_type(self) -> str:
        return self.name

    @property
    def domain(self) -> str:
        return self.name_domain

    def settings(self) -> dict[str, Any]:
        return self.attributes

    def replace(self, **changes: Any) -> GenericOperator:
        """A copy with some attributes changed."""
        return dataclasses.replace(self, attributes=self.attributes | changes)

    def __repr__(self) -> str:
        return f"{printable(f'{self.domain}.{self.name}' if self.domain else self.name)}({self._arguments()})"
