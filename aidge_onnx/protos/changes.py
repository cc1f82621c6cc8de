"""The vocabulary of the opset history: each change reads in both directions.

The table holds only what ONNX's schemas do not tell. These need no entry: a new default, a new attribute whose
default keeps the old meaning, a new optional input or output at the end, a new dtype, and `consumed_inputs`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aidge_onnx.core.dtypes import NUMBERS, Array, as_dtype, as_tensor
from aidge_onnx.core.fields import comparable
from aidge_onnx.core.literals import Numbers
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator


class Inexpressible(Exception):
    """The node cannot be spelled at this opset. The message completes "..., where"."""


@dataclass
class Form:
    """A node as one opset spells it. Changes edit it in place."""

    attributes: dict[str, Any]
    """By ONNX name, defaults included. An attribute without a value is absent."""
    inputs: list[Value | None]
    outputs: list[Value | None]
    literal: Callable[[Any, str], Value]
    """Makes a constant input from data and a hint for its name."""
    explicit: Iterable[str] = ()
    """The attributes that the source file spelled out."""
    source_opset: int | None = None
    """The opset that the node was read from."""
    ignored: dict[str, Any] = field(default_factory=dict)

    def input(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def set_input(self, position: int, value: Value | None) -> None:
        self.inputs += [None] * (position + 1 - len(self.inputs))
        self.inputs[position] = value

    def constant(self, position: int, what: str) -> Array | None:
        """The data of an input that must be constant, or None if it is left out."""
        value = self.input(position)
        if value is not None and value.fixed is None:
            raise Inexpressible(f"{what} must be a constant")
        return None if value is None else value.fixed


class Change:
    """What one version changed. `up` turns the older form into the newer, and `down` the newer into the older.

    `up` raises ValueError for a form that is not valid, and `down` raises Inexpressible.
    """

    def up(self, form: Form) -> None:
        pass

    def down(self, form: Form, version: int) -> None:
        pass

    def since(self, form: Form, version: int) -> None:
        """Raise Inexpressible for what this version took away, before a node is written at it or a later one."""


@dataclass(frozen=True)
class BecameInput(Change):
    """An attribute became the input at `position`. With `dtype=None` that has the dtype of the first input."""

    name: str
    position: int
    dtype: str | None = "int64"
    scalar: bool = False
    """The attribute is one number. The input then has rank 0, or rank 1 with `boxed`."""
    boxed: bool = False

    def up(self, form: Form) -> None:
        if (content := form.attributes.pop(self.name, None)) is not None:
            like = form.input(0)
            dtype = as_dtype(self.dtype or (like.dtype if like and like.dtype in NUMBERS else "float32"))
            with np.errstate(over="ignore"):
                value = form.literal(as_tensor([content] if self.boxed else content, dtype), self.name)
            if self.dtype is None:
                value.numbers = Numbers(content, is_field=True, is_loaded=True)
            form.set_input(self.position, value)

    def down(self, form: Form, version: int) -> None:
        value, data = form.input(self.position), form.constant(self.position, f"its {self.name}")
        if value is None or data is None:
            return
        if value.numbers and value.numbers.is_loaded:
            content = value.numbers.content
        elif self.scalar and data.size != 1:
            raise Inexpressible(f"its {self.name} must be one number")
        elif data.dtype.kind == "f" and not np.array_equal(data, data.astype(np.float32), equal_nan=True):
            raise Inexpressible(f"its {self.name} is rounded to float32")
        else:
            content = data.item() if self.scalar else tuple(data.ravel().tolist())
        form.attributes[self.name] = content
        form.set_input(self.position, None)


@dataclass(frozen=True)
class Added(Change):
    """A field appeared, and older versions behave as it does with the value `before`."""

    name: str
    before: Any

    def up(self, form: Form) -> None:
        form.attributes[self.name] = self.before

    def down(self, form: Form, version: int) -> None:
        if comparable(form.attributes.pop(self.name, None)) != comparable(self.before):
            raise Inexpressible(f"its {self.name} is always {self.before!r}")


@dataclass(frozen=True)
class Renamed(Change):
    old: str
    new: str

    def up(self, form: Form) -> None:
        if self.old in form.attributes:
            form.attributes[self.new] = form.attributes.pop(self.old)

    def down(self, form: Form, version: int) -> None:
        if self.new in form.attributes:
            form.attributes[self.old] = form.attributes.pop(self.new)


@dataclass(frozen=True)
class Dropped(Change):
    """An attribute that had no bearing on the result went away."""

    name: str

    def up(self, form: Form) -> None:
        if self.name in form.attributes:
            form.ignored[self.name] = form.attributes.pop(self.name)


@dataclass(frozen=True)
class Allowed(Change):
    """Something became legal, such as a mode or a negative axis. `uses` tells whether a node relies on it."""

    what: str
    uses: Callable[[Form], bool]

    def down(self, form: Form, version: int) -> None:
        # A file that was already older may have relied on a lenient runtime; it is left as it was.
        if (form.source_opset is None or form.source_opset >= version) and self.uses(form):
            raise Inexpressible(f"it cannot take {self.what}")


def negative(*names: str) -> Allowed:
    """Negative values of these attributes became legal."""
    return Allowed(
        f"a negative {' or '.join(names)}",
        lambda form: any((np.asarray(form.attributes.get(name, 0)) < 0).any() for name in names),
    )


HISTORY: dict[type[Operator], dict[int, list[Change]]] = {}


def history(op_class: type[Operator], changes: Mapping[int, Iterable[Change]]) -> None:
    """Record what each version of an operator changed."""
    HISTORY[op_class] = {version: list(changes[version]) for version in sorted(changes)}
