"""The options that the commands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import click

from aidge_onnx.system.plugins import import_plugin


def _import_plugins(context: click.Context, parameter: click.Parameter, plugins: tuple[str, ...]) -> None:
    if not context.resilient_parsing:
        for plugin in plugins:
            import_plugin(plugin)


model_argument = click.argument("model", metavar="MODEL")
plugin_option = click.option(
    "--plugin",
    metavar="MODULE_OR_FILE",
    multiple=True,
    expose_value=False,
    callback=_import_plugins,
    help="Import this first, for its operators and kernels. May be repeated.",
)
backend_option = click.option("--backend", default="cpu", show_default=True, help="Whose kernels run the model.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
rtol_option = click.option("--rtol", type=float, metavar="R", help="Allow floats R times their size, plus --atol.")
atol_option = click.option(
    "--atol", type=float, metavar="A", help="Either replaces the tolerances from the arithmetic."
)
provider_option = click.option(
    "--provider", default="CPUExecutionProvider", metavar="NAME", help="onnxruntime's execution provider."
)
_RUNTIME_OPTIONS = (
    click.option(
        "--runtime", metavar="NAME", help="Judge another runtime: openvino, opencv, aidge, onnxruntime, or a module."
    ),
    click.option("--python", metavar="PATH", help="The Python of the environment that the runtime lives in."),
    click.option("--precision", metavar="P", help="Hold it to float16, bfloat16 or tf32 in place of float32."),
    click.option("--patience", type=float, default=20.0, metavar="S", help="Seconds before a runtime counts as hung."),
)


def runtime_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_RUNTIME_OPTIONS):
        command = option(command)
    return command


timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    help="Run in a worker process, and give up after this long.",
)
save_inputs_option = click.option("--save-inputs", metavar="FILE.npz", help="Write the inputs that were used.")

# Each command says in its own help what these are for.
files_option = partial(click.option, "--inputs", "files", metavar="[NAME=]PATH", multiple=True)
shape_option = partial(click.option, "--shape", "shapes", metavar="[NAME=]DIMS", multiple=True)
range_option = partial(click.option, "--range", "ranges", metavar="[NAME=]LOW,HIGH", multiple=True)


def picture_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --mean, --std and --bgr, which reach the command as one Scaling named `scaling`."""

    @click.option("--mean", metavar="M[,M,M]", help="Is taken from pictures' pixels, which go from 0 to 1 by default.")
    @click.option("--std", metavar="S[,S,S]", help="Then divides them. If either is above 1, pixels go from 0 to 255.")
    @click.option("--bgr", is_flag=True, help="The model takes the colours of pictures as blue, green, red.")
    @wraps(command)
    def with_scaling(*, mean: str | None, std: str | None, bgr: bool, **options: Any) -> Any:
        from aidge_onnx.inputs.pictures import Scaling

        return command(scaling=Scaling(mean, std, bgr), **options)

    return with_scaling


def input_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --inputs and the options that go with it, which reach the command as one InputSource named `inputs`."""

    @files_option(help="An .npz, .npy, .pb or .json file, a picture, or a folder of samples. By default generated.")
    @shape_option(help="The shape of a generated input (x=1,3,224,224), or the size of a named dimension (batch=4).")
    @range_option(help="The least and greatest numbers of a generated input (x=0,255), or its only one (rate=16000).")
    @click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of generated inputs.")
    @picture_options
    @wraps(command)
    def with_inputs(
        *, files: tuple[str, ...], shapes: tuple[str, ...], ranges: tuple[str, ...], seed: int, **options: Any
    ) -> Any:
        from aidge_onnx.inputs.source import InputSource

        return command(inputs=InputSource(files, shapes, ranges, seed, options.pop("scaling")), **options)

    return with_inputs
