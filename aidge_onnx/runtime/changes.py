"""Which sizes a new program leaves open: none at first, and then those that have changed, or that well may."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from aidge_onnx.compile.openings import Opening
from aidge_onnx.compile.specialise import Known
from aidge_onnx.core.dtypes import INT32, INT64, Array
from aidge_onnx.core.limits import MOST_AXES
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.runtime.signature import same_constant


class Changes:
    """Of the values that are alive where one program starts."""

    def __init__(self) -> None:
        self._first_sizes: dict[Opening, int] = {}
        self._first_constants: dict[Value, Array] = {}
        self._changed: set[Opening] = set()
        self._unsteady: set[Value] = set()

    def opened(self, types: Mapping[Value, Type | None], known: Known) -> Known:
        sizes = {
            Opening(value, axis): size
            for value, type in types.items()
            if isinstance(type, TensorType)
            for axis, size in enumerate(type.dims)
        }
        for value, data in known.constants.items():
            first = self._first_constants.setdefault(value, data)
            if _holds_sizes(data) and (data.dtype, data.shape) == (first.dtype, first.shape):
                sizes |= {Opening(value, i, is_element=True): size for i, size in enumerate(data.ravel().tolist())}
            elif not same_constant(first, data):
                self._unsteady.add(value)
        self._changed.update(p for p, size in sizes.items() if self._first_sizes.setdefault(p, size) != size)
        openings = {p: p in self._changed for p in sizes if p in self._changed or (self._changed and _is_named_open(p))}
        constants = {value: data for value, data in known.constants.items() if value not in self._unsteady}
        return replace(known, constants=constants, open=openings) if openings or self._unsteady else known


def _holds_sizes(data: Array) -> bool:
    return isinstance(data, np.ndarray) and data.dtype in (INT32, INT64) and data.size <= MOST_AXES


def _is_named_open(opening: Opening) -> bool:
    shape = opening.value.shape if opening.value.is_input and not opening.is_element else None
    return shape is not None and opening.position < len(shape) and not isinstance(shape[opening.position], int)
