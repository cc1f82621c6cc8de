"""`compile`, and the Program that it gives. Nothing here keeps a cache, takes memory or runs a step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aidge_onnx.backends.layout import Layouts
from aidge_onnx.backends.lowering import Lowering, Options
from aidge_onnx.backends.steps import Step
from aidge_onnx.backends.transfers import Device, has_own_memory
from aidge_onnx.compile.arena import Allocation, allocate
from aidge_onnx.compile.integers import make_integer
from aidge_onnx.compile.nested import nested_steps
from aidge_onnx.compile.openings import Openings
from aidge_onnx.compile.outline import Outline
from aidge_onnx.compile.placement import Placement
from aidge_onnx.compile.specialise import Known, Specialiser, Stretch
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Type
from aidge_onnx.ops.cast import Convert


@dataclass(frozen=True, eq=False)
class Program:
    """What to run for one stretch of a graph, and where each of its values lies."""

    stretch: Stretch
    steps: Sequence[Step]
    layouts: Layouts
    devices: Mapping[Value, Device]
    """Of the values that are not NumPy arrays."""
    allocation: Allocation
    is_restored: bool = False
    """It comes from the cache on disk, and is one step that knows no nodes and has no detours."""


def compile(
    graph: Graph | Outline, types: Mapping[Value, Type | None], options: Options, known: Known | None = None
) -> Program:
    """The program for inputs of these types. It ends before the first node that reads a shape that data decides.

    The next program is compiled once that shape is there, with what is `known` by then.
    """
    outline = graph if isinstance(graph, Outline) else Outline(graph)
    known = known or Known()
    expanded: set[Node] = set()
    openings = Openings(known.open, types, known.constants)
    while True:
        openings.restart()
        stretch = Specialiser(outline, openings, options, known, expanded).run()
        if openings.tie():
            continue
        make_integer(stretch, options)
        placement = Placement(stretch.graph, options).run()
        ready = placement.steps | nested_steps(stretch.graph, options, stretch.sizing.computed)
        lowering = Lowering(stretch.graph, options, ready, stretch.sizing).run()
        if not (openings.tie() or lowering.declined):
            break
        expanded.update(node.origin or node for node in lowering.declined)
    steps, layouts, devices = lowering.steps, lowering.layouts, placement.devices
    elsewhere = devices.keys() | stretch.sizing.computed.keys()
    allocation = allocate(steps, layouts, stretch.graph.outputs, elsewhere, options.inplace)
    openings.symbols.sealed = True
    return Program(stretch, steps, layouts, devices, allocation)


def takes_symbols(outline: Outline, options: Options) -> bool:
    """Only generated code is worth keeping across sizes, and values on devices are staged at theirs."""
    nodes = [inner for node in outline.nodes for inner in (node, *_within(node))]
    on_devices = any(has_own_memory(options.backend_of(node)) or isinstance(node.op, Convert) for node in nodes)
    return not on_devices and any(map(options.compiler_for, nodes))


def _within(node: Node) -> list[Node]:
    return [inner for body in node.op.bodies.values() for inner in body.all_nodes()]
