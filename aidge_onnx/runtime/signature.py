"""Whether a program fits the data at hand."""

from collections.abc import Set
from dataclasses import dataclass, field

import numpy as np

from aidge_onnx.backends.binding import FIXED, Binder, Binding
from aidge_onnx.compile.openings import Opening
from aidge_onnx.compile.specialise import Stretch
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, TensorType, type_of
from aidge_onnx.inference.node import SMALL


@dataclass
class State:
    """The values that are alive between two programs of one call."""

    data: dict[Value, Data]
    fixed: set[Value] = field(default_factory=set)
    """Those that were folded: they follow from weights and shapes, so code may be specialised to them."""


class Signature:
    def __init__(self, stretch: Stretch, binder: Binder | None) -> None:
        self._binder, self._openings = binder, list(stretch.openings.values())
        self._last: tuple[list[int], Binding | None] = [], None
        opened = set(self._openings)
        self._tensors = [
            (
                value,
                type.dtype,
                len(type.dims),
                [(i, n) for i, n in enumerate(type.dims) if Opening(value, i) not in opened],
            )
            for value, type in stretch.types.items()
            if isinstance(type, TensorType)
        ]
        self._others = {value: type for value, type in stretch.types.items() if not isinstance(type, TensorType)}
        self._constants = [(value, data, _compared(value, data, opened)) for value, data in stretch.constants.items()]

    def bind(self, state: State) -> Binding | None:
        """What the program's sizes are for this data, or None if it does not fit."""
        data = state.data
        for value, dtype, rank, sizes in self._tensors:
            x = data[value]
            if not isinstance(x, np.ndarray) or x.ndim != rank or x.dtype != dtype:
                return None
            shape = x.shape
            for axis, size in sizes:
                if shape[axis] != size:
                    return None
        for value, type in self._others.items():
            if type_of(data[value]) != type:
                return None
        for value, constant, compared in self._constants:
            if value not in state.fixed or not same_constant(data[value], constant, compared):
                return None
        if self._binder is None:
            return FIXED
        symbols = [
            data[value].item(i) if is_element else data[value].shape[i] for value, i, is_element in self._openings
        ]
        last = self._last
        if last[0] != symbols:
            last = self._last = symbols, self._binder.bind(symbols)
        return last[1]


def _compared(value: Value, data: Array, opened: Set[Opening]) -> Array | None:
    if not any(opening.value is value and opening.is_element for opening in opened):
        return None
    return np.array([Opening(value, i, is_element=True) not in opened for i in range(data.size)])


def same_constant(a: Array, b: Array, compared: Array | None = None) -> bool:
    """`compared` marks the elements that count, if not all do."""
    if a is b or a.size > SMALL or type_of(a) != type_of(b):
        return a is b
    return a.tobytes() == b.tobytes() if compared is None else bool((a.ravel() == b.ravel())[compared].all())
