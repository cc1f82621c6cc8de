"""Cast, Slice, LeakyRelu, Cast through `Scheduler.forward`, beside onnxruntime, on one thread."""

from functools import partial

import numpy as np

import aidge_onnx as ax
from aidge_onnx.bench.timing import race
from aidge_onnx.check.oracle.session import Oracle, OrtOptions

SIZES = (320, 320), (576, 576), (1024, 1024), (1632, 1632)


def measure(source, target, height, width):
    chain = [ax.Cast("float32"), ax.Slice([8, 8], [-8, -8], [2, 3]), ax.LeakyReLU(0.1), ax.Cast(target)]
    graph = ax.sequential(chain, dtype=source, shape=[1, 3, height, width])
    feeds = {"input": np.random.default_rng(0).integers(-128, 128, (1, 3, height, width)).astype(source)}
    scheduler = ax.Scheduler(graph, threads=1)
    session = Oracle(ax.export_onnx(graph), OrtOptions(optimize=True, threads=1)).session
    identical = scheduler.forward(feeds)["output"].tobytes() == session.run(None, feeds)[0].tobytes()
    times = race({"ours": partial(scheduler.forward, feeds), "ort": partial(session.run, None, feeds)}, 0.5)
    ours, theirs = times["ours"].median, times["ort"].median
    return f"| {source} to {target} | {3 * height * width:,} | {ours * 1e3:.3f} | {theirs / ours:.1f} | {identical} |"


if __name__ == "__main__":
    print("| Dtypes | Elements | ms | Speed over ORT | Identical |\n|---|--:|--:|--:|---|")
    for dtypes in ("int8", "float16"), ("float16", "int32"), ("int16", "float64"):
        for size in SIZES:
            print(measure(*dtypes, *size), flush=True)
