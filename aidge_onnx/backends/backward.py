"""Backward kernels: their registry, and the one way in which they are called."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aidge_onnx.backends import gradients
from aidge_onnx.backends.kernel import keywords_of
from aidge_onnx.backends.registry import F, Registry, keys_for
from aidge_onnx.core.dtypes import FLOAT32, HALVES, NARROW_FLOATS, Array
from aidge_onnx.core.node import Node, NodeError
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Data
from aidge_onnx.system.discovery import import_families

_NARROW = HALVES | NARROW_FLOATS


@dataclass(frozen=True, eq=False)
class BackwardKernel:
    function: Callable[..., Any]
    keywords: frozenset[str]

    def run(
        self,
        node: Node,
        dys: Sequence[Array | None],
        inputs: Sequence[Data],
        outputs: Sequence[Data],
        wanted: Sequence[bool],
    ) -> list[Array | None]:
        """From the gradients of the outputs, those of the inputs that are `wanted`, each of its input's shape."""
        inputs, outputs = [widened(x) for x in inputs], [widened(y) for y in outputs]
        full = [np.zeros_like(y) if dy is None and y is not None else dy for dy, y in zip(dys, outputs, strict=True)]
        offered = {"y": outputs[0], "dys": full, "wanted": wanted}
        try:
            if "dys" not in self.keywords and any(dy is not None for dy in dys[1:]):
                raise ValueError("its kernel only takes the gradient of its first output")
            keywords = {name: x for name, x in offered.items() if name in self.keywords}
            with np.errstate(all="ignore"):
                result = self.function(node.op, full[0], *inputs, **keywords)
                results = (*(result if isinstance(result, tuple) else (result,)), *[None] * len(inputs))
                return [
                    summed_to(np.asarray(dx), x.shape).astype(x.dtype, copy=False) if want and dx is not None else None
                    for dx, x, want in zip(results, inputs, wanted, strict=False)
                ]
        except Exception as error:
            raise NodeError.at(node, f"backward fails: {str(error) or type(error).__name__}") from error


BACKWARD: Registry[BackwardKernel] = Registry("backward")


def register_backward(op: type[Operator], backend: str, dtypes: Iterable[Any] | None = None) -> Callable[[F], F]:
    """Register `kernel(op, dy, *inputs)`, which returns the gradient of the first input, or a tuple for the inputs.

    `dy` is the gradient of the first output, and `dtypes` is as for `register_forward`. A gradient may be None for
    zero, and may have the shape that its input was broadcast to. float16 and bfloat16 arrive as float32. The kernel
    may have the keyword-only parameters `y` (the first output), `dys` (the gradients of all outputs) and `wanted`
    (for each input, whether its gradient is used).
    """
    keys = keys_for(dtypes)

    def register(function: F) -> F:
        BACKWARD.add(op, backend, keys, BackwardKernel(function, keywords_of(function)))
        return function

    return register


def widened(x: Data) -> Data:
    """Gradients are summed in float32 at least, and rounded once at the end."""
    return x.astype(FLOAT32) if isinstance(x, np.ndarray) and x.dtype in _NARROW else x


def summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Summed over the axes along which a tensor of this shape was broadcast."""
    extra = gradient.ndim - len(shape)
    if extra < 0 or any(size not in (1, full) for size, full in zip(shape, gradient.shape[extra:], strict=True)):
        raise ValueError(f"its kernel gives a gradient of shape {list(gradient.shape)} for an input of {list(shape)}")
    axes = tuple(axis for axis, full in enumerate(gradient.shape) if axis < extra or shape[axis - extra] != full)
    return np.asarray(gradient.sum(axes) if axes else gradient).reshape(shape)


import_families(gradients.__name__)  # first, so that a user's kernel can replace one
