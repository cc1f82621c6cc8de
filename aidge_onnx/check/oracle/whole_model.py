"""onnxruntime on the whole file, as its users run it."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import ModelProto

from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.session import Oracle, OrtCannotLoad, OrtCannotRun, OrtOptions
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.types import Data

_ONE_BY_ONE = "It ran the nodes one by one. Where it cannot run one, the outputs of both sides rest on our result."


def run_whole(
    original: Original, feeds: Mapping[str, Data], options: OrtOptions, *, generated: bool, optional: bool
) -> tuple[dict[str, Data], tuple[str, ...]]:
    """onnxruntime's outputs for the whole file, if it can load that, and any remark on that.

    Unless they are `optional`, it is an error if it loads the file and fails on the inputs.
    """
    try:
        outputs = Oracle(original.model, options, base_dir=original.base_dir).run(feeds)
    except OrtCannotLoad as error:
        return {}, (f"{error} {_ONE_BY_ONE}",)
    except OrtCannotRun as error:
        if optional:
            return {}, (f"{error} {_ONE_BY_ONE}",)
        if not generated:
            raise
        raise OrtCannotRun(f"{error}\n{_advice(original.graph, feeds)}") from error
    return outputs, ()


def inner_values(original: Original, feeds: Mapping[str, Data]) -> dict[str, Data]:
    """Each result of the main graph's nodes, as one session on the whole file has it."""
    model = ModelProto()
    model.CopyFrom(original.model)
    returned = {output.name for output in model.graph.output}
    for value in (value for node in original.graph.nodes for value in node.results if value.name not in returned):
        model.graph.output.add(name=value.name)
    return Oracle(model, original.options, base_dir=original.base_dir).run(feeds)


def _advice(graph: Graph, feeds: Mapping[str, Data]) -> str:
    inputs = [value for value in graph.required_inputs if value.dtype is not None]
    shapes = [f"--shape {v.name}={','.join(map(str, feeds[v.name].shape))}" for v in inputs if not v.is_static]
    ranges = [
        f"--range {value.name}={x.min()},{x.max()}"
        for value in inputs
        if (x := feeds[value.name]).dtype.kind in "iuf" and x.size and (x.dtype.kind != "f" or not shapes)
    ]
    guesses = (
        f", as if by {' '.join((shapes + ranges)[:8])}. Change those options, or give" if shapes + ranges else ". Give"
    )
    return f"The inputs were generated{guesses} real data with --inputs."
