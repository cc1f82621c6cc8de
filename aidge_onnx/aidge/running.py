"""Running a graph on Aidge's own scheduler."""

from __future__ import annotations

from collections.abc import Sequence

from aidge_onnx.aidge.fixing import Fixed
from aidge_onnx.aidge.library import Tensor, aidge, quietly
from aidge_onnx.aidge.writing import view_of
from aidge_onnx.system.locks import new_lock


class Session:
    def __init__(self, fixed: Fixed) -> None:
        self._view, self._lock = view_of(fixed), new_lock()  # a view holds the data of one call
        self._outputs = list(self._view.get_ordered_outputs())[: len(fixed.outputs)]
        with quietly():
            self._view.set_backend("cpu")
            self._scheduler = aidge().SequentialScheduler(self._view)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with self._lock, quietly():
            self._scheduler.forward(data=list(inputs))
            return [node.get_operator().get_output(index).clone() for node, index in self._outputs]
