"""A failed trial as a case to attach to a bug report."""

from __future__ import annotations

from contextlib import suppress

from aidge_onnx.check.case import Adapter, Case, plugin_lines
from aidge_onnx.check.passes.subject import Subject
from aidge_onnx.check.reduce import reduce
from aidge_onnx.check.report.report import Report
from aidge_onnx.check.report.results import NodeResult
from aidge_onnx.check.survey.grading import onnxruntime_outputs
from aidge_onnx.check.survey.results import Result
from aidge_onnx.check.survey.trials import Trial
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.core.types import type_of
from aidge_onnx.errors import AidgeError


def reduced(trial: Trial, subject: Subject) -> Case | None:
    with suppress(AidgeError):
        return reduce(trial.model, trial.feeds, **subject.keywords)
    return None


def as_it_is(trial: Trial, result: Result, subject: Subject) -> Case:
    """For a failure that no check can show: onnxruntime lacks the answer, or a kernel takes the check down with it."""
    expected = trial.stored if result.by_stored and trial.stored else onnxruntime_outputs(trial)
    inputs, outputs = ({name: str(type_of(x)) for name, x in side.items()} for side in (trial.feeds, expected))
    node = NodeResult(
        verdict=Verdict.FAULT,
        reason=result.reason,
        isolated=result.difference,
        label=trial.name,
        name="",
        op_type=trial.operator,
        operator=trial.operator,
        inputs=tuple(inputs.values()),
        outputs=tuple(outputs.values()),
        sources=(),
        depth=1,
    )
    theirs = "the stored outputs" if result.by_stored else "onnxruntime"
    report = Report("model.onnx", subject.description, theirs, inputs, (node,), ())
    process = subject.process
    adapter = Adapter.of(process, subject.patience) if process else None
    if not adapter and result.by_stored:
        adapter = Adapter(_on_backend(subject.backend), {}, subject.patience, needs_this_package=True)
    return Case(trial.model, trial.feeds, expected, report, {"backend": subject.backend}, adapter)


def _on_backend(backend: str) -> str:
    """Drives a backend as a runtime, since that script goes by the outputs in the folder."""
    return (
        f"import runpy\n\nimport aidge_onnx as ax\n\n{plugin_lines()}\n\n"
        f"def load(path, options):\n    return ax.Scheduler(ax.load_onnx(path), {backend!r}).forward\n"
    )
