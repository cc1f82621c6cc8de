"""aidge-onnx inspect."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from aidge_onnx.cli._shared import backend_option, json_option, model_argument, plugin_option, print_json, print_table
from aidge_onnx.core.errors import printable

if TYPE_CHECKING:
    from aidge_onnx.runtime.summary import Summary


@click.command("inspect")
@model_argument
@backend_option
@json_option
@plugin_option
def command(model: str, backend: str, as_json: bool) -> None:
    """Show a model's inputs, outputs and operators, and all that is unsupported.

    Nothing is run, and weights in external files are not read.

    \b
    Example:
      aidge-onnx inspect models/digits_cnn.onnx
    """
    from aidge_onnx.onnx_io.load import load_onnx
    from aidge_onnx.runtime.summary import summarise

    summary = summarise(load_onnx(model), backend)
    if as_json:
        print_json(summary.to_json())
    else:
        _print_interface(summary)
        _print_operators(summary)


def _print_interface(summary: Summary) -> None:
    graph = summary.graph
    opsets = ", ".join(f"{domain} {version}" for domain, version in summary.opsets.items())
    click.echo(printable(f"Graph:      {graph.name}"))
    click.echo(printable(f"Opsets:     {opsets} (IR version {graph.model.ir_version})"))
    click.echo(f"Nodes:      {sum(summary.operators.values()):,}")
    click.echo(f"Parameters: {summary.parameters:,} ({summary.parameter_bytes:,} bytes)")
    for title, values in (("Input", graph.required_inputs), ("Output", graph.outputs)):
        click.echo()
        print_table([title, "Type"], [(value.name, value.type or "unknown") for value in values])
    if overridable := len(graph.inputs) - len(graph.required_inputs):
        click.echo(f"\nWeights that a call may override: {overridable:,}")


def _print_operators(summary: Summary) -> None:
    click.echo()
    rows = [(name, count, backend or "unsupported") for (name, backend), count in summary.operators.items()]
    print_table(["Operator", "Nodes", "Backend"], rows, right=["Nodes"])
    click.echo("\nUnsupported:" if summary.unsupported else "\nEvery operator is supported.")
    for (name, reason), nodes in summary.unsupported.items():
        more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
        click.echo(printable(f"  {name}: {reason}, in {', '.join(nodes[:3])}{more}"))
