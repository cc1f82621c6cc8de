from __future__ import annotations

import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aidge_onnx.cli import DISAGREE, NOT_DONE
from aidge_onnx.cli._comparing import atol_option, provider_option, rtol_option, timeout_option
from aidge_onnx.cli._inputs import input_options
from aidge_onnx.cli._shared import backend_option, json_option, note, plugin_option, print_json, print_table

if TYPE_CHECKING:
    from aidge_onnx.inputs.source import InputSource
    from aidge_onnx.parity.batch import Job, Row


@click.command("check", short_help="Compare models with onnxruntime, node by node.")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@input_options
@click.option("--save-inputs", metavar="FILE.npz", help="Write the inputs that were used.")
@backend_option
@plugin_option
@click.option("--against", metavar="OTHER.onnx", help="Compare with another file instead, by the names of tensors.")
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

    Several models, a folder of them or a folder of samples give a table. Each check then has a worker process, and
    600 s unless --timeout says otherwise.

    Exit status: 0 no fault, 1 a fault, 2 it could not be done or nothing was compared.

    \b
    Examples:
      aidge-onnx check model.onnx
      aidge-onnx check model.onnx --inputs sample.npz --plugin my_kernels.py --html report.html
      aidge-onnx check model.onnx --against optimised.onnx
      aidge-onnx check models/ --junit results.xml
    """
    from aidge_onnx.parity import batch
    from aidge_onnx.parity.compare import compare
    from aidge_onnx.parity.worker import within

    jobs = batch.find_jobs(models, inputs)
    if len(jobs) > 1 or cluster or Path(models[0]).is_dir():
        if html or options["save_inputs"]:
            raise click.UsageError("--html and --save-inputs are for one model and one sample, on this machine.")
        rows = _check_many(jobs, cluster, workers, timeout=timeout or batch.TIMEOUT, **options)
        _print_many(rows, strict, as_json)
    else:
        start = time.monotonic()
        report = within(timeout, partial(compare, jobs[0].model, jobs[0].inputs, note=note, **options))
        rows = [batch.Row(jobs[0], time.monotonic() - start, report)]
        if as_json:
            print_json(report.to_json())
        else:
            click.echo(report.to_text(strict=strict))
        if html:
            _write(html, report.to_html(strict=strict).encode())
    if junit:
        _write(junit, batch.to_junit(rows, strict=strict))
    return DISAGREE if any(row.is_failure(strict) for row in rows) else NOT_DONE * any(row.is_error for row in rows)


def _check_many(jobs: list[Job], cluster: str | None, workers: int | None, **options: Any) -> list[Row]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from aidge_onnx.parity.batch import check_many, executor_for

    console = Console(stderr=True)
    bar = Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=console.is_terminal
    )
    with executor_for(cluster, workers) as executor, bar:
        task = bar.add_task("Checking", total=len(jobs))
        return check_many(jobs, executor, done=lambda row: bar.advance(task), **options)


def _print_many(rows: list[Row], strict: bool, as_json: bool) -> None:
    from aidge_onnx.parity.batch import to_json

    if as_json:
        print_json(to_json(rows, strict=strict))
        return
    cells = [(r.status(strict), r.job.model, Path(r.job.sample).name, f"{r.seconds:.1f}", r.summary) for r in rows]
    print_table(["verdict", "model", "inputs", "seconds", "result"], cells, right=["seconds"])
    failed, undone = sum(row.is_failure(strict) for row in rows), sum(row.is_error for row in rows)
    click.echo(f"\n{len(rows) - failed - undone} passed, {failed} failed, {undone} could not be done.")


def _write(path: str, content: bytes) -> None:
    from aidge_onnx.onnx_io.files import replacing

    with replacing(path) as file:
        file.write(content)
