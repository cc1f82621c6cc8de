"""Growth with the size of the graph, and leaks: `python -m benchmarks.growth [growth|leaks]`.

Each measurement has a process of its own. Time is CPU time, and memory is the peak above that of a warm process.
"""

import gc
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

import aidge_onnx as ax
from aidge_onnx.inputs.source import InputSource

SIZES, MOST_GROWTH = (5_000, 50_000), 15
BACKENDS = "reference", "cpu"
MOST_LEAKED = 1 << 20
FEEDS = {"x": np.linspace(-1, 1, 16, dtype=np.float32)}
MODELS = Path(__file__).parents[1] / "models"


def chain(size):
    """Each node reads the one before it."""
    kinds = [("Add", ["x"]), ("Relu", []), ("Neg", [])] * 5 + [("Softmax", [])]
    names = ["x", *(f"v{i}" for i in range(1, size)), "y"]
    return [helper.make_node(kinds[i % 16][0], [names[i], *kinds[i % 16][1]], [names[i + 1]]) for i in range(size)]


def wide(size):
    """All nodes but the last read the input, and the last reads them all."""
    nodes = [helper.make_node(["Relu", "Abs", "Neg"][i % 3], ["x"], [f"v{i}"]) for i in range(size - 1)]
    return [*nodes, helper.make_node("Concat", [node.output[0] for node in nodes], ["y"], axis=0)]


def model_of(nodes):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [size]) for name, size in (("x", 16), ("y", None)))
    graph = helper.make_graph(nodes, "large", [x], [y])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def check(model):
    assert ax.compare(model, FEEDS).ok


JOBS = {
    "load": ax.load_onnx,
    "schedule reference": lambda graph: ax.Scheduler(graph, "reference").forward(FEEDS),
    "schedule cpu": lambda graph: ax.Scheduler(graph, "cpu").forward(FEEDS),
    "export": ax.export_onnx,
    "check": check,
}


def memory(field):
    """From Linux: VmRSS is what is resident now, and VmHWM its peak."""
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def cpu_time():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(job, shape, size):
    for nodes in shape(100), shape(size):  # the first round pays for imports and compiles the kernels
        model = model_of(nodes)
        given = model if job in ("load", "check") else ax.load_onnx(model)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        start, before = cpu_time(), memory("VmRSS")
        JOBS[job](given)
    return cpu_time() - start, memory("VmHWM") - before


def leak(kind, model, backend):
    """The growth in resident bytes and in objects over one round, after a warm-up.

    A round that grows too much is repeated once: the allocator settles, and a leak does not.
    """
    graph = ax.load_onnx(MODELS / f"{model}.onnx")
    feeds, scheduler = InputSource().one(graph), ax.Scheduler(graph, backend)
    marks = []
    for count in (100, *[10_000 if kind == "calls" else 1_000] * 2):
        for _ in range(count):
            (scheduler if kind == "calls" else ax.Scheduler(graph, backend)).forward(feeds)
        gc.collect()
        marks.append((memory("VmRSS"), len(gc.get_objects())))
        if len(marks) > 1 and marks[-1][0] - marks[-2][0] <= MOST_LEAKED:
            break
    return count, marks[-1][0] - marks[-2][0], marks[-1][1] - marks[-2][1]


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def growth():
    for shape, job in product((chain, wide), JOBS):
        (t0, m0), (t1, m1) = (alone(measure, job, shape, size) for size in SIZES)
        times, sizes = f"{t0:5.2f} s to {t1:5.2f} s", f"{m0 / 1e6:4.0f} MB to {m1 / 1e6:4.0f} MB"
        print(f"{shape.__name__:6}{job:19}{times} ({t1 / t0:4.1f}x)  {sizes} ({m1 / m0:4.1f}x)", flush=True)
        yield max(t1 / t0, m1 / m0) <= MOST_GROWTH


def leaks():
    for kind, model, backend in product(("calls", "schedulers"), ("digits_cnn", "looped_transformer"), BACKENDS):
        count, size, objects = alone(leak, kind, model, backend)
        print(f"{count:6,} {kind:11}{model:19}{backend:10}{size / 1e3:+7,.0f} kB {objects:+4} objects", flush=True)
        yield size <= MOST_LEAKED and objects < count / 10


if __name__ == "__main__":
    held = [ok for part in sys.argv[1:] or ("growth", "leaks") for ok in {"growth": growth, "leaks": leaks}[part]()]
    sys.exit(not all(held))
