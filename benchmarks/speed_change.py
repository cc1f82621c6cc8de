"""Our speed on fixed shapes over that of another checkout, on one thread and every model of the corpus.

    python benchmarks/speed_change.py OTHER_CHECKOUT [NAME ...]

Both stay loaded and take turns. A figure is the ratio of their least processor times for a call.
"""

import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

import corpus

TURNS = 5
TIMER = """
import sys, time, numpy, aidge_onnx as ax
feeds, scheduler = dict(numpy.load("inputs.npz")), ax.Scheduler(ax.load_onnx("model.onnx"), threads=1)

def timed(calls):
    start = time.thread_time()
    for _ in range(calls):
        scheduler.forward(feeds)
    return (time.thread_time() - start) / calls

timed(1)
calls = 1 + int(0.01 / timed(1))
for _ in sys.stdin:
    print(min(timed(calls) for _ in range(3)), flush=True)
"""


def timer(checkout, folder):
    variables, pipe = os.environ | {"PYTHONPATH": str(Path(checkout).resolve())}, subprocess.PIPE
    return subprocess.Popen(
        [sys.executable, "-uc", TIMER], cwd=folder, env=variables, stdin=pipe, stdout=pipe, bufsize=0
    )


def turn(process):
    process.stdin.write(b"\n")
    return float(process.stdout.readline())


def main(other, *names):
    print("| Model | ms, there | ms, here | Speed |\n|---|--:|--:|--:|")
    ratios = []
    for folder in corpus.folders(names):
        with timer(other, folder) as there, timer(Path(__file__).parents[1], folder) as here:
            old, new = map(min, zip(*[(turn(there), turn(here)) for _ in range(TURNS)], strict=True))
        ratios.append(old / new)
        print(f"| `{folder.name}` | {old * 1e3:.3g} | {new * 1e3:.3g} | {old / new:.2f} |", flush=True)
    print(f"| Geometric mean | | | **{geometric_mean(ratios):.2f}** |")


if __name__ == "__main__":
    main(*sys.argv[1:])
