"""Recurrent layers."""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

from aidge_onnx.core.accuracy import Accuracy
from aidge_onnx.core.fields import Floats, Strings
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import TensorType, Type
from aidge_onnx.ops.composite import MICROSOFT

# The defaults of alpha and beta, for the functions that take them.
_PARAMETERS: dict[str, Floats] = {
    "relu": (),
    "tanh": (),
    "sigmoid": (),
    "softsign": (),
    "softplus": (),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1.0,),
    "elu": (1.0,),
    "affine": (1.0, 0.0),
    "scaledtanh": (math.nan, math.nan),  # it has none
    "hardsigmoid": (0.2, 0.5),
}


class Activation(NamedTuple):
    name: str
    """In lower case."""
    parameters: Floats
    """Alpha and beta, as far as it takes them."""


@operator(onnx="")
class Recurrent(Operator):
    """What the recurrent layers share. They give every step's hidden state, and then the last states."""

    accuracy = Accuracy("recurrent")
    gates: ClassVar[int]
    usual_activations: ClassVar[Strings]

    hidden_size: int | None = None
    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    layout: Literal[0, 1] = 0
    """With 1, the batch is the first axis."""
    activations: Strings | None = None
    activation_alpha: Floats | None = None
    activation_beta: Floats | None = None
    clip: float | None = None

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def functions(self) -> list[list[Activation]]:
        """The activations of each direction. Each takes the next alpha and beta if it has a use for them."""
        count = len(self.usual_activations)
        names = self.activations or self.usual_activations * self.directions
        # RNN's default lists two, whatever the direction.
        if len(names) != count * self.directions and (count, len(names)) != (1, 2):
            raise ValueError(f"it needs {count * self.directions} activations, not {len(names)}")
        given = iter(self.activation_alpha or ()), iter(self.activation_beta or ())
        functions = []
        for name in names:
            if name.lower() not in _PARAMETERS:
                raise ValueError(f"there is no activation {name!r}")
            functions.append(Activation(name.lower(), tuple(map(next, given, _PARAMETERS[name.lower()]))))
            if any(map(math.isnan, functions[-1].parameters)):
                raise ValueError(f"{name} lacks its alpha or its beta")
        return [functions[i * count : (i + 1) * count] for i in range(self.directions)]

    def validate(self) -> None:
        self.functions()
        if self.hidden_size is not None and self.hidden_size < 1:
            raise ValueError(f"hidden_size must be positive, not {self.hidden_size}")
        if self.clip is not None and not self.clip > 0:
            raise ValueError(f"clip must be positive, not {self.clip}")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        x, _, r = inputs[:3]
        if not (x and x.dtype is not None and r):
            return None
        if x.shape is not None and len(x.shape) != 3:
            raise ValueError("its input must have rank 3")
        first, second, _ = x.shape or (None, None, None)
        hidden = self.hidden_size or (r.shape[-1] if r.shape else None)
        every = (first, second, self.directions, hidden) if self.layout else (first, self.directions, second, hidden)
        last = (first, self.directions, hidden) if self.layout else (self.directions, second, hidden)
        return [TensorType(x.dtype, shape) for shape in (every, last, last)]


@operator()
class RNN(Recurrent):
    """h = f(W x + R h + b)."""

    gates = 1
    usual_activations = ("Tanh",)
    activations: Strings | None = ("Tanh", "Tanh")


@operator()
class GRU(Recurrent):
    """A gated recurrent unit. Its weights hold the update gate, the reset gate and the candidate, in that order."""

    gates = 3
    usual_activations = ("Sigmoid", "Tanh")
    linear_before_reset: bool = False


@operator()
class LSTM(Recurrent):
    """Long short-term memory. Its weights hold the input, output and forget gates and the candidate, in that order."""

    gates = 4
    usual_activations = ("Sigmoid", "Tanh", "Tanh")
    input_forget: bool = False
    """The forget gate is 1 less the input gate."""


@operator(domain=MICROSOFT)
class DynamicQuantizeLSTM(LSTM):
    """An LSTM with quantized, transposed weights, which quantizes what it multiplies them with."""

    accuracy = Accuracy("quantizing")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        r = inputs[2]
        sized = self.replace(hidden_size=self.hidden_size or (r.shape[1] if r and r.shape else None))
        return LSTM.infer(sized, inputs, outputs)
