"""Choosing the trials, and running them so that a crash or a hang costs one."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

import onnx
import onnxruntime

from aidge_onnx.backends.registry import load_backend
from aidge_onnx.check.oracle.session import CPU
from aidge_onnx.check.passes.subject import Subject
from aidge_onnx.check.survey.grading import Answer, answers, grade_backend, grade_runtime
from aidge_onnx.check.survey.keeping import as_it_is, reduced
from aidge_onnx.check.survey.results import Grade, Result, Survey
from aidge_onnx.check.survey.traps import traps
from aidge_onnx.check.survey.trials import Trial, node_cases
from aidge_onnx.check.survey.variations import variations
from aidge_onnx.errors import AidgeError, InputError, LimitError
from aidge_onnx.system.worker import Work, Workers

T = TypeVar("T")
Progress: TypeAlias = Callable[[int, int], None]
"""Is told how many trials are done, and how many there are."""
_SECONDS_FOR_ANSWERS = 60


def require_operators(operators: Sequence[str]) -> None:
    known = {schema.name.lower(): schema.name for schema in onnx.defs.get_all_schemas_with_history()}
    for name in operators:
        if name not in known.values():
            nearest = [known[each] for each in difflib.get_close_matches(name.lower(), known)]
            hint = f" The nearest names: {', '.join(nearest)}." if nearest else " Name one such as Slice."
            raise InputError(f"ONNX has no operator {name!r}.{hint}")


def choose_trials(operators: Sequence[str] = (), seed: int = 0) -> dict[str, list[Trial]]:
    """By operator: for those that are named, or else for all."""
    require_operators(operators)
    cases: dict[str, list[Trial]] = {}
    for case in node_cases(operators):
        cases.setdefault(case.operator, []).append(case)
    if missing := [name for name in operators if name not in cases]:
        raise InputError(f"ONNX has no node case for {missing[0]}. Give a model of it to `aidge-onnx check`.")
    return {name: [*cases[name], *variations(cases[name], seed), *traps(name)] for name in sorted(cases)}


class Surveyor:
    def __init__(self, subject: Subject, workers: Workers) -> None:
        self.subject, self._workers = subject, workers
        # Any call may be the one that has to start a worker anew, which is no fault of a kernel's.
        start = workers.run(Work.of(partial(answers, [])))
        start.result()
        self._seconds = subject.patience + 3 * start.seconds

    def survey(
        self, operators: Sequence[str] = (), seed: int = 0, progress: Progress = lambda done, total: None
    ) -> Survey:
        chosen, results = choose_trials(operators, seed).values(), []
        answered = [pair for trials in chosen for pair in zip(trials, self._answers(trials), strict=True)]
        for trial, answer in answered:
            results.append((trial, self._grade(trial, answer)))
            progress(len(results), len(answered))
        oracle = f"onnxruntime {onnxruntime.__version__} and the node cases of onnx {onnx.__version__}"
        return Survey(self.subject.description, oracle, seed, results)

    def keep(self, survey: Survey, folder: Path) -> None:
        """Write the smallest failure of each kind into a folder of its own."""
        for kind, ((trial, result), *_) in survey.kinds.items():
            case, shrink = None, partial(reduced, trial, self.subject)
            if not result.by_stored:
                with suppress(AidgeError):
                    case = shrink() if self.subject.process else self._in_worker(shrink, self._seconds)
            (case or as_it_is(trial, result, self.subject)).save(folder / kind)

    def _answers(self, trials: Sequence[Trial]) -> list[Answer | str]:
        try:
            return self._in_worker(partial(answers, trials), _SECONDS_FOR_ANSWERS)
        except AidgeError as error:
            if len(trials) == 1:
                return [Answer.STORED if trials[0].stored else f"onnxruntime gives no answer: {error}"]
        return self._answers(trials[: len(trials) // 2]) + self._answers(trials[len(trials) // 2 :])

    def _grade(self, trial: Trial, answer: Answer | str) -> Result:
        if isinstance(answer, str):
            return Result(Grade.LEFT_OUT, answer)
        if self.subject.process:
            self.subject.process.start()  # here, since a runtime that no longer starts must end the survey
            return grade_runtime(trial, answer, self.subject)
        try:
            return self._in_worker(partial(grade_backend, trial, answer, self.subject), self._seconds)
        except LimitError:
            reason = f"it hangs: no answer within {self._seconds:.0f} s (--patience allows more)"
        except AidgeError as error:
            reason = str(error)
        return Result(Grade.CRASH, reason, by_stored=answer is Answer.STORED)

    def _in_worker(self, function: Callable[[], T], seconds: float) -> T:
        return self._workers.run(Work.of(function, seconds)).result()


@contextmanager
def surveyor(subject: Subject) -> Iterator[Surveyor]:
    if subject.runtime is None:
        load_backend(subject.backend)
        if subject.provider != CPU:
            raise InputError("In a survey, --provider is for the runtime 'onnxruntime'. Name that with --runtime.")
    _ = subject.leeway  # which refuses an unknown precision
    with subject.opened() as opened, closing(Workers()) as workers:
        yield Surveyor(opened, workers)
