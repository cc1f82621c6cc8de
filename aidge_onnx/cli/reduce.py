from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aidge_onnx.cli._options import (
    atol_option,
    backend_option,
    input_options,
    model_argument,
    plugin_option,
    provider_option,
    rtol_option,
    runtime_options,
    timeout_option,
)
from aidge_onnx.cli._output import note

if TYPE_CHECKING:
    from aidge_onnx.inputs.source import InputSource


@click.command("reduce", short_help="Shrink a failing check to the fewest nodes that still fail.")
@model_argument
@click.option("-o", "--output", metavar="DIR", required=True, help="A new or empty folder for the small case.")
@input_options
@backend_option
@runtime_options
@plugin_option
@provider_option
@rtol_option
@atol_option
@timeout_option
def command(model: str, output: str, inputs: InputSource, timeout: float | None, **options: Any) -> None:
    """Shrink a failing check to the fewest nodes that still fail, with the inputs that they really get.

    DIR gets the model and its data in ONNX's test-data layout, and reproduce.py, which shows the fault.

    \b
    Example:
      aidge-onnx reduce model.onnx --plugin my_kernels.py -o bug
    """
    from aidge_onnx.check.case import require_unused
    from aidge_onnx.check.reduce import reduce
    from aidge_onnx.system.worker import within

    require_unused(folder := Path(output))
    case = within(timeout, partial(reduce, model, inputs, note=note, **options))
    case.save(folder)
    click.echo(replace(case.report, model=str(folder / "model.onnx")))
    note(f"To see the fault again, run: python {folder / 'reproduce.py'}")
