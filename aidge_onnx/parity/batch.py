"""Many checks at once: each model and sample in a worker process, handed out by an Executor."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from aidge_onnx.core.errors import AidgeError, InputError, printable
from aidge_onnx.inputs.source import InputSource
from aidge_onnx.onnx_io.load import load_onnx
from aidge_onnx.parity import text
from aidge_onnx.parity.compare import compare
from aidge_onnx.parity.report import JSON_VERSION, Report
from aidge_onnx.parity.worker import Work, stop_workers
from aidge_onnx.runtime.scheduler import usable_cores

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
        return self.report is not None and self.report.compared > 0 and not self.report.passes(strict=strict)

    @property
    def is_error(self) -> bool:
        """It could not be done."""
        return self.report is None or not self.report.compared

    @property
    def summary(self) -> str:
        if self.report is None:
            return " ".join(self.error.split())
        fault = self.report.first_fault
        return (f"first at {fault.label} ({fault.op_type}); " if fault else "") + text.tally(self.report)


def find_jobs(paths: Sequence[str], inputs: InputSource) -> list[Job]:
    """A job for each model and sample. A folder stands for the .onnx files in it, at any depth."""
    jobs = []
    for path in paths:
        if not Path(path).is_dir():
            jobs += _samples(path, inputs)
            continue
        if not (models := sorted(file for file in Path(path).rglob("*.onnx") if file.is_file())):
            raise InputError(f"{path!r} is a folder with no .onnx file in it. Give a model, or a folder of models.")
        jobs += [job for model in models for job in _samples(str(model), _own_inputs(model, inputs))]
    return jobs


def _own_inputs(model: Path, inputs: InputSource) -> InputSource:
    """A `model.onnx` may have its data beside it, as in ONNX's test-data layout."""
    if model.name != "model.onnx" or inputs.files or inputs.shapes or inputs.ranges:
        return inputs
    if (file := model.with_name("inputs.npz")).is_file():
        return replace(inputs, files=(str(file),))
    return replace(inputs, files=(str(model.parent),)) if model.with_name("test_data_set_0").is_dir() else inputs


def _samples(model: str, inputs: InputSource) -> list[Job]:
    try:
        sources = inputs.split(load_onnx(model)) if inputs.is_folder else [inputs]
    except AidgeError:  # the job will meet it again, and report it in its row
        sources = [inputs]
    return [Job(model, source) for source in sources]


@contextmanager
def executor_for(cluster: str | None, workers: int | None = None) -> Iterator[Executor]:
    """This machine's, or that of the Dask cluster at an address, whose workers must see the same files."""
    if cluster is None:
        with ThreadPoolExecutor(workers or usable_cores()) as executor:  # each thread only waits for its process
            yield executor
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("--cluster needs Dask. Install this package with its extra, [dask].") from error
    try:
        client = Client(cluster, timeout=5, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {cluster!r}: {error}") from error
    with client:
        yield client.get_executor(pure=False)


def check_many(
    jobs: Sequence[Job],
    executor: Executor,
    *,
    timeout: float = TIMEOUT,
    done: Callable[[Row], object] = lambda row: None,
    **options: Any,
) -> list[Row]:
    """A row for each job, in their order. `options` are those of `compare`, and `done` is told of each row."""
    works = [Work(partial(compare, job.model, job.inputs, **options), timeout) for job in jobs]
    futures = [executor.submit(attempt, job, work) for job, work in zip(jobs, works, strict=True)]
    try:
        for future in as_completed(futures):
            done(future.result())
    except BaseException:
        for future in futures:
            future.cancel()
        stop_workers()
        raise
    return [future.result() for future in futures]


def attempt(job: Job, work: Work[Report]) -> Row:
    start = time.monotonic()
    try:
        report = work.in_worker()
    except AidgeError as error:
        return Row(job, time.monotonic() - start, error=str(error))
    return Row(job, time.monotonic() - start, report)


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
