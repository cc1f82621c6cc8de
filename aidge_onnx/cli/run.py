from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from aidge_onnx.cli._options import (
    backend_option,
    input_options,
    model_argument,
    plugin_option,
    save_inputs_option,
    timeout_option,
)
from aidge_onnx.cli._output import note, print_table, spare_weights

if TYPE_CHECKING:
    from aidge_onnx.core.dtypes import Array
    from aidge_onnx.inputs.source import InputSource

_SHOWN, _ROWS = 6, 50


@click.command("run", short_help="Run a model, and show or save its outputs.")
@model_argument
@input_options
@save_inputs_option
@click.option("-o", "--output", metavar="PATH", help="Write the outputs by name, as an .npz.")
@click.option("--all-tensors", is_flag=True, help="Write the inputs and every node's results, as an .npz or a folder.")
@click.option("--format", "form", type=click.Choice(["npy", "pb", "bin", "txt"]), help="Of the files in that folder.")
@backend_option
@plugin_option
@timeout_option
def command(output: str | None, all_tensors: bool, form: str | None, timeout: float | None, **options: Any) -> None:
    """Run a model, and show or save its outputs.

    \b
    Examples:
      aidge-onnx run model.onnx --inputs sample.npz -o out.npz
      aidge-onnx run model.onnx --shape 1x3x224x224 --range 0,255
      aidge-onnx run model.onnx --backend onnxruntime --all-tensors -o tensors/ --format bin
    """
    from aidge_onnx.core.types import type_of
    from aidge_onnx.inputs.files import flattened, write_npz
    from aidge_onnx.system.worker import within

    spare_weights([options["model"]], output, options["save_inputs"])
    if (all_tensors and not output) or (form and not all_tensors):
        raise click.UsageError("--format needs --all-tensors, and that needs -o PATH.")
    outputs = within(timeout, partial(_forward, dump=output if all_tensors else None, form=form, **options))
    if output and not all_tensors:
        write_npz(output, outputs)
    arrays = [entry for name, data in outputs.items() for entry in flattened(name, data)]
    print_table(["output", "type", "values"], [(name, type_of(x), _glimpse(x)) for name, x in arrays[:_ROWS]])
    if len(arrays) > _ROWS:
        click.echo(f"and {len(arrays) - _ROWS:,} more")


def _forward(
    model: str, inputs: InputSource, backend: str, save_inputs: str | None, dump: str | None, form: str | None
) -> dict[str, Any]:
    from aidge_onnx.inputs.files import write_npz
    from aidge_onnx.onnx_io.load import load_onnx
    from aidge_onnx.runtime.scheduler import Scheduler

    scheduler = Scheduler(load_onnx(model), backend)
    feeds = inputs.one(scheduler.graph, note)
    if save_inputs:
        write_npz(save_inputs, feeds)
    if dump:
        from aidge_onnx.check.subjects.dump.writing import run_and_dump

        return run_and_dump(scheduler.graph, backend, feeds, dump, form)
    return scheduler.forward(feeds)


def _glimpse(array: Array) -> str:
    items = [f"{x:.5g}" if isinstance(x, float) else f"{x!r:.40}" for x in array.flat[:_SHOWN].tolist()]
    return ", ".join([*items, "..."] if array.size > _SHOWN else items)
