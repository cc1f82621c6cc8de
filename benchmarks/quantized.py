"""Quantize real models and compare our integers with onnxruntime's on the export.

`python benchmarks/quantized.py NAME...`, for folders of $AIDGE_ONNX_CORPUS with a model.onnx and an inputs.npz, which
is the one calibration sample. Distances are in steps of a tensor's scale. "Per node" gives each node onnxruntime's
inputs, and "end to end" lets differences add up. The exit status is 1 if a node is over one step away.
"""

import sys

import numpy as np
from corpus import CORPUS

import aidge_onnx as ax
from aidge_onnx.check.oracle.session import Oracle
from aidge_onnx.runtime.scheduler import watched


def distance(ours, theirs):
    return int(np.abs(ours.astype(np.int64) - theirs).max(initial=0))


def measure(name, scheme, bits):
    feeds = dict(np.load(CORPUS / name / "inputs.npz"))
    graph = ax.quantize(ax.load_onnx(CORPUS / name / "model.onnx"), [feeds], bits, scheme=scheme)
    graph.outputs = [value for node in graph.nodes for value in node.results if value.dtype == f"int{bits}"]
    theirs, scheduler, per_node = Oracle(ax.export_onnx(graph)).run(feeds), ax.Scheduler(graph), [0]

    def watch(step, results):
        known = {value: theirs[value.name] for value in results if value.name in theirs}
        per_node.extend(distance(results[value], x) for value, x in known.items())
        return known

    end_to_end = max(distance(x, theirs[tensor]) for tensor, x in scheduler.forward(feeds).items())
    watched(scheduler, feeds, watch)
    print(f"| {name} | {scheme} | {bits} | {len(per_node) - 1} | {max(per_node)} | {end_to_end} |", flush=True)
    return max(per_node) <= 1


if __name__ == "__main__":
    print("| Model | Scheme | Bits | Integer tensors | Per node | End to end |\n|---|---|--:|--:|--:|--:|")
    names = sys.argv[1:] or ["mnist_cntk", "nanodet_m"]
    results = [measure(name, scheme, bits) for name in names for scheme in ("pow2", "affine") for bits in (8, 16)]
    sys.exit(0 if all(results) else 1)
