"""The time from the start of a process to its first result, over onnxruntime's, on every model of the corpus.

    python benchmarks/first_result.py [NAME ...]

The corpus is in $AIDGE_ONNX_CORPUS. Python must be allowed to keep its bytecode.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import corpus

FEEDS = "import numpy; feeds = dict(numpy.load('inputs.npz')); "
OURS = FEEDS + "import aidge_onnx as ax; ax.Scheduler(ax.load_onnx('model.onnx')).forward(feeds)"
ORT = FEEDS + "import onnxruntime as ort; ort.InferenceSession('model.onnx').run(None, feeds)"
ROOT = Path(__file__).parents[1]


def seconds(arguments, folder, cache, runs=3):
    """The least of a few runs."""
    variables, times = os.environ | {"AIDGE_ONNX_CACHE": cache, "PYTHONPATH": str(ROOT)}, []
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, env=variables, capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return min(times)


def main(names):
    print("| Model | ORT, s | Cold, s | Warm, s | Cold / ORT | Warm / ORT |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        check = seconds(["-m", "aidge_onnx", "check", "models/digits_cnn.onnx"], ROOT, cache, runs=4)
    ratios = []
    for folder in corpus.folders(names):
        with tempfile.TemporaryDirectory() as cache:
            ort = seconds(["-c", ORT], folder, cache)
            cold, warm = (seconds(["-c", OURS], folder, cache, runs) for runs in (1, 3))
        ratios.append((cold / ort, warm / ort))
        print(
            f"| `{folder.name}` | {ort:.2f} | {cold:.2f} | {warm:.2f} | {cold / ort:.1f} | {warm / ort:.1f} |",
            flush=True,
        )
    means = " | ".join(f"**{geometric_mean(column):.1f}**" for column in zip(*ratios, strict=True))
    print(f"| Geometric mean | | | | {means} |\n\n`check models/digits_cnn.onnx` takes {check:.2f} s when warm.")


if __name__ == "__main__":
    main(sys.argv[1:])
