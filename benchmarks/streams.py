"""Calls whose shapes never repeat: our speed over onnxruntime's on one thread, and what they do to memory.

    python benchmarks/streams.py [NAME ...]
    python benchmarks/streams.py --memory

The corpus is in $AIDGE_ONNX_CORPUS. The first three calls of a stream are not timed.
"""

import random
import sys
import time
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
import onnxruntime as ort

import aidge_onnx as ax
from aidge_onnx.backends.cpu.loops import weights
from aidge_onnx.bench.stream import benchmark_stream
from benchmarks import corpus

NUMBERS = np.random.default_rng(0)
GROWING = """<ir_version: 8, opset_import: ["": 17]> g (int64 turns, float[1, 16] row) => (float[?, 16] rows) {
    rows = Loop(turns, , row) <body = turn (int64 i, bool go, float[?, 16] old) => (bool on, float[?, 16] new) {
        on = Identity(go)
        next = Tanh(row)
        new = Concat<axis = 0>(old, next)
    }>
}"""


def floats(*shape):
    return NUMBERS.uniform(-1, 1, shape).astype(np.float32)


def shuffled(items, count):
    return random.Random(0).sample(list(items), count)


def sentences(batch, length):
    ids = NUMBERS.integers(1000, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def tokens(new, old):
    past = {f"past.{layer}.{part}": floats(1, 3, old, 64) for layer in range(4) for part in ("key", "value")}
    mask, positions = np.ones((1, old + new), np.int64), np.arange(old, old + new)[None]
    return {
        "input_ids": NUMBERS.integers(100, 20000, (1, new)),
        "attention_mask": mask,
        "position_ids": positions,
    } | past


def pictures(name, sides, count, brightest=1):
    return ({name: abs(floats(1, 3, *size)) * brightest} for size in shuffled(product(sides, sides), count))


STREAMS = {
    "minilm_fp32": lambda: (sentences(1, length) for length in shuffled(range(6, 66), 60)),
    "llama_op23": lambda: (tokens(1, old) if old else tokens(8, 0) for old in (0, *range(8, 72))),
    "yunet_n_dynamic": lambda: pictures("input", range(128, 481, 32), 100, brightest=255),
    "dinov2": lambda: pictures("pixel_values", range(84, 225, 14), 30),
}


def speeds(names):
    print("| Model | Calls | Mean ms | Speed |\n|---|--:|--:|--:|")
    ratios = []
    for folder in corpus.folders(names or STREAMS):
        model = folder / "model.onnx"
        result = benchmark_stream(model, ax.Scheduler(ax.load_onnx(model), threads=1), STREAMS[folder.name]())
        calls, mean = len(result.seconds["aidge-onnx"]), result.mean("aidge-onnx")
        print(f"| `{folder.name}` | {calls} | {mean * 1e3:.3g} | {result.speed():.2f} |", flush=True)
        ratios.append(result.speed())
    print(f"| Geometric mean | | | **{geometric_mean(ratios):.2f}** |")


def loop():
    model, feeds = onnx.parser.parse_model(GROWING), {"turns": np.array(2000), "row": floats(1, 16)}
    scheduler, session = ax.Scheduler(ax.load_onnx(model), threads=1), ort.InferenceSession(model.SerializeToString())
    scheduler.forward(feeds | {"turns": np.array(3)})
    for name, call in {"Ours": scheduler.forward, "ORT": lambda feeds: session.run(None, feeds)}.items():
        start = time.perf_counter()
        call(feeds)
        print(f"{name}: 2,000 turns of a Loop whose state grows take {time.perf_counter() - start:.3f} s")


def resident_megabytes():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) >> 10


def memory():
    (minilm, yunet) = (folder / "model.onnx" for folder in corpus.folders(["minilm_fp32", "yunet_n_dynamic"]))
    scheduler = ax.Scheduler(ax.load_onnx(minilm), threads=1)
    for call, size in enumerate([(1, 7), (1, 1), *shuffled(product(range(1, 5), range(2, 66)), 60)], 1):
        scheduler.forward(sentences(*size))
        if call in (1, 3, 62):
            packed = sum(x.array.nbytes for x in weights._resident.values()) >> 20
            print(f"minilm_fp32, {call} shapes: {packed} MB of weights in use, {resident_megabytes()} MB resident")
    scheduler = ax.Scheduler(ax.load_onnx(yunet), threads=1)
    sizes = (size for size in product(range(1, 51), *[range(32, 2049, 32)] * 2) if np.prod(size) < 1 << 19)
    for call, (batch, *size) in enumerate(shuffled(sizes, 5000), 1):
        scheduler.forward({"input": np.zeros((batch, 3, *size), np.float32)})
        if call % 500 == 0:
            print(f"yunet_n_dynamic, {call} shapes: {resident_megabytes()} MB resident", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--memory"]:
        memory()
    else:
        speeds(sys.argv[1:])
        loop()
