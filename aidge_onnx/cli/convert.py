from __future__ import annotations

import click

from aidge_onnx.cli._shared import model_argument, plugin_option


@click.command()
@model_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The file to write.")
@click.option("--opset", type=int, help="The opset to write.")
@click.option("--ir-version", type=int, help="The IR version to write.")
@plugin_option
def command(model: str, output: str, opset: int | None, ir_version: int | None) -> None:
    """Write a model again, at another opset if asked.

    \b
    Example:
      aidge-onnx convert model.onnx -o old.onnx --opset 13
    """
    from aidge_onnx import export_onnx, load_onnx

    export_onnx(load_onnx(model), output, opset=opset, ir_version=ir_version)
