"""onnxruntime on the whole file, as its users run it."""

from __future__ import annotations

from collections.abc import Mapping

from aidge_onnx.check.oracle.original import Original, is_random
from aidge_onnx.check.oracle.session import Oracle, OrtCannotLoad, OrtCannotRun, OrtOptions
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.types import Data


def run_whole(
    original: Original, feeds: Mapping[str, Data], options: OrtOptions, *, generated: bool
) -> tuple[dict[str, Data], tuple[str, ...]]:
    """onnxruntime's outputs for the whole file, where they can be compared with ours, and any remark on that."""
    try:
        outputs = Oracle(original.model, options, base_dir=original.base_dir).run(feeds)
    except OrtCannotLoad as error:
        return {}, (f"{error} It ran the nodes one by one.",)
    except OrtCannotRun as error:
        if not generated:
            raise
        raise OrtCannotRun(f"{error}\n{_advice(original.graph, feeds)}") from error
    return {} if any(map(is_random, original.graph.nodes)) else outputs, ()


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
