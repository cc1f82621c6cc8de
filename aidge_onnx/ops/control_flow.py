"""Operators that run subgraphs, which may read the values of the graphs around them."""

from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from aidge_onnx.core.dtypes import BOOL, INT64
from aidge_onnx.core.fields import Ints
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Dim, OptionalType, SequenceType, TensorType, Type


@operator()
class If(Operator):
    """The outputs of one branch or the other."""

    exact = True
    then_branch: Graph
    else_branch: Graph

    def validate(self) -> None:
        if len(self.then_branch.outputs) != len(self.else_branch.outputs):
            raise ValueError("its branches have different numbers of outputs")

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        return list(map(either, _types(self.then_branch.outputs), _types(self.else_branch.outputs)))


@operator()
class Loop(Operator):
    """(trip count, condition, *carried) -> (*carried, *stacked).

    The body takes (iteration, condition, *carried) and gives (condition, *carried, *slices to stack).
    """

    exact = True
    body: Graph

    def body_inputs(self, inputs: Sequence[Value | None]) -> list[Type | None]:
        carried = map(any_shape, _types(inputs[2:]))
        return [TensorType(INT64, ()), TensorType(BOOL, ()), *carried]

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        initial, results = _types(inputs[2:]), _types(self.body.outputs[1:])
        carried = map(either, results, initial)  # the body may never run
        return [*carried, *(_with_axis(type, 0, None) for type in results[len(initial) :])]


@operator()
class Scan(Operator):
    """(*states, *scanned) -> (*states, *stacked). The body takes and gives the states and one slice of the rest."""

    exact = True
    body: Graph
    num_scan_inputs: int
    scan_input_axes: Ints | None = None
    scan_input_directions: Ints | None = None
    scan_output_axes: Ints | None = None
    scan_output_directions: Ints | None = None
    batched: bool = False
    """As in opset 8: every tensor has a batch axis in front, and a first, optional input gives each item's length."""

    def validate(self) -> None:
        if not 1 <= self.num_scan_inputs <= len(self.body.inputs) or self.num_scan_outputs < 0:
            raise ValueError("num_scan_inputs does not fit the inputs and outputs of the body")
        for settings, count in (
            (self.scan_input_axes, self.num_scan_inputs),
            (self.scan_input_directions, self.num_scan_inputs),
            (self.scan_output_axes, self.num_scan_outputs),
            (self.scan_output_directions, self.num_scan_outputs),
        ):
            if settings and len(settings) != count:
                raise ValueError(f"{list(settings)} must have an entry for each of {count} scanned tensors")
        if {*(self.scan_input_directions or ()), *(self.scan_output_directions or ())} - {0, 1}:
            raise ValueError("a direction must be 0 or 1")

    @property
    def num_states(self) -> int:
        return len(self.body.inputs) - self.num_scan_inputs

    @property
    def num_scan_outputs(self) -> int:
        return len(self.body.outputs) - self.num_states

    @property
    def input_axes(self) -> Ints:
        return self.scan_input_axes or (0,) * self.num_scan_inputs

    @property
    def output_axes(self) -> Ints:
        return self.scan_output_axes or (0,) * self.num_scan_outputs

    def body_inputs(self, inputs: Sequence[Value | None]) -> list[Type | None]:
        types = [_without_axis(type, 0) for type in _types(inputs[1:])] if self.batched else _types(inputs)
        return [*types[: self.num_states], *map(_without_axis, types[self.num_states :], self.input_axes)]

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        results = _types(self.body.outputs)
        if self.batched:
            return [any_shape(type) for type in results]
        scanned = inputs[self.num_states]
        length = scanned.shape[self.input_axes[0]] if scanned and scanned.shape else None
        stacked = zip(results[self.num_states :], self.output_axes, strict=True)
        return [*_types(inputs[: self.num_states]), *(_with_axis(type, axis, length) for type, axis in stacked)]


@operator()
class SequenceMap(Operator):
    """The body's results for each element of the sequences. A tensor among the inputs goes whole to every call."""

    exact = True
    body: Graph

    def body_inputs(self, inputs: Sequence[Value | None]) -> list[Type | None]:
        return [type.element if isinstance(type, SequenceType) else type for type in _types(inputs)]

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> list[Type | None]:
        return [SequenceType(value.type) for value in self.body.outputs]


def _types(values: Sequence[Value | None]) -> list[Type | None]:
    return [value.type if value else None for value in values]


def either(a: Type | None, b: Type | None) -> Type | None:
    """What is true of both types."""
    if not (isinstance(a, TensorType) and isinstance(b, TensorType)):
        return a if a == b else any_shape(b if isinstance(b, OptionalType) else a or b)
    if a.dtype != b.dtype:
        raise ValueError(f"an output is {a} on one path and {b} on another")
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return TensorType(a.dtype)
    return TensorType(a.dtype, tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)))


def any_shape(of: Type | None) -> Type | None:
    if isinstance(of, SequenceType | OptionalType):
        return type(of)(any_shape(of.element))
    return TensorType(of.dtype) if isinstance(of, TensorType) else of


def _with_axis(type: Type | None, axis: int, size: Dim) -> Type | None:
    if not isinstance(type, TensorType) or type.shape is None:
        return type
    axis = normalize_axis_index(axis, len(type.shape) + 1)
    return TensorType(type.dtype, (*type.shape[:axis], size, *type.shape[axis:]))


def _without_axis(type: Type | None, axis: int) -> Type | None:
    if not isinstance(type, TensorType) or type.shape is None:
        return type
    axis = normalize_axis_index(axis, len(type.shape))
    return TensorType(type.dtype, (*type.shape[:axis], *type.shape[axis + 1 :]))
