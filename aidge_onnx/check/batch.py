"""Many checks at once: each model and sample in a worker process, on this machine or on a cluster."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from aidge_onnx.check.compare import compare
from aidge_onnx.check.report import text
from aidge_onnx.check.report.report import JSON_VERSION, Report
from aidge_onnx.errors import AidgeError, InputError, printable
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.folders import is_test_data, listing
from aidge_onnx.inputs.source import InputSource, silent
from aidge_onnx.onnx_io.load import load_onnx
from aidge_onnx.system.scratch import is_scratch
from aidge_onnx.system.worker import Runner, Work

TIMEOUT = 600.0


@dataclass(frozen=True)
class Job:
    model: str
    inputs: InputSource

    @property
    def sample(self) -> str:
        return " ".join(self.inputs.files) or "generated"


@dataclass(frozen=True)
class Row:
    """How a job ended: with a report, or with the reason why there is none."""

    job: Job
    seconds: float
    report: Report | None = None
    error: str = ""

    def status(self, strict: bool) -> str:
        return text.status(self.report, strict) if self.report else "ERROR"

    def is_failure(self, strict: bool) -> bool:
        """The numbers disagree."""
        return self.report is not None and self.report.conclusive and not self.report.passes(strict=strict)

    @property
    def is_error(self) -> bool:
        """It could not be done."""
        return self.report is None or not self.report.conclusive

    @property
    def summary(self) -> str:
        if self.report is None:
            return " ".join(self.error.split())
        fault = self.report.first_fault
        return (f"first at {fault.label} ({fault.op_type}); " if fault else "") + text.tally(self.report)


def find_jobs(paths: Sequence[str], inputs: InputSource, note: Note = silent) -> list[Job]:
    """A job for each model and sample. A folder stands for the .onnx files in it, at any depth."""
    jobs = []
    for path in paths:
        if not Path(path).is_dir():
            jobs += _samples(path, inputs, note)
            continue
        if not (models := _models(Path(path))):
            raise InputError(f"{path!r} is a folder with no .onnx file in it. Give a model, or a folder of models.")
        for model in models:
            jobs += [job for source in _own_inputs(model, inputs) for job in _samples(str(model), source, note)]
    return jobs


def _models(folder: Path) -> list[Path]:
    """A broken link counts, so that it gets a row."""
    named = (path for path in folder.rglob("*") if path.suffix.lower() == ".onnx")
    return sorted(p for p in named if (p.is_file() or not p.exists()) and not is_scratch(p.relative_to(folder)))


def _own_inputs(model: Path, inputs: InputSource) -> list[InputSource]:
    """A `model.onnx` may have its data beside it, as in ONNX's test-data layout."""
    if model.name != "model.onnx" or inputs.files or inputs.shapes or inputs.ranges:
        return [inputs]
    found = [*model.parent.glob("inputs.npz"), *filter(is_test_data, listing(model.parent))]
    return [replace(inputs, files=(str(path),)) for path in found] or [inputs]


def _samples(model: str, inputs: InputSource, note: Note) -> list[Job]:
    try:
        sources = inputs.split(load_onnx(model), note) if inputs.folders else [inputs]
    except AidgeError:  # the job will meet it again, and report it in its row
        sources = [inputs]
    return [Job(model, source) for source in sources]


def check_many(
    jobs: Sequence[Job], runner: Runner[Report], timeout: float, **options: Any
) -> Generator[tuple[int, Row]]:
    """Each job's position and row, as it ends. `options` are those of `compare`. Closing it stops the others."""
    works = [Work.of(partial(compare, job.model, job.inputs, **options), timeout) for job in jobs]
    with closing(runner(works)) as outcomes:
        for position, outcome in outcomes:
            try:
                row = Row(jobs[position], outcome.seconds, outcome.result())
            except AidgeError as error:
                row = Row(jobs[position], outcome.seconds, error=str(error))
            yield position, row


def to_json(rows: Sequence[Row], *, strict: bool = False) -> dict[str, Any]:
    checks = [
        {"model": row.job.model, "inputs": row.job.sample, "status": row.status(strict), "seconds": row.seconds}
        | {"error": row.error or None, "report": row.report and row.report.to_json()}
        for row in rows
    ]
    return {"version": JSON_VERSION, "ok": all(row.report and row.report.ok for row in rows), "checks": checks}


def to_junit(rows: Sequence[Row], *, strict: bool = False) -> bytes:
    failures, errors = sum(row.is_failure(strict) for row in rows), sum(row.is_error for row in rows)
    counts = {"tests": str(len(rows)), "failures": str(failures), "errors": str(errors)}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="aidge-onnx check")
    for row in rows:
        names = {"classname": printable(row.job.model), "name": printable(row.job.sample)}
        case = ElementTree.SubElement(suite, "testcase", names, time=f"{row.seconds:.3f}")
        kind = "failure" if row.is_failure(strict) else "error" if row.is_error else None
        detail = ElementTree.SubElement(case, kind or "system-out", {"message": printable(row.summary)} if kind else {})
        detail.text = row.report.to_text(strict=strict) if row.report else printable(row.summary)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
