"""aidge-onnx quantize."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import click

from aidge_onnx.cli import DISAGREE
from aidge_onnx.cli._options import files_option, json_option, model_argument, picture_options, plugin_option
from aidge_onnx.cli._output import note, print_json, print_table
from aidge_onnx.cli._stopping import time_limited
from aidge_onnx.errors import first_few, printable

if TYPE_CHECKING:
    from aidge_onnx.inputs.pictures import Scaling
    from aidge_onnx.quantization.report import QuantizationReport

_MOST_OUTPUTS, _MOST_CULPRITS, _MOST_KINDS = 6, 5, 4
_END = 36


@click.command("quantize")
@time_limited
@model_argument
@files_option(help="Typical inputs: a folder of pictures or samples, or an .npz, .npy, .pb or .json file. Required.")
@picture_options
@click.option("-o", "--output", metavar="OUT", required=True, help="The quantized model to write.")
@click.option("--bits", type=click.Choice([8, 16]), default=8, show_default=True, help="The width of the integers.")
@click.option(
    "--scheme",
    type=click.Choice(["pow2", "affine"]),
    default="pow2",
    show_default=True,
    help="One power of two for each tensor, or zero points and a scale for each channel of the weights.",
)
@click.option(
    "--calibration",
    type=click.Choice(["tuned", "minmax", "mse"]),
    default="tuned",
    show_default=True,
    help="Adapt scales, weights and biases; or only take scales at which nothing saturates, or with the least error.",
)
@click.option("--keep", metavar="NODE", multiple=True, help="Leave this node, or all of this operator, in float.")
@click.option(
    "--min-snr", type=float, metavar="DB", help="Leave the fewest layers in float that reach this, or exit 1."
)
@json_option
@plugin_option
def command(model: str, files: tuple[str, ...], scaling: Scaling, output: str, as_json: bool, **options: Any) -> int:
    """Make a model compute in int8 or int16.

    It writes standard ONNX with QuantizeLinear and DequantizeLinear, and reports the signal-to-noise ratio of each
    output, and the layers that cost the most of it.

    \b
    Examples:
      aidge-onnx quantize models/digits_cnn.onnx --inputs samples.npz -o digits_int8.onnx
      aidge-onnx quantize net.onnx --inputs photos/ --mean 127 --std 128 --scheme affine -o net_int8.onnx
    """
    from aidge_onnx.inputs.source import InputSource
    from aidge_onnx.onnx_io.export import export_onnx
    from aidge_onnx.onnx_io.load import load_onnx
    from aidge_onnx.quantization.judging import quantize_and_judge
    from aidge_onnx.quantization.quantize import OutOfReach
    from aidge_onnx.quantization.samples import read_samples
    from aidge_onnx.runtime.scheduler import Scheduler

    graph = load_onnx(model)
    Scheduler(graph)  # the model's own faults come before missing inputs
    samples = list(read_samples(graph, InputSource(files, scaling=scaling), note))
    try:
        quantized, report = quantize_and_judge(graph, samples, **options)
    except OutOfReach as error:
        note(f"{error} Nothing was written.")
        return DISAGREE
    export_onnx(quantized, output)
    if as_json:
        print_json(report.to_json())
    else:
        how = f"int{options['bits']} {options['scheme']}, calibration {options['calibration']}"
        click.echo(printable(f"Wrote {output}: {how}, rounding {report.rounding}."))
        _print(report)
    for line in report.advice:
        note(line)
    return 0


def _short(label: str) -> str:
    """--keep takes this form too."""
    return label if len(label) <= 2 * _END + 3 else f"{label[:_END]}...{label[-_END:]}"


def _print(report: QuantizationReport) -> None:
    from aidge_onnx.quantization.selection import PRODUCTS

    samples = "samples kept out of the calibration" if report.held_out else "the calibration's own samples"
    click.echo(f"\nAgainst the float model, on {samples}:")
    rows = [
        (each.name, f"{each.snr_db:.1f}", "" if each.top1 is None else f"{each.top1:.1%}") for each in report.outputs
    ]
    print_table(["Output", "SNR (dB)", "Top-1 agreement"], rows[:_MOST_OUTPUTS], right=["SNR (dB)", "Top-1 agreement"])
    if len(rows) > _MOST_OUTPUTS:
        click.echo(f"and {len(rows) - _MOST_OUTPUTS} that are no worse")
    if rows := [(_short(each.label), each.op_type, f"{each.snr_db:.1f}") for each in report.culprits[:_MOST_CULPRITS]]:
        click.echo("\nThe layers whose own rounding does the most harm, with the worst output if only they round:")
        print_table(["Layer", "Operator", "SNR (dB)"], rows, right=["SNR (dB)"])
    groups = defaultdict(list)
    for node in report.in_float:
        groups[node.op_type, node.reason].append(node.label)
    click.echo("\nLeft in float:" if groups else "\nNothing is left in float.")
    products = {product().op_type for product in PRODUCTS}
    kinds = sorted(groups, key=lambda kind: kind[0] not in products)
    for op_type, reason in kinds[:_MOST_KINDS]:
        click.echo(printable(f"  {op_type} ({reason}): {first_few([*map(_short, groups[op_type, reason])])}"))
    if others := kinds[_MOST_KINDS:]:
        click.echo(printable(f"  and {', '.join(dict.fromkeys(op_type for op_type, _ in others))}, which --json lists"))
