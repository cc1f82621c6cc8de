"""Running one node by itself on our kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from aidge_onnx.backends.lowering import Options
from aidge_onnx.core.copying import copy_node
from aidge_onnx.core.dtypes import sealed
from aidge_onnx.core.graph import Graph, Model
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.inference.node import SMALL
from aidge_onnx.runtime.scheduler import Scheduler


def run_alone(
    node: Node,
    inputs: Mapping[str, Data],
    options: Options,
    is_constant: Callable[[Value], bool] = lambda value: False,
) -> dict[str, Data]:
    """The node's results by name. What `inputs` lacks must be a weight."""
    model = node.graph.model
    graph = Graph(model=Model(model.opsets, functions=model.functions))
    copies, feeds = {}, {}
    for value in dict.fromkeys(node.reads()):
        name, data = graph.fresh_name(value.name), inputs.get(value.name, value.constant)
        fixed = isinstance(data, np.ndarray) and (
            value.constant is not None or is_constant(value) or (data.dtype.kind == "i" and data.size <= SMALL)
        )
        if fixed:  # as in a whole model, so that the same kind of code runs
            copies[value] = graph.add_weight(name, data if value.fixed is None else sealed(data.view()))
        else:
            copies[value] = graph.new_value(name, type_of(data) if isinstance(data, np.ndarray) else value.type)
            feeds[name] = data
    copies |= {value: graph.new_value(graph.fresh_name(value.name)) for value in node.results}
    copy_node(node, graph, copies)
    graph.inputs, graph.outputs = list(map(graph.value, feeds)), [copies[value] for value in node.results]
    results = Scheduler(graph, options.backend, options.threads).forward(feeds)
    return {value.name: data for value, data in zip(node.results, results.values(), strict=True)}
