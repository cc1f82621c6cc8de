"""How each trial ended, and the tally by operator, as rows of a table, JSON and JUnit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any
from xml.etree import ElementTree

from aidge_onnx.check.report.report import JSON_VERSION
from aidge_onnx.check.survey.trials import Trial
from aidge_onnx.check.verdict.difference import Difference
from aidge_onnx.errors import printable


class Grade(StrEnum):
    RIGHT = "right"
    UNSUPPORTED = "unsupported"
    WRONG = "wrong"
    CRASH = "crashes"
    LEFT_OUT = "left out"
    """Nothing says what the right answer is."""


@dataclass(frozen=True)
class Result:
    grade: Grade
    reason: str = ""
    difference: Difference | None = None
    by_stored: bool = False
    """It was held to the trial's stored outputs, and not to onnxruntime's."""

    @property
    def is_failure(self) -> bool:
        return self.grade in (Grade.WRONG, Grade.CRASH)

    @property
    def symptom(self) -> str:
        if self.difference is None:
            return "crash"
        return (
            "type" if self.difference.mismatch else "nonfinite" if self.difference.absolute == float("inf") else "off"
        )

    @property
    def summary(self) -> str:
        words = self.difference.mismatch if self.difference else ""
        if self.difference and (worst := self.difference.worst):
            place = f"{self.difference.output}{list(worst.index)}"
            words = f"{place} is {_spell(worst.ours)} where {_spell(worst.theirs)} is expected"
        return printable("; ".join(filter(None, [words, " ".join(self.reason.split())])))


@dataclass(frozen=True)
class Survey:
    subject: str
    oracle: str
    """What the two sides are, in words."""
    seed: int
    results: Sequence[tuple[Trial, Result]]

    @property
    def counts(self) -> Counter[Grade]:
        return Counter(result.grade for _, result in self.results)

    @property
    def by_operator(self) -> dict[str, Counter[Grade]]:
        table: dict[str, Counter[Grade]] = {}
        for trial, result in self.results:
            table.setdefault(trial.operator, Counter())[result.grade] += 1
        return table

    @property
    def failures(self) -> list[tuple[Trial, Result]]:
        return [(trial, result) for trial, result in self.results if result.is_failure]

    @property
    def kinds(self) -> dict[str, list[tuple[Trial, Result]]]:
        """The failures by operator, family and symptom, the smallest first. No key holds text from a runtime."""
        kinds: dict[str, list[tuple[Trial, Result]]] = {}
        for trial, result in self.failures:
            kinds.setdefault(f"{trial.operator}-{trial.family}-{result.symptom}", []).append((trial, result))
        return {kind: sorted(pairs, key=lambda pair: pair[0].size) for kind, pairs in kinds.items()}

    @property
    def ok(self) -> bool:
        return not self.failures and self.counts[Grade.RIGHT] > 0

    def to_json(self) -> dict[str, Any]:
        def spelled(counts: Counter[Grade]) -> dict[str, int]:
            return {grade.value: counts[grade] for grade in Grade}

        cases = [
            {"operator": trial.operator, "family": trial.family, "name": trial.name, "grade": result.grade.value}
            | {"detail": result.summary, "by_stored_outputs": result.by_stored}
            for trial, result in self.results
        ]
        return {
            "version": JSON_VERSION,
            "ok": self.ok,
            "ours": self.subject,
            "theirs": self.oracle,
            "seed": self.seed,
            "counts": spelled(self.counts),
            "operators": {operator: spelled(counts) for operator, counts in self.by_operator.items()},
            "cases": cases,
        }

    def to_junit(self) -> bytes:
        counts = self.counts
        numbers = {"tests": len(self.results), "failures": counts[Grade.WRONG], "errors": counts[Grade.CRASH]}
        numbers["skipped"] = counts[Grade.UNSUPPORTED] + counts[Grade.LEFT_OUT]
        attributes = {key: str(number) for key, number in numbers.items()}
        root = ElementTree.Element("testsuites", attributes)
        suite = ElementTree.SubElement(root, "testsuite", attributes, name=printable(f"A survey of {self.subject}"))
        for trial, result in self.results:
            case = ElementTree.SubElement(suite, "testcase", classname=trial.operator, name=trial.name)
            if result.grade is not Grade.RIGHT:
                tag = {Grade.WRONG: "failure", Grade.CRASH: "error"}.get(result.grade, "skipped")
                ElementTree.SubElement(case, tag, message=f"{result.grade}: {result.summary}")
        ElementTree.indent(root)
        return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _spell(element: object) -> str:
    return f"{element:.9g}" if isinstance(element, float) else repr(element)
