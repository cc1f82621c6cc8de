"""Options and output that the commands share.

Commands import the library inside their functions, so that --help answers at once.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from aidge_onnx.errors import AidgeError, InputError, printable
from aidge_onnx.system.plugins import import_plugin


def _import_plugins(context: click.Context, parameter: click.Parameter, plugins: tuple[str, ...]) -> None:
    for plugin in () if context.resilient_parsing else plugins:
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


def spare_weights(models: Iterable[str], *outputs: str | None) -> None:
    """Refuse an output that would take the place of a model's external data."""
    if not (taken := {os.path.realpath(output): output for output in outputs if output and os.path.lexists(output)}):
        return
    from aidge_onnx.onnx_io.external import locations
    from aidge_onnx.onnx_io.formats import read_file

    for model in filter(Path.is_file, map(Path, models)):
        try:
            proto = read_file(model)
        except AidgeError:  # the command will say so
            continue
        for entry in locations(proto):
            if output := taken.get(os.path.realpath(model.parent / entry.value)):
                raise InputError(f"Cannot write {output!r}: it holds weights of {str(model)!r}. Give another name.")


def note(text: str) -> None:
    """Progress and remarks go to standard error."""
    click.echo(printable(text), err=True)


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    """The columns named in `right` are aligned right. Cells are text: neither markup nor escapes are obeyed."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, justify="right" if header in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    with console.capture() as capture:
        console.width = console.width if console.is_terminal else 200
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))
