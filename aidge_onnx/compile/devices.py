"""The steps of backends that have memory of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from aidge_onnx.backends.kernel import Kernel, KernelError
from aidge_onnx.backends.steps import Memory, Step
from aidge_onnx.backends.transfers import HOST, Device, Transfer, move
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import AidgeError, UnsupportedError


def call_kernel(kernel: Kernel, node: Node, device: Device, *inputs: Data) -> Sequence[Data]:
    offered = {"outputs": len(node.outputs), "out": None}
    try:
        result = kernel.function(
            node.op, *inputs, **{name: x for name, x in offered.items() if name in kernel.keywords}
        )
    except UnsupportedError as refusal:
        on_host = [x if x is None else move(x, device, HOST) for x in inputs]
        return [
            x if x is None else move(x, HOST, device)
            for x in kernel.stand_in(node, node.op, refusal).run(node, on_host)
        ]
    return result if isinstance(result, tuple) else (result,)


@dataclass(eq=False, kw_only=True)
class DeviceStep(Step):
    """Its inputs and outputs are tensors of its backend."""

    function: Callable[..., Sequence[Data]]
    device: Device

    @cached_property
    def _weights(self) -> dict[int, Data]:
        """Its constant inputs by position, moved once."""
        constants = {i: v.constant for i, v in enumerate(self.inputs) if v and v.constant is not None}
        return {position: move(data, HOST, self.device) for position, data in constants.items()}

    def run(self, inputs: list[Data], memory: Memory) -> Sequence[Data]:
        with _blaming(self):
            results = self.function(*(self._weights.get(position, x) for position, x in enumerate(inputs)))
            return [results[position] if value else None for position, value in enumerate(self.outputs)]


@dataclass(eq=False, kw_only=True)
class MoveStep(Step):
    """One copy, from the memory that its input is in to `device`."""

    transfer: Transfer
    device: Device

    @classmethod
    def bind(cls, steps: Sequence[Self], memory: Memory) -> Callable[[], None]:
        staging: dict[Value, Data] = {}  # each call fills the tensors that the one before it made

        def run() -> None:
            for step in steps:
                step._move(memory, staging)

        return run

    def _move(self, memory: Memory, staging: dict[Value, Data]) -> None:
        (source,), (target,) = self.nodes[0].reads(), self.nodes[0].results
        data = memory.data
        with _blaming(self):
            out = data[target] if target in memory.planned else staging.get(target)
            result = self.transfer(data[source], self.device, out)
            if target.is_static and self.device == HOST and type_of(result) != target.type:
                raise ValueError(
                    f"its transfer gives {type_of(result) or type(result)} where {target.type} is expected"
                )
        if target not in memory.planned:
            data[target] = memory.detached(result)
            if self.device != HOST and target.is_static:
                staging[target] = data[target]
        elif result is not out:
            np.copyto(data[target], result)


@contextmanager
def _blaming(step: Step) -> Iterator[None]:
    try:
        yield
    except AidgeError:
        raise
    except Exception as error:
        raise KernelError.at(step.nodes[0], error if str(error) else type(error).__name__) from error
