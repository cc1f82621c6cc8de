from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Literal

import click

from aidge_onnx.cli._options import files_option, json_option, model_argument, plugin_option
from aidge_onnx.cli._output import note, print_json, print_table
from aidge_onnx.cli._stopping import time_limited
from aidge_onnx.errors import first_few, printable

if TYPE_CHECKING:
    from aidge_onnx.quantization.report import QuantizationReport


@click.command("quantize")
@time_limited
@model_argument
@files_option(help="Typical inputs: an .npz, .npy, .pb or .json file, which may stack samples, or a folder. Required.")
@click.option("-o", "--output", metavar="OUT", required=True, help="The quantized model to write.")
@click.option("--bits", type=click.Choice([8, 16]), default=8, show_default=True, help="The width of the integers.")
@click.option(
    "--calibration",
    type=click.Choice(["minmax", "mse"]),
    default="minmax",
    show_default=True,
    help="Take the finest scale at which nothing saturates, or the one with the least squared error.",
)
@json_option
@plugin_option
def command(
    model: str, files: tuple[str, ...], output: str, bits: int, calibration: Literal["minmax", "mse"], as_json: bool
) -> None:
    """Make a model compute in int8 or int16, with scales that are powers of two.

    It writes standard ONNX with QuantizeLinear and DequantizeLinear, and reports the signal-to-noise ratio of each
    layer on the samples, worst first.

    \b
    Example:
      aidge-onnx quantize models/digits_cnn.onnx --inputs samples.npz -o digits_int8.onnx
    """
    from aidge_onnx.onnx_io.export import export_onnx
    from aidge_onnx.onnx_io.load import load_onnx
    from aidge_onnx.quantization.quantize import quantize
    from aidge_onnx.quantization.report import measure
    from aidge_onnx.quantization.samples import read_samples
    from aidge_onnx.runtime.scheduler import Scheduler

    graph = load_onnx(model)
    Scheduler(graph)  # the model's own faults come before missing inputs
    samples = list(read_samples(graph, files, note))
    quantized = quantize(graph, samples, bits, calibration=calibration)
    report = measure(graph, quantized, samples)
    export_onnx(quantized, output)
    if as_json:
        print_json(report.to_json())
    else:
        click.echo(printable(f"Wrote {output}: int{bits}, calibrated by {calibration}, rounding {report.rounding}."))
        _print(report)


def _print(report: QuantizationReport) -> None:
    rows = [
        (layer.label, layer.op_type, "float" if layer.exponent is None else layer.exponent, f"{layer.snr_db:.1f}")
        for layer in report.layers
    ]
    click.echo("\nSignal-to-noise ratio against the float model, worst first:")
    print_table(["Layer", "Operator", "Exponent", "SNR (dB)"], rows, right=["Exponent", "SNR (dB)"])
    groups = defaultdict(list)
    for node in report.in_float:
        groups[node.op_type, node.reason].append(node.label)
    click.echo("\nLeft in float:" if groups else "\nNothing is left in float.")
    for (op_type, reason), nodes in groups.items():
        click.echo(printable(f"  {op_type} ({reason}): {first_few(nodes)}"))
