"""Folding the arithmetic on shapes, where those have sizes that change.

The numbers of a small tensor are an array of objects: ints and sizes, or floats and the terms that compute floats.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.registry import FORWARD, REFERENCE, key_of
from aidge_onnx.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Array, DType
from aidge_onnx.core.node import Node
from aidge_onnx.core.sizes import Size, Term, larger, terms_of

_WHOLE, _REAL = (INT32, INT64), (FLOAT32, FLOAT64)
_MOVING_THE_FIRST = (
    *(ops.Identity, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze, ops.Transpose),
    *(ops.Expand, ops.Tile, ops.Slice, ops.Split, ops.Gather),
)


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a >= 0) == (b > 0) else -1)


_ON_WHOLE: dict[type, Callable[..., Any]] = {
    ops.Add: operator.add,
    ops.Sub: operator.sub,
    ops.Mul: operator.mul,
    ops.Div: _truncated,
    ops.Mod: operator.mod,
    ops.Neg: operator.neg,
    ops.Abs: abs,
    ops.Max: lambda *numbers: reduce(larger, numbers),
    ops.Min: lambda *numbers: reduce(lambda a, b: a + b - larger(a, b), numbers),
    ops.Equal: operator.eq,
    ops.Less: operator.lt,
    ops.LessOrEqual: operator.le,
    ops.Greater: operator.gt,
    ops.GreaterOrEqual: operator.ge,
}
_ON_REAL: dict[type, np.ufunc] = {
    ops.Add: np.add,
    ops.Sub: np.subtract,
    ops.Mul: np.multiply,
    ops.Div: np.divide,
    ops.Neg: np.negative,
    ops.Floor: np.floor,
    ops.Ceil: np.ceil,
    ops.Round: np.rint,
    ops.Sqrt: np.sqrt,
    ops.Reciprocal: np.reciprocal,
}


def varies(numbers: Array) -> bool:
    return numbers.dtype.kind == "O" and any(isinstance(x, Size | Term) for x in numbers.flat)


def objects(numbers: Any, shape: Sequence[int] = (-1,)) -> Array:
    return np.fromiter(numbers, object).reshape(shape)


def fold_sizes(node: Node, given: Sequence[Array | None], dtypes: Sequence[DType | None]) -> list[Array] | None:
    """The numbers of the results, which have these dtypes, if the `given` numbers of the inputs decide them."""
    op, x = node.op, node.inputs[0] if node.inputs else None
    if isinstance(op, ops.Shape | ops.Size) and x and x.is_static:
        return [
            objects(x.tensor.dims[op.start : op.end]) if isinstance(op, ops.Shape) else objects([x.tensor.size], ())
        ]
    if x is None or any(value and numbers is None for value, numbers in zip(node.inputs, given, strict=True)):
        return None
    if dtypes[0] is None or dtypes[0] not in (*_WHOLE, *_REAL, BOOL) or _aligns_by_axis(op):
        return None
    if isinstance(op, _MOVING_THE_FIRST):
        return None if any(s is not None and varies(s) for s in given[1:]) else _moved(node, given)
    operands = [objects(numbers.ravel().tolist(), numbers.shape) for numbers in given if numbers is not None]
    if isinstance(op, ops.Concat):
        return [np.concatenate(operands, op.axis)]
    if isinstance(op, ops.ReduceProd) and x.dtype in _WHOLE and operands[0].ndim == 1 and not op.noop_with_empty_axes:
        return [objects([_fitted(math.prod(operands[0]), x.tensor.dtype)], (1,) * op.keepdims)]
    if (function := _element_function(node, x.tensor.dtype, dtypes[0])) is None:
        return None
    spread = np.broadcast(*operands)
    rows = zip(*(np.broadcast_to(operand, spread.shape).flat for operand in operands), strict=True)
    return [objects([function(*row) for row in rows], spread.shape)]


def _aligns_by_axis(op: object) -> bool:
    return type(op) in _ON_WHOLE and getattr(op, "axis", None) is not None


def _moved(node: Node, given: Sequence[Array | None]) -> list[Array] | None:
    kernel = FORWARD.own(node.op, REFERENCE, key_of(node))
    if kernel is None:
        return None
    offered = {"outputs": len(node.outputs), "out": None}
    result = kernel.function(node.op, *given, **{name: x for name, x in offered.items() if name in kernel.keywords})
    return [
        x if isinstance(x, np.ndarray) else objects([x], ()) for x in (result if type(result) is tuple else [result])
    ]


def _element_function(node: Node, source: DType, to: DType) -> Callable[..., Any] | None:
    op = node.op
    if isinstance(op, ops.Where):
        return lambda condition, yes, no: yes if condition else no
    if isinstance(op, ops.Cast) and source in _WHOLE:
        return bool if to == BOOL else lambda x: _fitted(x, to) if to in _WHOLE else _apply(_Converted(source, to), x)
    if isinstance(op, ops.Cast) and source in _REAL and to != BOOL:
        return lambda x: _apply(_Converted(source, to), x)
    if source in _WHOLE and type(op) in _ON_WHOLE and not getattr(op, "fmod", False):
        return lambda *numbers: _fitted(_ON_WHOLE[type(op)](*numbers), source)
    if source in _REAL and type(op) in _ON_REAL:
        return lambda *numbers: _apply(_Rounded(_ON_REAL[type(op)], source), *numbers)
    return None


def _fitted(number: int, dtype: DType) -> int:
    if not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        raise OverflowError
    return number


def _apply(function: Callable[..., Any], *numbers: Any) -> Any:
    if not (terms := terms_of(numbers)):
        return function(*numbers)
    term = terms[0].symbols.term(function, *numbers)
    return term.size if isinstance(term.hint, int) else term


@dataclass(frozen=True)
class _Rounded:
    function: np.ufunc
    dtype: DType

    def __call__(self, *numbers: float) -> float:
        with np.errstate(all="ignore"):
            return float(self.function(*map(self.dtype.type, numbers)))


@dataclass(frozen=True)
class _Converted:
    source: DType
    to: DType

    def __call__(self, number: float) -> float:
        if self.to in _WHOLE:
            return _fitted(int(number), self.to)
        with np.errstate(all="ignore"):
            return float(self.source.type(number).astype(self.to))
