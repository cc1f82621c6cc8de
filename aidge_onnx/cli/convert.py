import re
from typing import Any

import click

from aidge_onnx.cli import DISAGREE
from aidge_onnx.cli._options import (
    files_option,
    model_argument,
    picture_options,
    plugin_option,
    range_option,
    shape_option,
)
from aidge_onnx.cli._output import note
from aidge_onnx.cli._stopping import time_limited
from aidge_onnx.errors import printable
from aidge_onnx.inputs.shapes import split_shape


def _shapes(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    shapes = {}
    for text in texts:
        name, dims = split_shape(text)
        if name in shapes or not all(dims):
            raise click.BadParameter(f"write each input once, like x=batch,3,224,224, and not {text!r}.")
        shapes[name] = [None if dim == "?" else int(dim) if re.fullmatch(r"-?\d+", dim) else dim for dim in dims]
    return shapes


def _names(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    names = {old: new for old, _, new in (text.rpartition("=") for text in texts)}
    if len(names) < len(texts) or "" in names:
        raise click.BadParameter("write each name once, like input.1=image.")
    return names


@click.command()
@time_limited
@model_argument
@click.option("-o", "--output", required=True, metavar="OUT", help="The file to write. It may be MODEL itself.")
@click.option("--opset", type=int, metavar="N", help="The opset to write, from 7 to 29. By default the source's.")
@click.option("--ir-version", type=int, metavar="N", help="By default the source's, or the one that goes with --opset.")
@click.option("--freeze-weights", is_flag=True, help="Drop the weights from the inputs, which makes them constants.")
@click.option("--from", "cut_from", metavar="NAME", multiple=True, help="Cut out the part that starts at these values.")
@click.option("--to", "cut_to", metavar="NAME", multiple=True, help="Cut out the part that ends at these values.")
@shape_option(
    callback=_shapes, help="A new shape for an input (x=batch,3,224,224), or a size for a named dimension (batch=1)."
)
@click.option("--simplify", is_flag=True, help="Fold constants, shapes and BatchNormalization, and drop dead nodes.")
@click.option("--rename", metavar="OLD=NEW", multiple=True, callback=_names, help="Rename an input or an output.")
@click.option("--dtype", type=click.Choice(["float16", "float32"]), help="Of the floats between inputs and outputs.")
@click.option("--int32", is_flag=True, help="Narrow int64 to int32 where that is provably safe.")
@click.option("--standard", is_flag=True, help="Write the nodes of com.microsoft as standard operators.")
@click.option("--external-data", is_flag=True, help="Put the weights in OUT.data, as always happens above 2 GB.")
@click.option("--verify/--no-verify", default=True, help="Whether to compare with the source in onnxruntime.")
@click.option("--must-verify", is_flag=True, help="Exit with 2 and write nothing if anything could not be verified.")
@files_option(
    help="Inputs to verify on: an .npz, .npy, .pb or .json file, a picture, or a folder. By default generated."
)
@range_option(help="The bounds of a generated input.")
@picture_options
@plugin_option
def command(model: str, output: str, files: tuple[str, ...], ranges: tuple[str, ...], **options: Any) -> int:
    """Write a model at another opset or with edits, and prove that it still computes the same.

    Nothing changes unless it is asked for. If the result and the source disagree in onnxruntime, nothing is written.

    \b
    Examples:
      aidge-onnx convert model.onnx -o old.onnx --opset 13
      aidge-onnx convert model.onnx -o batched.onnx --shape x=batch,3,224,224 --rename x=image
      aidge-onnx convert model.onnx -o backbone.onnx --to features --simplify
    """
    from aidge_onnx.convert.conversion import convert_onnx
    from aidge_onnx.inputs.source import InputSource

    inputs = InputSource(files, ranges=ranges, scaling=options.pop("scaling"))
    report = convert_onnx(model, output, inputs=inputs, note=note, **options)
    for line in (*str(report).splitlines(), f"Wrote {output}." if report.ok else "Nothing was written."):
        click.echo(printable(line))
    return 0 if report.ok else DISAGREE
