"""Looking at steps as they run, and the words by which a report names one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from aidge_onnx.backends.steps import Memory, Step
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data


class Observer:
    """A watch that makes the call of each step itself, and sees the program's own values."""

    def observe(self, step: Step, call: Callable[[], None], memory: Memory) -> None:
        raise NotImplementedError

    def __call__(self, step: Step, results: dict[Value, Data]) -> None:
        """It needs no results handed to it."""


@dataclass(frozen=True)
class StepReport:
    nodes: tuple[Node, ...]
    """Several where nodes are fused, and none for a step that the scheduler adds."""
    label: str
    op_type: str
    kernel: str
    backend: str


def introduce(step: Step, labels: Mapping[Node, str]) -> tuple[tuple[Node, ...], str, str, str, str]:
    """The fields of a step's StepReport."""
    nodes = tuple(step.origins)
    label = "+".join(labels.get(node, node.name) for node in nodes) or next((v.name for v in step.outputs if v), "")
    op_type = "+".join(node.op_type for node in nodes or step.nodes)
    return nodes, label, op_type, step.name, step.backend


def inputs_of(step: Step) -> list[Value | None]:
    """What its nodes read from outside it, in their order. The step itself may reach these through copies."""
    inner = {value for node in step.nodes for value in node.results}
    return [value for node in step.nodes for value in node.inputs if value not in inner]


def outputs_of(step: Step) -> list[Value | None]:
    """Without its scratch."""
    return [value for value in step.outputs if value is None or value.producer in step.nodes]
