"""Calls of kernels, and what they take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from aidge_onnx.core.node import Node
from aidge_onnx.export_c.network import Port
from aidge_onnx.export_c.tensors import Tensor, merged


@dataclass(frozen=True)
class Struct:
    """A constant of a type in the library, which is passed by its address. Its numbers have 32 bits."""

    type: str
    fields: Mapping[str, Any]
    role: str = "params"


@dataclass(frozen=True)
class Table:
    """A constant array of such structs."""

    type: str
    rows: Sequence[Any]
    role: str


@dataclass(frozen=True)
class Out:
    """A tensor that the kernel writes."""

    tensor: Tensor


Argument: TypeAlias = Tensor | Out | Struct | Table | int | float | None


@dataclass(frozen=True, eq=False)
class Call:
    kernel: str
    arguments: Sequence[Argument]
    overwrites: bool = False
    """Its result may take the place of an input that lies alike."""
    can_fail: bool = False
    """The kernel returns nonzero for data that it cannot take."""

    @property
    def reads(self) -> list[Tensor]:
        return [each for each in self.arguments if isinstance(each, Tensor)]

    @property
    def writes(self) -> list[Tensor]:
        return [each.tensor for each in self.arguments if isinstance(each, Out)]


@dataclass(eq=False)
class Block:
    """The calls for one node, or for several that are fused. A view has none."""

    name: str
    nodes: list[Node] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    traced: list[tuple[Port, Tensor]] = field(default_factory=list)
    multiply_adds: int = 0


def walk(y: Tensor, *operands: Tensor, role: str = "axes", in_order: bool = False) -> Table:
    """The axes along which a kernel visits a result and up to three operands of its shape: see kernels/walk.c.

    They follow the result's memory, unless they have to be `in_order`.
    """
    strides = [each.strides for each in (y, *operands)] + [(0,) * y.rank] * (3 - len(operands))
    axes = reversed(range(y.rank) if in_order else y.order)
    runs = merged([(y.shape[axis], tuple(each[axis] for each in strides)) for axis in axes]) or [(1, (0,) * 4)]
    return Table("axis", [*((size, *steps) for size, steps in runs), (0,) * 5], role)
