"""How the commands print and write.

Commands import the library inside their functions, so that --help answers at once.
"""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from aidge_onnx.errors import AidgeError, InputError, printable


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


def spell_shapes(shapes: Iterable[Sequence[object] | None]) -> str:
    return " ".join("-" if shape is None else f"[{','.join(map(str, shape))}]" for shape in shapes)
