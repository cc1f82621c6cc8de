"""The peak resident memory of a process that generates tokens, beside that of onnxruntime. It needs Linux.

    python benchmarks/generation_memory.py [NAME]

NAME, by default llama_int4, is a decoder in $AIDGE_ONNX_CORPUS as onnxruntime-genai's builder writes one. Each figure
has a process of its own, which imports one runtime and runs it on one thread. The exit status is 1 if ours is more
than 1.5 times ORT's.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import corpus

MOST, TOKENS = 1.5, 30
OURS = """import aidge_onnx as ax
scheduler = ax.Scheduler(ax.load_onnx("model.onnx"), threads=1)
run = lambda feeds: list(scheduler.forward(feeds).values())
names = [value.name for value in scheduler.graph.outputs]
"""
ORT = """import onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession("model.onnx", options)
run = lambda feeds: session.run(None, feeds)
names = [value.name for value in session.get_outputs()]
"""
GENERATE = f"""import numpy as np
peak = lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
feeds = dict(np.load("inputs.npz"))
for token in range({TOKENS}):
    logits, *present = run(feeds)
    if not token:
        peak()
    feeds = {{name.replace("present", "past_key_values"): x for name, x in zip(names[1:], present)}}
    feeds["input_ids"] = logits[:, -1:].argmax(-1)
    feeds["attention_mask"] = np.ones((1, present[0].shape[2] + 1), np.int64)
peak()
"""


def peaks(runtime, folder, cache):
    """In MB, after the first token and after the last."""
    variables = os.environ | {"AIDGE_ONNX_CACHE": cache, "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    output = subprocess.check_output([sys.executable, "-c", runtime + GENERATE], cwd=folder, env=variables)
    return [int(kibibytes) * 1024 / 1e6 for kibibytes in output.split()]


def main(name="llama_int4"):
    with tempfile.TemporaryDirectory() as cache:
        figures = [peaks(runtime, corpus.CORPUS / name, cache) for runtime in (ORT, OURS, OURS)]
    print("| Peak MB after | ORT | Empty cache | Full cache | Over ORT's |\n|---|--:|--:|--:|--:|")
    for when, ort, cold, warm in zip(("1 token", f"{TOKENS} tokens"), *figures, strict=True):
        print(f"| {when} | {ort:.0f} | {cold:.0f} | {warm:.0f} | {cold / ort:.2f} and {warm / ort:.2f} |")
    return all(max(ours) <= MOST * ort for ort, *ours in zip(*figures, strict=True))


if __name__ == "__main__":
    sys.exit(0 if main(*sys.argv[1:]) else 1)
