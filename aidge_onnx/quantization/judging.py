"""Quantizing with a report on samples that were kept back, and with advice."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from aidge_onnx.core.graph import Graph
from aidge_onnx.quantization.noise import FloatOutputs
from aidge_onnx.quantization.quantize import quantize
from aidge_onnx.quantization.report import QuantizationReport, measure
from aidge_onnx.quantization.samples import checked_samples, hold_out

_POOR_DB, _GOOD_DB, _MUCH_DB = 20, 30, 3


def quantize_and_judge(
    graph: Graph, samples: Iterable[Mapping[str, Any]], **options: Any
) -> tuple[Graph, QuantizationReport]:
    """With all the options of `quantize`. "minmax" and "mse" make promises about every sample, so they see them all."""
    feeds = checked_samples(graph, samples)
    learning, unseen = hold_out(graph, feeds) if options["calibration"] == "tuned" else (feeds, [])
    has_goal = options["min_snr"] is not None  # it then holds out the same samples itself
    quantized = quantize(graph, feeds if has_goal else learning, **options)
    report = measure(graph, quantized, unseen or learning)
    worst, advice = report.outputs[0], []
    if worst.snr_db < _POOR_DB:
        tries = [f"--keep {shlex.quote(culprit.label)}" for culprit in report.culprits[:1]]
        tries.append(f"--min-snr {_POOR_DB}")
        if options["bits"] == 8:
            tries.append("--bits 16")
        if options["calibration"] != "tuned":
            tries.append("--calibration tuned")
        advice.append(
            f"Warning: the output {worst.name!r} has only {worst.snr_db:.1f} dB of signal over noise. "
            f"See that the samples are typical, and scaled as in training. Then try {', or '.join(tries)}."
        )
    if worst.snr_db < _GOOD_DB and options["scheme"] == "pow2" and not has_goal:
        options["scheme"] = "affine"
        affine = FloatOutputs(graph, unseen or learning).worst(quantize(graph, learning, **options))
        if affine >= worst.snr_db + _MUCH_DB:
            advice.append(
                f"--scheme affine gives {affine:.1f} dB where this gives {worst.snr_db:.1f}, if the device can run it."
            )
    return quantized, replace(report, held_out=bool(unseen), advice=tuple(advice))
