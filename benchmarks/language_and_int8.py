"""Our speed over onnxruntime's on transformers and on int8 models, on one thread and on two.

    python -m benchmarks.language_and_int8 [NAME ...]

The corpus is in $AIDGE_ONNX_CORPUS. The int8 copies are made by onnxruntime's quantizer, in the forms that it runs
fastest on x86: unsigned activations, and for dynamic convolutions unsigned weights too. Those marked "signed" have
its default types. The rows after the mean count towards none. Outputs must agree before anything is timed.
"""

import argparse
import logging
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from types import SimpleNamespace

import numpy as np
from onnxruntime.quantization import QuantFormat, QuantType, quantize_dynamic, quantize_static

import aidge_onnx as ax
from aidge_onnx.bench.benchmark import require_agreement
from aidge_onnx.bench.stream import benchmark_stream
from aidge_onnx.bench.timing import ORT, OURS, peers, race
from benchmarks import corpus
from benchmarks.streams import floats, sentences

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


def dynamic_lstm(folder, scratch, batch, hidden=256, inputs=128):
    """Both directions of 100 steps, with random weights."""
    graph, x = ax.Graph(), floats(100, batch, inputs)
    weights = (floats(2, 4 * hidden, size) / hidden**0.5 for size in (inputs, hidden))
    lstm = ax.ops.LSTM(hidden_size=hidden, direction="bidirectional")
    graph.add_output(graph.add(lstm, graph.add_input("x", "float32", x.shape), *weights))
    ax.export_onnx(graph, scratch)
    quantize_dynamic(scratch, scratch)
    return repeated(scratch, {"x": x})


unsigned = partial(static, activation_type=QuantType.QUInt8)
COUNTED = [
    ("llama_int4", "token by token", token_by_token),
    ("whisper_encoder", "float32", as_it_is),
    ("dinov2", "float32", as_it_is),
    ("minilm_fp32", "512 tokens", at_512_tokens),
    ("resnet50", "static int8", partial(unsigned, per_channel=True)),
    ("resnet50", "dynamic int8", partial(dynamic, weight_type=QuantType.QUInt8)),
    ("minilm_fp32", "static int8", partial(unsigned, op_types_to_quantize=["MatMul"])),
    ("minilm_fp32", "dynamic int8", dynamic),
]
OTHERS = [
    ("resnet50", "static int8, signed", static),
    ("minilm_fp32", "static int8, signed", static),
    ("fastestdet", "static int8", unsigned),
    ("fastestdet", "static int8, QOperator", partial(unsigned, quant_format=QuantFormat.QOperator)),
    ("lstm", "dynamic int8, 1 sequence", partial(dynamic_lstm, batch=1)),
    ("lstm", "dynamic int8, 16 sequences", partial(dynamic_lstm, batch=16)),
]


def rows(cases, names):
    """Prints each, and gives its speeds."""
    for name, form, measure in (case for case in cases if case[0] in names or not names):
        with tempfile.TemporaryDirectory() as scratch:
            results = list(measure(corpus.CORPUS / name, Path(scratch) / "model.onnx"))
        cells = " | ".join(f"{seconds * 1e3:.3g} | {speed:.2f}" for seconds, speed in results)
        print(f"| `{name}` | {form} | {cells} |", flush=True)
        yield [speed for _, speed in results]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    known = sorted({name for name, *_ in COUNTED + OTHERS})
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}; by default all")
    names = parser.parse_args().names
    if unknown := set(names) - set(known):
        parser.error(f"there is no case for {', '.join(sorted(unknown))}")
    logging.disable(logging.WARNING)  # the quantizer's advice
    print("| Model | Form | ms, 1 thread | Speed | ms, 2 threads | Speed |\n|---|---|--:|--:|--:|--:|")
    if speeds := list(rows(COUNTED, names)):
        means = " | | ".join(f"**{geometric_mean(column):.2f}**" for column in zip(*speeds, strict=True))
        print(f"| Geometric mean of {len(speeds)} | | | {means} |")
    list(rows(OTHERS, names))


if __name__ == "__main__":
    main()
