"""Convert a model to float16, and measure it on other inputs than those that it was converted with.

`python -m benchmarks.float16 MODEL.onnx LEARNT.npz UNSEEN.npz`. Every node rounds, on the backend "reference".
"""

import sys
import time

import numpy as np

import aidge_onnx as ax
from aidge_onnx.quantization.float16 import halve

if __name__ == "__main__":
    graph, learnt, unseen = ax.load_onnx(sys.argv[1]), *(dict(np.load(path)) for path in sys.argv[2:])
    start = time.process_time()
    halved = halve(graph, [learnt])
    print(
        f"{len(halved.kept)} of {len(graph.nodes)} nodes stay in float32, found in {time.process_time() - start:.0f} s"
    )
    print(*(f"  {label}: {reason}" for label, reason in halved.kept.items()), sep="\n")
    model = ax.export_onnx(halved.graph)
    print(f"Size: {model.ByteSize() / ax.export_onnx(graph).ByteSize():.1%}")
    before, after = (ax.Scheduler(each, "reference").forward(unseen) for each in (graph, ax.load_onnx(model)))
    for name, x in before.items():
        print(f"{name} differs by {np.abs(after[name] - x).max():.2g}, where it reaches {np.abs(x).max():.2g}")
