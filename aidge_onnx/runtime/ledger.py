"""The running counts of the elements that each node has consumed and produced."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from aidge_onnx.backends.binding import Binder, Binding
from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.sizes import is_fixed
from aidge_onnx.core.types import Data
from aidge_onnx.system.locks import new_lock

Port: TypeAlias = tuple[Node, int]
"""A position in a node's inputs followed by its outputs."""

_MOST_PENDING = 64


class Traffic:
    """What one run of a program consumes and produces. `operands` has each node's inputs and outputs, specialised."""

    def __init__(self, operands: Mapping[Node, Sequence[Value | None]]) -> None:
        self.known: dict[Port, int] = {}
        self.varying: dict[Port, int] = {}
        self.measured: dict[Port, Value] = {}
        self.slots: dict[Port, int] = {}
        for node, copies in operands.items():
            for position, (value, copy) in enumerate(zip((*node.inputs, *node.outputs), copies, strict=True)):
                if copy and copy.is_static:
                    (self.varying if copy.tensor.varies else self.known)[node, position] = copy.tensor.size
                elif value:
                    self.measured[node, position] = value

    def locate(self, binder: Binder | None) -> None:
        """Find the varying counts in the table of a call."""
        for port, size in self.varying.items():
            if binder and not is_fixed(size):
                self.slots[port] = binder.slot(size)


class Ledger:
    """A call only counts the programs that it runs; their elements are added up when someone asks."""

    def __init__(self) -> None:
        self._pending: dict[Traffic, int] = {}
        self._tables: dict[Traffic, Array] = {}
        self._totals: Counter[Port] = Counter()
        self._lock = new_lock()

    def record(self, traffic: Traffic, binding: Binding, data: Mapping[Value, Data]) -> None:
        with self._lock:
            self._pending[traffic] = self._pending.get(traffic, 0) + 1
            if traffic.slots:
                self._tables[traffic] = binding.table + self._tables.get(traffic, 0)
            for port, value in traffic.measured.items():
                self._totals[port] += _elements(data.get(value))
            if len(self._pending) > _MOST_PENDING:
                self._settle()

    def totals(self, node: Node) -> tuple[int, ...]:
        """For each input and then each output."""
        with self._lock:
            self._settle()
            return tuple(self._totals[node, position] for position in range(len(node.inputs) + len(node.outputs)))

    def _settle(self) -> None:
        for traffic, runs in self._pending.items():
            self._totals.update({port: runs * size for port, size in traffic.known.items()})
        for traffic, table in self._tables.items():
            self._totals.update({port: int(table[slot]) for port, slot in traffic.slots.items()})
        self._pending.clear()
        self._tables.clear()


def _elements(data: Data) -> int:
    if isinstance(data, list):
        return sum(map(_elements, data))
    return data.size if isinstance(data, np.ndarray) else len(data or ())
