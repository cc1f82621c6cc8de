"""What an export consists of."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aidge_onnx.core.dtypes import DType
from aidge_onnx.ops.fixed_point import Encoding


@dataclass(frozen=True)
class Port:
    """A tensor of the model that the C shows: an input, an output or the result of a layer."""

    name: str
    key: str
    """Its name in the trace, by which a dump is matched."""
    dtype: DType
    shape: tuple[int, ...]
    encoding: Encoding | None = None
    identifier: str = ""
    """Of an input or an output, in C."""
    remarks: Sequence[str] = ()
    """What a caller would not expect of it. Each is a sentence without its subject."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Layer:
    """The code for one node, or for several that are fused."""

    number: int
    """From 1 on. `run` returns it if the layer meets an index out of range."""
    name: str
    operators: Sequence[str]
    kernels: Sequence[str]
    tensors: Sequence[Port]
    """Those that are traced after it."""
    ram_bytes: int
    """What is in use of the arena while it runs."""
    flash_bytes: int
    """Its weights and parameters, but for those that an earlier layer has too."""
    multiply_adds: int


@dataclass(frozen=True)
class Network:
    name: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    arena_bytes: int
    layers: Sequence[Layer] = field(repr=False)
    files: Mapping[str, str] = field(default_factory=dict, repr=False)
    """By their paths within the folder."""

    @property
    def ram_bytes(self) -> int:
        """The arena, the inputs and the outputs. The stack comes on top."""
        return self.arena_bytes + sum(port.nbytes for port in (*self.inputs, *self.outputs))

    @property
    def flash_bytes(self) -> int:
        """Weights and parameters. The code comes on top."""
        return sum(layer.flash_bytes for layer in self.layers)

    @property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for layer in self.layers)

    @property
    def peak(self) -> Layer | None:
        return max(self.layers, key=lambda layer: layer.ram_bytes, default=None)
