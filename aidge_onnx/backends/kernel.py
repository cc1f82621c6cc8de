"""A kernel, and the one way in which every kernel is called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from aidge_onnx.backends.sparing import sparing
from aidge_onnx.core.dtypes import FLOAT32, HALVES, Array, DType, as_dtype, as_tensor
from aidge_onnx.core.node import Node, NodeError
from aidge_onnx.core.operator import Operator, UndefinedInput
from aidge_onnx.core.types import Data, TensorType, Type, type_of
from aidge_onnx.errors import AidgeError, LimitError, UnsupportedError, printable

Body: TypeAlias = Callable[..., list[Data]]
"""A subgraph as a control-flow kernel sees it: its inputs by position give its outputs."""


class KernelError(NodeError):
    """A kernel raised an exception, or gave another dtype or shape than its node has."""

    @property
    def undefined(self) -> bool:
        """Whether it refused values for which the specification has no result."""
        cause = self.__cause__
        return cause.undefined if isinstance(cause, KernelError) else isinstance(cause, UndefinedInput)


_declined: ContextVar[dict[Node, str] | None] = ContextVar("declined", default=None)


@contextmanager
def noting_declines() -> Iterator[dict[Node, str]]:
    """The nodes of the user's graph that a kernel declines meanwhile, each with words that say so.

    Meanwhile, too, a kernel of the user's that writes to an input fails.
    """
    declined: dict[Node, str] = {}
    token = _declined.set(declined)
    try:
        yield declined
    finally:
        _declined.reset(token)


@dataclass(frozen=True, eq=False)
class Kernel:
    function: Callable[..., Any]
    backend: str
    inplace: bool = False
    view: bool = False
    takes_float32: bool = True
    fallback: Callable[[Operator, Node], Kernel | None] = lambda op, node: None

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", "kernel"))

    @property
    def built_in(self) -> bool:
        return (getattr(self.function, "__module__", None) or "").startswith("aidge_onnx.")

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())[1:]

    @cached_property
    def keywords(self) -> frozenset[str]:
        return keywords_of(self.function)

    @cached_property
    def required(self) -> list[str]:
        """The names of the inputs that have no default."""
        kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [p.name for p in self._parameters if p.kind in kinds and p.default is p.empty]

    def run(
        self,
        node: Node,
        inputs: Sequence[Data],
        out: Array | None = None,
        *,
        op: Operator | None = None,
        bodies: Mapping[str, Body] | None = None,
        types: Sequence[Type | None] | None = None,
    ) -> list[Data]:
        """One result for each of the node's outputs, checked against their types. Any failure names the node.

        `types` are those of this call, where the outputs have sizes that change.
        """
        types = types or [value.type if value else None for value in node.outputs]
        op, arguments = op or node.op, list(inputs)
        while len(arguments) > len(self.required) and arguments[-1] is None and not node.inputs[len(arguments) - 1]:
            arguments.pop()
        arguments += [None] * (len(self.required) - len(arguments))
        half = _first_half(arguments) if self.takes_float32 and not op.exact else None
        if half is not None:
            arguments = [x.astype(FLOAT32) if isinstance(x, np.ndarray) and x.dtype in HALVES else x for x in arguments]
        offered = {"outputs": len(node.outputs), "bodies": bodies, "out": out if half is None else None}
        try:
            first = types[0] if "out" in self.keywords and offered["out"] is None else None
            if isinstance(first, TensorType) and first.is_static:
                dtype = FLOAT32 if half is not None and first.dtype in HALVES else first.dtype
                offered["out"] = np.empty(first.dims, dtype)
            call = partial(self.function, op, *arguments, **{k: v for k, v in offered.items() if k in self.keywords})
            guarded = _declined.get() is not None and not (self.built_in or self.view)
            with np.errstate(all="ignore"):
                result = sparing(arguments, call, out) if guarded else call()
                results = result if isinstance(result, tuple) else (result,)
                if any(node.outputs[len(results) :]):
                    raise ValueError(f"it has {len(node.outputs)} outputs, but its kernel gives {len(results)}")
                padded = results + (None,) * len(node.outputs)
                triples = zip(node.outputs, types, padded, strict=False)
                return [value and _checked(type, x, half) for value, type, x in triples]
        except LimitError as error:
            raise LimitError(f"In {node.describe()}: {error}") from error
        except UnsupportedError as error:
            return self.stand_in(node, op, error).run(node, inputs, out, op=op, bodies=bodies, types=types)
        except (Exception, SystemExit) as error:  # a kernel that exits must not pass for a check that is done
            if bodies and isinstance(error, AidgeError):  # it names a node of the body already
                raise
            raise KernelError.at(node, error if str(error) else type(error).__name__) from error

    def stand_in(self, node: Node, op: Operator, refusal: UnsupportedError) -> Kernel:
        """The kernel that runs a node which this one has declined."""
        cause = printable(str(refusal).rstrip("."))
        if (other := self.fallback(op, node)) is None:
            raise UnsupportedError(f"In {node.describe()}: {cause}.") from refusal
        while node.origin:
            node = node.origin
        if (declined := _declined.get()) is not None:
            declined[node] = f"the kernel {self.name} declined it ({cause}), so it ran on {other.backend!r}"
        return other


def keywords_of(function: Callable[..., Any]) -> frozenset[str]:
    """Its keyword-only parameters, by which it asks for more than its inputs."""
    return frozenset(p.name for p in inspect.signature(function).parameters.values() if p.kind is p.KEYWORD_ONLY)


def _first_half(arguments: Sequence[Data]) -> DType | None:
    for x in arguments:
        if isinstance(x, np.ndarray) and x.dtype in HALVES:
            return as_dtype(x.dtype)
    return None


def _checked(expected: Type | None, result: Data, half: DType | None) -> Data:
    if not isinstance(expected, TensorType) and not isinstance(result, np.ndarray | np.generic):
        return result
    array = as_tensor(result)
    if half is not None and array.dtype == FLOAT32:  # the one rounding of float16 and bfloat16 arithmetic
        narrow = expected.dtype if isinstance(expected, TensorType) else half
        array = array.astype(narrow) if narrow in HALVES else array
    if isinstance(expected, TensorType) and (
        array.dtype != expected.dtype or (array.shape != expected.shape and expected.is_static)
    ):
        raise ValueError(f"its kernel gives {type_of(array)} where {expected} is expected")
    return array
