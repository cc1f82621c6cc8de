"""`compile`, and the Program that it gives. Nothing here keeps a cache, takes memory or runs a step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aidge_onnx.backends.layout import Layouts
from aidge_onnx.backends.lowering import Lowering, Options
from aidge_onnx.backends.steps import Step
from aidge_onnx.backends.transfers import Device
from aidge_onnx.compile.arena import Allocation, allocate
from aidge_onnx.compile.integers import make_integer
from aidge_onnx.compile.nested import nested_steps
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.placement import Placement
from aidge_onnx.compile.specialise import Known, Specialiser, Stretch
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Type


@dataclass(frozen=True, eq=False)
class Program:
    """What to run for one stretch of a graph, and where each of its values lies."""

    stretch: Stretch
    steps: Sequence[Step]
    layouts: Layouts
    devices: Mapping[Value, Device]
    """Of the values that are not NumPy arrays."""
    allocation: Allocation


def compile(
    graph: Graph | Outline, types: Mapping[Value, Type | None], options: Options, known: Known | None = None
) -> Program:
    """The program for inputs of these types. It ends before the first node that reads a shape that data decides.

    The next program is compiled once that shape is there, with what is `known` by then.
    """
    outline = graph if isinstance(graph, Outline) else Outline(graph)
    expanded: set[Node] = set()
    while True:
        stretch = Specialiser(outline, types, options, known or Known(), expanded).run()
        make_integer(stretch, options)
        placement = Placement(stretch.graph, options).run()
        lowering = Lowering(stretch.graph, options, placement.steps | nested_steps(stretch.graph, options)).run()
        if not lowering.declined:
            break
        expanded.update(node.origin or node for node in lowering.declined)
    steps, layouts, devices = lowering.steps, lowering.layouts, placement.devices
    allocation = allocate(steps, layouts, stretch.graph.outputs, devices.keys(), options.inplace)
    return Program(stretch, steps, layouts, devices, allocation)
