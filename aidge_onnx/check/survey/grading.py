"""The grade of one trial: by a check where onnxruntime has the answer, or else by the trial's stored outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from aidge_onnx.backends.kernel import noting_declines
from aidge_onnx.backends.registry import FORWARD, REFERENCE, key_of
from aidge_onnx.backends.steps import Step
from aidge_onnx.check.compare import compare
from aidge_onnx.check.oracle.original import is_random
from aidge_onnx.check.oracle.session import Oracle, OrtOptions
from aidge_onnx.check.passes.runtime.foreign import UNSUPPORTED
from aidge_onnx.check.passes.subject import Subject
from aidge_onnx.check.subjects.runtime_process import Failure, Refusal
from aidge_onnx.check.survey.results import Grade, Result
from aidge_onnx.check.survey.trials import Trial
from aidge_onnx.check.verdict.difference import Bound, Difference, dense, is_float, magnitude, measure, peak, worst_of
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.check.verdict.tolerance.terms import epsilon
from aidge_onnx.core.node import Node, NodeError, Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError, UnsupportedError
from aidge_onnx.onnx_io.load import load_onnx
from aidge_onnx.runtime.scheduler import Scheduler, watched


class Answer(Enum):
    """Where the right outputs come from."""

    ONNXRUNTIME = auto()
    STORED = auto()


def answers(trials: Sequence[Trial]) -> list[Answer | str]:
    """For each trial, who has its answer, or why nobody does. onnxruntime may crash here, so it runs in a worker."""
    return [_answer(trial) for trial in trials]


def _answer(trial: Trial) -> Answer | str:
    try:
        graph = load_onnx(trial.model)
        if any(map(is_random, graph.nodes)):
            return "it is random"
        outputs = onnxruntime_outputs(trial)
        if trial.stored:
            return Answer.STORED if _from_stored(trial, outputs).beyond else Answer.ONNXRUNTIME
        if trial.family == "shapes":  # onnxruntime runs some shapes that the specification forbids
            Scheduler(graph, REFERENCE).forward(trial.feeds)
    except AidgeError as error:
        return Answer.STORED if trial.stored else str(error)
    return Answer.ONNXRUNTIME


def onnxruntime_outputs(trial: Trial) -> dict[str, Data]:
    return Oracle(trial.model, OrtOptions()).run(trial.feeds)


def grade_runtime(trial: Trial, answer: Answer, subject: Subject) -> Result:
    if answer is Answer.ONNXRUNTIME:
        return _by_check(trial, subject)
    assert subject.process and trial.stored
    try:
        outputs = subject.process.run(trial.model, trial.feeds, trial.stored, subject.patience, alone=True)
    except Refusal as refusal:
        return Result(Grade.UNSUPPORTED, str(refusal))
    except Failure as failure:
        return Result(Grade.CRASH, str(failure), by_stored=True)
    return _by_stored(trial, outputs, subject)


def grade_backend(trial: Trial, answer: Answer, subject: Subject) -> Result:
    """A kernel may crash here, so it runs in a worker."""
    graph, backends = load_onnx(trial.model), dict[Node, set[str]]()

    def watch(step: Step, results: Mapping[Value, Data]) -> None:
        for node in step.origins:
            backends.setdefault(node, set()).add(step.backend)

    def is_own(node: Node) -> bool:
        if node in backends:
            return backends[node] == {subject.backend}
        return FORWARD.own(node.op, subject.backend, key_of(node)) is not None  # it was folded, or is a view

    try:
        with noting_declines() as declined:
            outputs = watched(Scheduler(graph, subject.backend), trial.feeds, watch)
    except UnsupportedError as error:
        return Result(Grade.UNSUPPORTED, str(error))
    except NodeError as error:
        if subject.backend != REFERENCE and not _runs_on_reference(trial):
            return Result(Grade.LEFT_OUT, f"the backend {REFERENCE!r} fails on it too: {error}")
        checked = _by_check(trial, subject) if answer is Answer.ONNXRUNTIME else None
        if checked and checked.is_failure:  # which tells a result of the wrong type from an error
            return checked
        return Result(Grade.CRASH, str(error), by_stored=answer is Answer.STORED)
    if declined or not all(is_own(node) for node in graph.nodes if node.op_type == trial.operator):
        return Result(Grade.UNSUPPORTED, next(iter(declined.values()), "no kernel of the backend's own runs it"))
    return _by_check(trial, subject) if answer is Answer.ONNXRUNTIME else _by_stored(trial, outputs, subject)


def _runs_on_reference(trial: Trial) -> bool:
    try:
        Scheduler(load_onnx(trial.model), REFERENCE).forward(trial.feeds)
    except AidgeError:
        return False
    return True


def _by_check(trial: Trial, subject: Subject) -> Result:
    try:
        report = compare(trial.model, trial.feeds, **subject.keywords)
    except AidgeError as error:
        return Result(Grade.LEFT_OUT, str(error))
    if fault := report.first_fault:
        return Result(Grade.WRONG if fault.isolated else Grade.CRASH, fault.reason, fault.isolated)
    reasons = [node.reason for node in report.nodes if node.verdict is Verdict.NOT_CHECKED]
    if refusal := next((reason for reason in reasons if reason.startswith(UNSUPPORTED)), None):
        return Result(Grade.UNSUPPORTED, refusal.removeprefix(f"{UNSUPPORTED}: "))
    if not report.ran_whole:
        return Result(Grade.UNSUPPORTED, " ".join(report.remarks))
    tried = [node for node in report.nodes if node.op_type == trial.operator]
    if not report.ok or all(node.verdict is Verdict.NOT_CHECKED for node in tried):
        return Result(Grade.LEFT_OUT, next(iter(reasons), "nothing was compared"))
    return Result(Grade.RIGHT)


def _by_stored(trial: Trial, outputs: Mapping[str, Data], subject: Subject) -> Result:
    if not (difference := _from_stored(trial, outputs)).beyond:
        return Result(Grade.RIGHT, by_stored=True)
    if subject.precision not in (None, "float32") and not difference.mismatch:
        return Result(Grade.LEFT_OUT, f"the stored outputs have no tolerance for {subject.precision}")
    return Result(Grade.WRONG, difference=difference, by_stored=True)


def _from_stored(trial: Trial, outputs: Mapping[str, Data]) -> Difference:
    def allowed(data: Data) -> Bound:
        if not is_float(y := dense(data)) or y.itemsize == 1:
            return 0.0
        # ONNX's tolerance is under one step of a 16-bit float, and leaves a sum that cancels no room to round.
        steps = 0 if not trial.rtol else 2 if y.itemsize == 2 else 16
        return trial.atol + trial.rtol * magnitude(y) + steps * epsilon(y) * peak(y)

    assert trial.stored
    return worst_of(measure(name, outputs[name], y, allowed(y)) for name, y in trial.stored.items())
