"""Measure the memory plan of real models: `python benchmarks/memory.py [--backend B] [NAME...]`.

The models are the folders of $AIDGE_ONNX_CORPUS, each with a model.onnx and an inputs.npz. Every step of a real call
is watched, to see that each planned tensor lies in its block of the arena. Scratch is the most that NumPy allocates
during a call besides the arena and the outputs. The exit status is 1 if a tensor strays or reuse changes a result.
"""

import argparse
import sys
import tracemalloc

import corpus
import numpy as np
from numpy.lib.array_utils import byte_bounds

import aidge_onnx as ax
from aidge_onnx.runtime.observer import Observer
from aidge_onnx.runtime.scheduler import watched


class Addresses(Observer):
    """Counts the results of steps that lie in a block which the plan has alive at that step, and the others."""

    def __init__(self, plan):
        self.plan, self.position, self.inside, self.strayed = plan, 0, 0, 0

    def observe(self, step, call, memory):
        call()
        alive = [block for block in self.plan.blocks if block.first <= self.position <= block.last]
        for value in step.outputs:
            if value in memory.planned and memory.data[value].size:
                low, high = (address - memory.arena.ctypes.data for address in byte_bounds(memory.data[value]))
                inside = any(block.offset <= low and high <= block.offset + block.size for block in alive)
                self.inside += inside
                self.strayed += not inside or memory.arena.size != self.plan.peak_bytes
        self.position += 1


def scratch_bytes(scheduler, feeds):
    tracemalloc.start()
    outputs = scheduler.forward(feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return outputs, max(0, peak - sum(getattr(y, "nbytes", 0) for y in outputs.values()))


def measure(folder, backend):
    graph, feeds = ax.load_onnx(folder / "model.onnx"), dict(np.load(folder / "inputs.npz"))
    scheduler, plain = (ax.Scheduler(graph, backend, threads=1, inplace=inplace) for inplace in (True, False))
    shapes = {name: x.shape for name, x in feeds.items()}
    try:
        plan = scheduler.memory_plan(shapes)
    except ax.AidgeError as error:
        print(f"| {folder.name} | {error} |")
        return True
    watched(scheduler, feeds, addresses := Addresses(plan))
    outputs, scratch = scratch_bytes(scheduler, feeds)
    without = plain.memory_plan(shapes).peak_bytes
    same = all(y.tobytes() == outputs[name].tobytes() for name, y in plain.forward(feeds).items())
    sizes = " | ".join(f"{size:,}" for size in (without, plan.peak_bytes, plan.lower_bound_bytes))
    ratio = plan.peak_bytes / max(plan.lower_bound_bytes, 1)
    checks = f"{addresses.inside} of {addresses.inside + addresses.strayed} | {'yes' if same else 'NO'}"
    print(f"| {folder.name} | {sizes} | {ratio:.3f} | {scratch:,} | {checks} |", flush=True)
    return same and not addresses.strayed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--backend", default="cpu")
    arguments = parser.parse_args()
    folders = corpus.folders(arguments.names)
    print("| Model | No reuse | Arena | Lower bound | Ratio | Scratch | Tensors in their block | Same without reuse |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    results = [measure(folder, arguments.backend) for folder in folders]
    sys.exit(0 if all(results) else 1)
