from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aidge_onnx.cli import DISAGREE, NOT_DONE
from aidge_onnx.cli._options import (
    atol_option,
    backend_option,
    input_options,
    json_option,
    plugin_option,
    provider_option,
    rtol_option,
    runtime_options,
    save_inputs_option,
    timeout_option,
)
from aidge_onnx.cli._output import note, print_json, spare_weights
from aidge_onnx.errors import AidgeError, InputError, printable
from aidge_onnx.onnx_io.files import discard, write_bytes
from aidge_onnx.system.plugins import IMPORTED

if TYPE_CHECKING:
    from aidge_onnx.check.batch import Row
    from aidge_onnx.check.report.report import Report
    from aidge_onnx.inputs.source import InputSource
    from aidge_onnx.system.worker import Runner

_UNFINISHED = "The check was interrupted, or its process died."


class _Check(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A mistyped option or a broken plugin must not leave an earlier run's reports, nor cost any other file."""
        try:
            return super().parse_args(ctx, list(args))
        except (click.UsageError, AidgeError):
            given = self.make_context(ctx.info_name, args, resilient_parsing=True, ignore_unknown_options=True).params
            for report in filter(None, (given["junit"], given["html"])):
                with suppress(OSError):
                    if _is_report(Path(report)):
                        discard(report)
            raise


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.match(rb"(<\?xml[^>]*>\s*)?<testsuites|<!doctype html", file.read(200)))


def _make_way(reports: list[str], read: list[str]) -> None:
    """Remove an earlier run's reports, unless a slip has given one the name of a file that the check needs."""
    needed = [os.path.realpath(path) for path in read]
    for report in reports:
        if os.path.realpath(report) in needed:
            raise InputError(f"Cannot write {report!r}: the check needs that file. Give the report another name.")
        needed.append(os.path.realpath(report))
    for report in reports:
        discard(report)


@click.command("check", cls=_Check, short_help="Compare models with onnxruntime, node by node.")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@input_options
@save_inputs_option
@backend_option
@runtime_options
@plugin_option
@click.option("--against", metavar="OTHER.onnx", help="Compare with another file instead, by the names of tensors.")
@click.option("--dump", metavar="PATH", help="Judge tensors that were saved elsewhere: a folder, an .npz or a log.")
@provider_option
@click.option("--ort-optimize", is_flag=True, help="Also look for where onnxruntime's optimiser changes a result.")
@rtol_option
@atol_option
@click.option("--strict", is_flag=True, help="Also fail on known differences and on nodes that were not checked.")
@json_option
@click.option("--html", metavar="FILE", help="Write the report as one self-contained page.")
@click.option("--junit", metavar="FILE", help="Write the results as JUnit XML.")
@timeout_option
@click.option("--jobs", "workers", type=click.IntRange(1), metavar="N", help="Checks at a time; one for each core.")
@click.option("--cluster", metavar="ADDRESS", help="Hand the checks to this Dask scheduler.")
def command(
    models: tuple[str, ...],
    inputs: InputSource,
    strict: bool,
    as_json: bool,
    html: str | None,
    junit: str | None,
    timeout: float | None,
    workers: int | None,
    cluster: str | None,
    **options: Any,
) -> int:
    """Compare a model with onnxruntime node by node, tell rounding from a fault, and name the node at fault.

    Several models, a folder of them or a folder of samples give a table, whose rows appear as they finish. Each check
    then runs in a worker process, and has 600 s unless --timeout says otherwise.

    Exit status: 0 no fault, 1 a fault, 2 it could not be done or nothing was compared.

    \b
    Examples:
      aidge-onnx check model.onnx
      aidge-onnx check model.onnx --inputs sample.npz --plugin my_kernels.py --html report.html
      aidge-onnx check model.onnx --runtime openvino
      aidge-onnx check model.onnx --dump tensors/
      aidge-onnx check model.onnx --against optimised.onnx
      aidge-onnx check models/ --junit results.xml
    """
    named = [*models, *filter(None, [options["against"]])]
    spare_weights(named, junit, html, options["save_inputs"])
    samples = [path for file in inputs.files for path in (file, file.partition("=")[2])]
    _make_way([*filter(None, (junit, html))], [*named, *samples, *filter(None, [options["dump"]]), *IMPORTED])

    from aidge_onnx.check import batch
    from aidge_onnx.check.compare import compare
    from aidge_onnx.system.worker import within

    rows = [batch.Row(batch.Job(model, inputs), 0, error=_UNFINISHED) for model in models]
    with _recording(rows, junit, strict):
        remarks: list[str] = []
        jobs = batch.find_jobs(models, inputs, remarks.append)
        if many := len(jobs) > 1 or cluster or Path(models[0]).is_dir():
            if html or options["save_inputs"]:
                raise click.UsageError("--html and --save-inputs are for one model and one sample, on this machine.")
            for remark in dict.fromkeys(remarks):
                note(remark)
            rows[:] = [batch.Row(job, 0, error=_UNFINISHED) for job in jobs]
            _check_many(rows, _table(rows, strict, as_json), cluster, workers, timeout, **options)
        else:
            start = time.monotonic()
            report = within(timeout, partial(compare, models[0], inputs, note=note, **options))
            rows[:] = [batch.Row(jobs[0], time.monotonic() - start, report)]
    if many:
        _sum_up(rows, strict, as_json)
    elif as_json:
        print_json(report.to_json())
    else:
        click.echo(report.to_text(strict=strict))
    if html:
        write_bytes(html, report.to_html(strict=strict).encode())
    if any(row.is_failure(strict) for row in rows):
        return DISAGREE
    return NOT_DONE if any(row.is_error for row in rows) else 0


@contextmanager
def _recording(rows: list[Row], junit: str | None, strict: bool) -> Iterator[None]:
    """Writes the rows as JUnit however the block ends, and before it too, for the sake of a crash or a kill."""
    from aidge_onnx.check.batch import to_junit

    def record() -> None:
        if junit:
            write_bytes(junit, to_junit(rows, strict=strict))

    record()
    try:
        yield
    except Exception as error:
        rows[:] = [replace(row, error=str(error) or repr(error)) if row.error == _UNFINISHED else row for row in rows]
        raise
    finally:
        record()


def _check_many(
    rows: list[Row],
    show: Callable[[Row], None],
    cluster: str | None,
    workers: int | None,
    timeout: float | None,
    **options: Any,
) -> None:
    """Replaces and shows each row as its check ends."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from aidge_onnx.check.batch import TIMEOUT, check_many
    from aidge_onnx.system.cluster import PATIENCE, on_cluster
    from aidge_onnx.system.cores import usable_cores
    from aidge_onnx.system.worker import on_this_machine

    runner: Runner[Report] = partial(on_this_machine, at_a_time=workers or usable_cores())
    if cluster:
        runner = partial(on_cluster, address=cluster, patience=timeout or PATIENCE, note=note)
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal)
    with bar, closing(check_many([row.job for row in rows], runner, timeout or TIMEOUT, **options)) as ended:
        task = bar.add_task("Checking", total=len(rows))
        for position, row in ended:
            rows[position] = row
            bar.advance(task)
            bar.live.stop()  # or the row would be written into the bar
            show(row)
            bar.start()


def _table(rows: list[Row], strict: bool, as_json: bool) -> Callable[[Row], None]:
    """What prints a row, and the heading before the first. Beside JSON, the table goes to standard error."""

    def names(row: Row) -> tuple[str, str]:
        return printable(row.job.model), printable(Path(row.job.sample).name)

    models, samples = (max(map(len, column)) for column in zip(("model", "inputs"), *map(names, rows), strict=True))
    line = f"{{:7}}  {{:{models}}}  {{:{samples}}}  {{:>7}}  {{}}".format
    heading = [line("verdict", "model", "inputs", "seconds", "result")]

    def show(row: Row) -> None:
        cells = row.status(strict), *names(row), f"{row.seconds:.1f}", printable(row.summary)
        click.echo("\n".join([*heading, line(*cells)]), err=as_json)
        heading.clear()

    return show


def _sum_up(rows: list[Row], strict: bool, as_json: bool) -> None:
    from aidge_onnx.check.batch import to_json

    if as_json:
        print_json(to_json(rows, strict=strict))
        return
    failed, undone = sum(row.is_failure(strict) for row in rows), sum(row.is_error for row in rows)
    click.echo(f"\n{len(rows) - failed - undone} passed, {failed} failed, {undone} could not be done.")
