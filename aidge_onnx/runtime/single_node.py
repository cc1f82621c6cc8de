"""Running one node by itself on our kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from aidge_onnx.backends.lowering import Options
from aidge_onnx.core.copying import isolate
from aidge_onnx.core.dtypes import sealed
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.inference.node import SMALL
from aidge_onnx.runtime.scheduler import Scheduler


def run_node(
    node: Node,
    inputs: Mapping[str, Data],
    options: Options,
    is_constant: Callable[[Value], bool] = lambda value: False,
    *,
    after: Sequence[Node] = (),
) -> dict[str, Data]:
    """The node's results by name. What `inputs` lacks must be a weight, or come from the nodes it runs `after`."""
    constants, fed = {}, {}
    nodes = [*after, node]
    for value in (value for each in nodes for value in each.reads() if value.producer not in nodes):
        data = inputs.get(value.name, value.constant)
        fixed = isinstance(data, np.ndarray) and (
            value.constant is not None or is_constant(value) or (data.dtype.kind == "i" and data.size <= SMALL)
        )
        if fixed:  # as in a whole model, so that the same kind of code runs
            constants[value] = data if value.fixed is None else sealed(data.view())
        else:
            fed[value] = data
    graph = isolate(nodes, {v: type_of(x) if isinstance(x, np.ndarray) else v.type for v, x in fed.items()}, constants)
    feeds = {value.name: data for value, data in zip(graph.inputs, fed.values(), strict=True)}
    results = Scheduler(graph, options.backend, options.threads).forward(feeds)
    return {value.name: data for value, data in zip(node.results, results.values(), strict=True)}
