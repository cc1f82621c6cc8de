"""Our speed over onnxruntime's on transformers and on int8 models, on one thread and on two.

    python benchmarks/language_and_int8.py [NAME ...]

The corpus is in $AIDGE_ONNX_CORPUS. The int8 copies are made by onnxruntime's quantizer, in the forms that it runs
fastest on x86: unsigned activations, and for dynamic convolutions unsigned weights too. Those marked "signed" have
its default types, and count towards no mean. Outputs must agree before anything is timed.
"""

import logging
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from types import SimpleNamespace

import corpus
import numpy as np
from onnxruntime.quantization import QuantType, quantize_dynamic, quantize_static
from streams import floats, sentences

import aidge_onnx as ax
from aidge_onnx.bench.benchmark import require_agreement
from aidge_onnx.bench.stream import benchmark_stream
from aidge_onnx.bench.timing import ORT, OURS, peers, race

THREADS = 1, 2


def tokens(new, old):
    names = (f"past_key_values.{layer}.{part}" for layer in range(4) for part in ("key", "value"))
    ids, mask = sentences(1, new)["input_ids"] % 20_000, np.ones((1, old + new), np.int64)
    return {"input_ids": ids, "attention_mask": mask} | {name: floats(1, 3, old, 64) for name in names}


def token_by_token(folder, scratch):
    model, stream = folder / "model.onnx", [tokens(8, 0), *(tokens(1, old) for old in range(8, 136))]
    for threads in THREADS:
        result = benchmark_stream(model, ax.Scheduler(ax.load_onnx(model), threads=threads), stream)
        yield result.mean(OURS), result.speed()


def repeated(model, feeds):
    for threads in THREADS:
        scheduler = ax.Scheduler(ax.load_onnx(model), threads=threads)
        calls, expected = peers(model, feeds, threads)
        require_agreement(model, feeds, "cpu", scheduler.forward(feeds), expected)
        timings = race({OURS: partial(scheduler.forward, feeds), ORT: calls[ORT]})
        yield timings[OURS].median, timings[ORT].median / timings[OURS].median


def inputs_of(folder):
    return dict(np.load(folder / "inputs.npz"))


def as_it_is(folder, scratch):
    return repeated(folder / "model.onnx", inputs_of(folder))


def at_512_tokens(folder, scratch):
    return repeated(folder / "model.onnx", sentences(1, 512))


def static(folder, scratch, **options):
    samples = iter([inputs_of(folder)])
    quantize_static(folder / "model.onnx", scratch, SimpleNamespace(get_next=lambda: next(samples, None)), **options)
    return repeated(scratch, inputs_of(folder))


def dynamic(folder, scratch, **options):
    quantize_dynamic(folder / "model.onnx", scratch, **options)
    return repeated(scratch, inputs_of(folder))


CASES = [
    ("llama_int4", "token by token", token_by_token),
    ("whisper_encoder", "float32", as_it_is),
    ("dinov2", "float32", as_it_is),
    ("minilm_fp32", "512 tokens", at_512_tokens),
    ("resnet50", "static int8", partial(static, activation_type=QuantType.QUInt8, per_channel=True)),
    ("resnet50", "dynamic int8", partial(dynamic, weight_type=QuantType.QUInt8)),
    ("minilm_fp32", "static int8", partial(static, activation_type=QuantType.QUInt8, op_types_to_quantize=["MatMul"])),
    ("minilm_fp32", "dynamic int8", dynamic),
    ("resnet50", "static int8, signed", static),
    ("minilm_fp32", "static int8, signed", static),
]


def main(names):
    logging.disable(logging.WARNING)  # the quantizer's advice
    print("| Model | Form | ms, 1 thread | Speed | ms, 2 threads | Speed |\n|---|---|--:|--:|--:|--:|")
    speeds = []
    for name, form, measure in (case for case in CASES if case[0] in names or not names):
        with tempfile.TemporaryDirectory() as scratch:
            results = list(measure(corpus.CORPUS / name, Path(scratch) / "model.onnx"))
        cells = " | ".join(f"{seconds * 1e3:.3g} | {speed:.2f}" for seconds, speed in results)
        print(f"| `{name}` | {form} | {cells} |", flush=True)
        if "signed" not in form:
            speeds.append([speed for _, speed in results])
    means = " | | ".join(f"**{geometric_mean(column):.2f}**" for column in zip(*speeds, strict=True))
    print(f"| Geometric mean of {len(speeds)} | | | {means} |")


if __name__ == "__main__":
    main(sys.argv[1:])
