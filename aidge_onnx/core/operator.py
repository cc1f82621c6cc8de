"""What an operator is: a frozen dataclass in ONNX's newest form, with one meaning at every opset."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

import numpy as np

from aidge_onnx.core.accuracy import EXACT, GENERAL, Accuracy
from aidge_onnx.core.dtypes import dtype_name, seal_within
from aidge_onnx.core.fields import attribute, comparable, constant_input, fields_of
from aidge_onnx.core.types import Type
from aidge_onnx.errors import AidgeError, InputError, printable

if TYPE_CHECKING:
    from aidge_onnx.core.graph import Graph
    from aidge_onnx.core.node import Value

OPERATORS: dict[tuple[str, str], type[Operator]] = {}
"""Every known operator, by ONNX domain and name."""


class UndefinedInput(ValueError):
    """The specification gives no result for these values, so a kernel that refuses them is not wrong."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """The base of all operators. Subclass it and decorate the subclass with `operator`."""

    onnx_name: ClassVar[str] = ""
    onnx_domain: ClassVar[str] = ""
    exact: ClassVar[bool] = False
    """It only moves, selects, compares or converts elements, so float16 is not widened for its kernels."""
    keeps_exponent: ClassVar[bool] = False
    """Its output has the fixed-point exponent of its first input."""
    type_inputs: ClassVar[tuple[int, ...]] = ()
    """The inputs of which it reads only the dtype and the shape, so that it folds without their data."""

    def __post_init__(self) -> None:
        for field in fields_of(type(self)):
            try:
                object.__setattr__(self, field.name, field.normalise(getattr(self, field.name)))
            except (TypeError, ValueError, AidgeError) as error:
                raise InputError(f"{type(self).__name__} cannot take this {field.name}: {error}") from error
        try:
            self.validate()
        except ValueError as error:
            raise InputError(f"{type(self).__name__} cannot take these attributes: {error}") from error

    def validate(self) -> None:
        """Raise ValueError if the fields make no sense."""

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type | None] | None:
        """The types of the outputs, or None to ask ONNX. Raise ValueError for inputs that cannot be taken."""
        return None

    def body_inputs(self, inputs: Sequence[Value | None]) -> Sequence[Type | None]:
        """The types that a control-flow operator hands to its subgraphs."""
        return ()

    def is_random(self, inputs: Sequence[Value | None]) -> bool:
        """Whether equal inputs may give different outputs, which forbids folding and comparing."""
        return False

    @property
    def accuracy(self) -> Accuracy:
        """How far two right kernels may be apart. A subclass sets it as a plain attribute, or makes it a property."""
        return EXACT if self.exact and not self.bodies else GENERAL

    @property
    def op_type(self) -> str:
        return self.onnx_name

    @property
    def domain(self) -> str:
        return self.onnx_domain

    def settings(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        return {
            field.name: value
            for field in fields_of(type(self))
            if (value := getattr(self, field.name)) is not field.default
            and (field.default is None or comparable(value) != comparable(field.default))
        }

    @cached_property
    def bodies(self) -> dict[str, Graph]:
        """The subgraphs of a control-flow operator, by field."""
        from aidge_onnx.core.graph import Graph

        return {name: value for name, value in self.settings().items() if isinstance(value, Graph)}

    def replace(self: Op, **changes: Any) -> Op:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    @cached_property
    def _identity(self) -> Any:
        return type(self), tuple(comparable(getattr(self, field.name)) for field in fields_of(type(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operator) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __getstate__(self) -> dict[str, Any]:
        """Without what was cached, which may be large and holds arrays of its own."""
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), cached_property)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        seal_within(state)
        vars(self).update(state)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._arguments()})"

    def _arguments(self) -> str:
        return ", ".join(f"{printable(name)}={_show(value)}" for name, value in self.settings().items())


Op = TypeVar("Op", bound=Operator)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(attribute, constant_input))
def operator(onnx: str | None = None, *, domain: str = "") -> Callable[[type[Op]], type[Op]]:
    """Make a class an operator, known to ONNX by the name `onnx`: by default its own, and by none if empty."""

    def define(op_class: type[Op]) -> type[Op]:
        if not issubclass(op_class, Operator):
            raise InputError(f"{op_class.__name__} must be a subclass of Operator.")
        # Making a dataclass is most of the time that importing takes, and one without new fields can inherit it all.
        if inspect.get_annotations(op_class) or len(op_class.__bases__) > 1:
            op_class = dataclasses.dataclass(frozen=True, eq=False, repr=False)(op_class)
        op_class.onnx_name, op_class.onnx_domain = onnx or op_class.__name__, domain
        if onnx != "":
            OPERATORS[domain, op_class.onnx_name] = op_class
        return op_class

    return define


def _show(value: Any) -> str:
    if isinstance(value, float):
        return str(np.float32(value))
    if isinstance(value, np.dtype):
        return repr(dtype_name(value))
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 8 else f"<{dtype_name(value.dtype)}{list(value.shape)}>"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show, value[:8]))}{', ...' if len(value) > 8 else ''}]"
    return repr(value)
