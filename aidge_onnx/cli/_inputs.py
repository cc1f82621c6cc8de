"""The options that say where inputs come from."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import click


def input_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds --inputs, --shape, --range and --seed, which reach the command as one InputSource named `inputs`."""

    @click.option(
        "--inputs",
        "files",
        metavar="[NAME=]PATH",
        multiple=True,
        help="An .npz, .npy, .pb or .json file, or a folder of samples. Without it, inputs are generated.",
    )
    @click.option(
        "--shape",
        "shapes",
        metavar="[NAME=]DIMS",
        multiple=True,
        help="The shape of a generated input (x=1,3,224,224), or the size of a named dimension (batch=4).",
    )
    @click.option(
        "--range",
        "ranges",
        metavar="[NAME=]LOW,HIGH",
        multiple=True,
        help="The least and greatest numbers of a generated input (x=0,255), or its only one (rate=16000).",
    )
    @click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of generated inputs.")
    @wraps(command)
    def with_inputs(
        *, files: tuple[str, ...], shapes: tuple[str, ...], ranges: tuple[str, ...], seed: int, **options: Any
    ) -> Any:
        from aidge_onnx.inputs.source import InputSource

        return command(inputs=InputSource(files, shapes, ranges, seed), **options)

    return with_inputs
