from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aidge_onnx.cli import DISAGREE, NOT_DONE
from aidge_onnx.cli._options import json_option, plugin_option, provider_option, runtime_options, timeout_option
from aidge_onnx.cli._output import note, print_json, print_table
from aidge_onnx.errors import InputError, printable

if TYPE_CHECKING:
    from aidge_onnx.check.survey.results import Survey

_MOST_LISTED = 40


@click.command("survey", short_help="Try a runtime or a backend on every operator, with no model of yours.")
@runtime_options
@click.option("--backend", metavar="NAME", help="Judge the kernels of this backend.")
@click.option("--op", "operators", metavar="NAME", multiple=True, help="Only this ONNX operator. May be repeated.")
@click.option("-o", "--output", metavar="DIR", help="A new or empty folder, for a small case of each kind of failure.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The seed of the variations.")
@plugin_option
@provider_option
@timeout_option
@json_option
@click.option("--junit", metavar="FILE", help="Also write JUnit XML, with a test for each case.")
def command(
    operators: tuple[str, ...],
    output: str | None,
    seed: int,
    as_json: bool,
    junit: str | None,
    timeout: float | None,
    **options: Any,
) -> int:
    """Run a runtime or a backend over ONNX's node cases, variations of them and known traps, and tally by operator.

    Exit status: 0 no fault, 1 a case is wrong or crashes, 2 it could not be done or nothing was compared.

    \b
    Examples:
      aidge-onnx survey --runtime openvino -o cases
      aidge-onnx survey --plugin my_kernels.py --backend mine --op Slice
    """
    if (options["runtime"] is None) == (options["backend"] is None):
        raise click.UsageError("Say what to survey, with either --runtime or --backend.")

    from aidge_onnx.check.case import require_unused
    from aidge_onnx.check.survey.surveying import require_operators
    from aidge_onnx.onnx_io.files import discard, write_bytes
    from aidge_onnx.system.plugins import IMPORTED
    from aidge_onnx.system.worker import within

    if junit:
        if str(Path(junit).resolve()) in IMPORTED:
            raise InputError(f"Cannot write {junit!r}: the survey needs that file. Give the report another name.")
        write_bytes(junit, b"")  # so that a bad path shows now, and no earlier report outlives a failure
        discard(junit)
    if output:
        require_unused(Path(output))
    require_operators(operators)
    given = {key: value for key, value in options.items() if value is not None}
    survey = within(timeout, partial(_run, given, operators, seed, output))
    if as_json:
        print_json(survey.to_json())
    else:
        _print(survey)
    if junit:
        write_bytes(junit, survey.to_junit())
    if output and survey.failures:
        note(f"{output} has a folder for each kind of failure. Its reproduce.py shows that again.")
    return DISAGREE if survey.failures else 0 if survey.ok else NOT_DONE


def _run(options: dict[str, Any], operators: tuple[str, ...], seed: int, output: str | None) -> Survey:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from aidge_onnx.check.passes.subject import Subject
    from aidge_onnx.check.survey.surveying import surveyor

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with surveyor(Subject(**options)) as judge, bar:
        task = bar.add_task("Surveying", total=None)
        survey = judge.survey(operators, seed, lambda done, total: bar.update(task, completed=done, total=total))
        if output:
            judge.keep(survey, Path(output))
    return survey


def _print(survey: Survey) -> None:
    from aidge_onnx.check.survey.results import Grade

    click.echo(printable(f"A survey of {survey.subject}, against {survey.oracle}.") + "\n")
    tallies = {**survey.by_operator, "all": survey.counts}
    rows = ([name, *(counts[grade] or "-" for grade in Grade)] for name, counts in tallies.items())
    print_table(["operator", *Grade], rows, right=list(Grade))
    if failures := survey.failures:
        click.echo()
        for trial, result in failures[:_MOST_LISTED]:
            click.echo(f"{result.grade:7}  {trial.operator}, {trial.name}: {result.summary}")
        if len(failures) > _MOST_LISTED:
            click.echo(f"{len(failures) - _MOST_LISTED:,} more are listed by --json, or with --op.")
    verdict = "FAULT" if failures else "PASS" if survey.ok else "NOTHING COMPARED"
    click.echo(f"\n{verdict}: " + ", ".join(f"{survey.counts[grade]:,} {grade}" for grade in Grade) + ".")
