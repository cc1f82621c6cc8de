"""Greedy generation with a real language model: are our 30 tokens those of onnxruntime, and how fast do they come?

    python benchmarks/generation.py FOLDER [--model NAME]

The model, by default HuggingFaceTB/SmolLM2-135M-Instruct, is exported in float32 with its cache to FOLDER, unless it
is there already. That needs torch, onnxscript and transformers. Each runtime goes on from its own tokens and its own
cache. The exit status is 1 if the tokens differ.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort

import aidge_onnx as ax

PROMPT, TOKENS = "The three primary colours are red, yellow and blue. When you mix them,", 30


def export(name, folder):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, ids, mask, positions, past):
            cache = transformers.DynamicCache()
            for layer in range(len(past) // 2):
                cache.update(*past[2 * layer : 2 * layer + 2], layer)
            logits = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(name)(PROMPT).input_ids])
    with torch.no_grad():
        layers = model(ids[:, :5]).past_key_values.layers
    past = [x.contiguous() for layer in layers for x in (layer.keys, layer.values)]
    length = torch.export.Dim.DYNAMIC
    torch.onnx.export(
        Step().eval(),
        (ids[:, 5:8], torch.ones(1, 8, dtype=torch.int64), torch.arange(5, 8)[None], past),
        folder / "model.onnx",
        input_names=["ids", "mask", "positions", *(f"past.{i}" for i in range(len(past)))],
        output_names=["logits", *(f"present.{i}" for i in range(len(past)))],
        dynamic_shapes=({1: length}, {1: length}, {1: length}, [{2: length}] * len(past)),
        opset_version=23,
    )
    _, heads, _, features = past[0].shape
    start = {"prompt": ids[0].tolist(), "tensors": len(past), "empty": [1, heads, 0, features]}
    (folder / "start.json").write_text(json.dumps(start))


def generate(run, start):
    """The tokens, the logits that each was chosen by, and the median time for one."""
    new, past = start["prompt"], [np.zeros(start["empty"], np.float32)] * start["tensors"]
    tokens, logits, seconds = [], [], []
    for _ in range(TOKENS):
        old = past[0].shape[2]
        positions = np.arange(old, old + len(new))[None]
        feeds = {"ids": np.array([new]), "mask": np.ones((1, old + len(new)), np.int64), "positions": positions}
        began = time.perf_counter()
        scores, *past = run(feeds | {f"past.{i}": x for i, x in enumerate(past)})
        seconds.append(time.perf_counter() - began)
        new = [int(scores[0, -1].argmax())]
        tokens += new
        logits.append(scores[0, -1])
    return tokens, np.array(logits), statistics.median(seconds)


def main(folder, name):
    if not (folder / "start.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        export(name, folder)
    start, options = json.loads((folder / "start.json").read_text()), ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(folder / "model.onnx", options)
    scheduler = ax.Scheduler(ax.load_onnx(folder / "model.onnx"), threads=1)
    expected, their_logits, their_time = generate(lambda feeds: session.run(None, feeds), start)
    tokens, logits, own_time = generate(lambda feeds: list(scheduler.forward(feeds).values()), start)
    difference = np.abs(logits - their_logits).max() / np.abs(their_logits).max()
    print(f"Ours: {tokens}\nORT:  {expected}")
    print(
        f"{np.equal(tokens, expected).sum()} of {TOKENS} are equal, and the logits to {difference:.1e} of the largest."
    )
    print(f"A token takes {own_time * 1e3:.1f} ms on one thread: {their_time / own_time:.2f} times ORT's speed.")
    return tokens == expected


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    sys.exit(0 if main(arguments.folder, arguments.model) else 1)
