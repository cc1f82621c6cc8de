"""The table of rules, and what a rule works with.

A rule takes a builder, an operator and its inputs as tensors. It adds calls, and gives its results.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np

from aidge_onnx.core.dtypes import FLOAT16, FLOAT32, UINT8, Array, DType, dtype_name
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.export_c.calls import Argument, Block, Call, Out, walk
from aidge_onnx.export_c.library import library
from aidge_onnx.export_c.syntax import C_TYPES, Refused, c_type
from aidge_onnx.export_c.tensors import Order, Tensor

ANY, SINGLE = frozenset(C_TYPES), frozenset({FLOAT32})
Wish = Literal["channels last", "as its result"] | None
F = TypeVar("F", bound=Callable[..., Tensor | Sequence[Tensor | None]])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Tensor | Sequence[Tensor | None]]
    dtypes: frozenset[DType]
    """Of the first input."""
    wish: Wish
    """In which order it would have its inputs lie."""

    def results(self, b: Builder, op: Operator, inputs: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        results = self.function(b, op, *inputs)
        return [results] if isinstance(results, Tensor) else results


RULES: dict[type[Operator], Rule] = {}


def rule(*op_classes: type[Operator], dtypes: frozenset[DType] = SINGLE, wish: Wish = None) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(op_classes, Rule(function, dtypes, wish)))
        return function

    return register


class Builder:
    def __init__(self, node: Node | None, block: Block, orders: Mapping[Value, Order]) -> None:
        self.block, self._orders = block, orders
        self.nodes = [node] if node else []
        """A rule adds those that it fuses. It then gives the results of the last."""
        self.widens = False
        """Results of float16 are made as float32."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first result."""
        return self.nodes[-1].results[0].tensor.dims

    def wants(self, position: int) -> bool:
        outputs = self.nodes[-1].outputs
        return position < len(outputs) and (value := outputs[position]) is not None and value.is_used

    def result(self, *like: Tensor, order: Order | None = None) -> Tensor:
        """A new tensor for the first result: in `order`, or as its readers wish, or as the largest of `like` lies."""
        value, shape = self.nodes[-1].results[0], self.shape
        dtype = FLOAT32 if self.widens and value.dtype == FLOAT16 else value.tensor.dtype
        peers = [each for each in like if each.rank == len(shape) and not each.is_constant]
        largest = max(peers, key=lambda each: each.size, default=None)
        return Tensor.new(dtype, shape, order or self._orders.get(value) or (largest.order if largest else None))

    def constant(self, data: Any, role: str = "constant", dtype: DType | None = None) -> Tensor:
        return Tensor.constant(np.asarray(data, dtype), role)

    def scratch(self, nbytes: int) -> Out:
        """Memory that lives for one call."""
        return Out(Tensor.new(UINT8, (nbytes,)))

    def call(self, kernel: str, *arguments: Argument, overwrites: bool = False, can_fail: bool = False) -> None:
        call = Call(kernel, arguments, overwrites, can_fail)
        if any(each.size for each in call.writes):
            if not (library().has(kernel) and all(map(_fits, arguments, library().parameters(kernel)))):
                dtypes = dict.fromkeys(dtype_name(each.dtype) for each in (*call.reads, *call.writes))
                raise Refused(f"it has no kernel for {' and '.join(dtypes)}")
            self.block.calls.append(call)

    def each(self, kernel: str, y: Tensor, *operands: Tensor, settings: Sequence[Argument] = ()) -> Tensor:
        """Call a kernel that makes each element of `y` from those of the operands."""
        spread = [operand.broadcast(y.shape) for operand in operands]
        self.call(kernel, walk(y, *spread), *settings, *spread, Out(y), overwrites=True)
        return y

    def apply(self, function: str, *operands: Tensor | Array | float, to: Tensor | None = None) -> Tensor:
        """A function of one, two or three elements of the first operand's dtype: see kernels/functions.c."""
        first = operands[0]
        assert isinstance(first, Tensor)
        tensors = [x if isinstance(x, Tensor) else self.constant(x, dtype=first.dtype) for x in operands]
        if to is None:
            shape = np.broadcast_shapes(*(x.shape for x in tensors))
            to = Tensor.new(first.dtype, shape, first.broadcast(shape).order)
        return self.each(f"{('unary', 'binary', 'ternary')[len(tensors) - 1]}_{function}_{first.word}", to, *tensors)

    def copy(self, x: Tensor, y: Tensor) -> Tensor:
        return self.each(f"copy_{y.word}", y, x)

    def packed(self, x: Tensor, order: Order | None = None, role: str = "constant") -> Tensor:
        """`x` without gaps, in this order."""
        if x.is_constant:
            axes = order or range(x.rank)
            return self.constant(x.array.transpose(axes), role).permuted(np.argsort(axes).tolist())
        return x if x.is_packed(order) else self.copy(x, Tensor.new(x.dtype, x.shape, order))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.reshaped(shape) or self.packed(x).viewed(*shape)

    def count(self, multiply_adds: int) -> None:
        self.block.multiply_adds += multiply_adds


def _fits(argument: Argument, type: str) -> bool:
    """A compiler may only warn of a pointer to another type."""
    x = argument.tensor if isinstance(argument, Out) else argument
    return not isinstance(x, Tensor) or type in ("void", c_type(x.dtype).name)
