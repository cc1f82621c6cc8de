"""aidge-onnx export-c."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from aidge_onnx.cli import DISAGREE, NOT_DONE
from aidge_onnx.cli._options import input_options, json_option, model_argument, plugin_option
from aidge_onnx.cli._output import note, print_json, print_table
from aidge_onnx.cli._stopping import time_limited
from aidge_onnx.errors import UnsupportedError, printable

if TYPE_CHECKING:
    from aidge_onnx.check.report.report import Report
    from aidge_onnx.export_c.network import Network, Port
    from aidge_onnx.inputs.source import InputSource

_END = 24


@click.command("export-c")
@time_limited
@model_argument
@click.option("-o", "--output", metavar="DIR", required=True, help="The folder to write to.")
@click.option(
    "--name", default="net", show_default=True, help="What the files, the function and the macros begin with."
)
@click.option(
    "--max-ram", type=click.IntRange(0), metavar="BYTES", help="Fail if the arena, inputs and outputs take more."
)
@input_options
@click.option("--verify/--no-verify", default=True, help="Whether to build it here and compare it with onnxruntime.")
@click.option("--must-verify", is_flag=True, help="Exit with 2 if it could not be verified, as without a compiler.")
@json_option
@plugin_option
def command(
    model: str,
    output: str,
    name: str,
    max_ram: int | None,
    inputs: InputSource,
    verify: bool,
    must_verify: bool,
    as_json: bool,
) -> int:
    """Write a model as plain C99 for a microcontroller.

    It prints the RAM, the flash and the multiply-adds of each layer. --shape or --inputs fixes open dimensions.
    Then it builds the C with this machine's compiler, runs it, and compares each layer with onnxruntime.

    Exit status: 0 written, 1 written but the numbers disagree, 2 it could not be done.

    \b
    Examples:
      aidge-onnx export-c models/digits_cnn.onnx --shape 1,1,8,8 -o digits/
      aidge-onnx export-c kws_int8.onnx --inputs sample.npz --name kws --max-ram 24000 -o kws/
    """
    from aidge_onnx.export_c.exporting import export_c
    from aidge_onnx.onnx_io.load import load_onnx

    if must_verify and not verify:
        raise click.UsageError("--must-verify and --no-verify contradict each other.")
    graph = load_onnx(model)
    inputs = inputs.split(graph)[0]
    network = export_c(graph, output, name, inputs.stated_shapes(graph), max_ram=max_ram)
    for port in (*network.inputs, *network.outputs):
        for remark in port.remarks:
            note(f"{port.name!r} {remark}.")
    if not as_json:
        _print(network, output)
    proof = _proof(model, network, inputs) if verify else "--no-verify was given."
    report, why_not = (None, proof) if isinstance(proof, str) else (proof, None)
    if as_json:
        print_json({**_document(network), "check": report and report.to_json(), "not_verified": why_not})
    else:
        click.echo(f"\n{report.to_text()}" if report else printable(f"It was not verified: {why_not}"))
    if report and report.faults:
        return DISAGREE
    return NOT_DONE if must_verify and not (report and report.ok) else 0


def _proof(model: str, network: Network, inputs: InputSource) -> Report | str:
    """Or why there is none. C that does not build or run is an error."""
    from aidge_onnx.check.oracle.session import OrtCannotLoad, OrtCannotRun
    from aidge_onnx.export_c.proof.proving import prove
    from aidge_onnx.export_c.proof.targets import MissingTool, host

    try:
        return prove(model, network, host(), inputs, note)
    except (MissingTool, OrtCannotLoad, OrtCannotRun, UnsupportedError) as reason:
        return str(reason)


def _print(network: Network, folder: str) -> None:
    figures = ["RAM", "Flash", "Multiply-adds"]
    rows = [
        (
            layer.number,
            layer.name if len(layer.name) <= 2 * _END + 3 else f"{layer.name[:_END]}...{layer.name[-_END:]}",
            " ".join(layer.kernels),
            *(f"{number:,}" for number in (layer.ram_bytes, layer.flash_bytes, layer.multiply_adds)),
        )
        for layer in network.layers
    ]
    print_table(["#", "Layer", "Kernels", *figures], rows, right=["#", *figures])
    arena, peak = network.arena_bytes, f", fullest at layer {network.peak.number}" if network.peak else ""
    click.echo(f"\nRAM:   {network.ram_bytes:,} bytes and the stack. The arena takes {arena:,}{peak}.")
    click.echo(f"Flash: {network.flash_bytes:,} bytes and the code.")
    click.echo(f"Work:  {network.multiply_adds:,} multiply-adds.")
    files = ", ".join(name for name in network.files if "/" not in name)
    click.echo(printable(f"Wrote {files} and an example to {folder}."))


def _document(network: Network) -> dict[str, Any]:
    figures = "ram_bytes", "flash_bytes", "multiply_adds"
    return {
        **{key: getattr(network, key) for key in ("name", "arena_bytes", *figures)},
        "files": list(network.files),
        "inputs": list(map(_port, network.inputs)),
        "outputs": list(map(_port, network.outputs)),
        "layers": [
            {key: getattr(layer, key) for key in ("number", "name", "operators", "kernels", *figures)}
            for layer in network.layers
        ],
    }


def _port(port: Port) -> dict[str, Any]:
    codes = {"scale": port.encoding.scales[0], "zero_point": port.encoding.zeros[0]} if port.encoding else {}
    return {"name": port.name, "identifier": port.identifier, "dtype": port.dtype.name, "shape": port.shape, **codes}
