"""Shrinking a failing check to the fewest nodes that still fail."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from aidge_onnx.backends.lowering import Options
from aidge_onnx.check.case import Adapter, Case
from aidge_onnx.check.compare import Inputs, compare, first_run_on
from aidge_onnx.check.oracle.cutting import Part, cut, edges_of, fewest
from aidge_onnx.check.oracle.session import CPU, OrtOptions
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes.findings import Scene
from aidge_onnx.check.passes.subject import Subject
from aidge_onnx.check.report.assembly import node_labels
from aidge_onnx.check.report.report import Report
from aidge_onnx.check.subjects.model import Model, open_model
from aidge_onnx.check.subjects.runtime_process import PATIENCE
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError, InputError
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.source import silent
from aidge_onnx.runtime.single_node import run_node


def reduce(
    model: Model,
    inputs: Inputs = None,
    backend: str = "cpu",
    *,
    rtol: float | None = None,
    atol: float | None = None,
    provider: str = CPU,
    runtime: object = None,
    precision: str | None = None,
    python: str | os.PathLike[str] | None = None,
    patience: float = PATIENCE,
    note: Note = silent,
) -> Case:
    """The part of the model that shows its first fault, with the inputs that onnxruntime gives that part."""
    options = OrtOptions(provider if runtime is None else CPU)
    with Subject(backend, runtime, precision, python, patience, provider).opened() as subject:
        process = subject.process
        adapter = Adapter.of(process, patience) if process else None
        with open_model(model, options) as original:
            graph, scheduler = original.graph, subject.scheduler(original.graph)
            first_run = first_run_on(original, scheduler, inputs, options, note)
            findings = subject.check(model, original, scheduler, first_run, Judge(rtol, atol, subject.leeway))[0]
            label = node_labels(graph, findings)
            guilty = next((node for node in label if findings.verdict(node) is Verdict.FAULT), None)
            if guilty is None:
                raise InputError("There is nothing to reduce: the check finds no fault with these inputs and options.")
            note(f"The first fault is at {label[guilty]} ({guilty.op_type}).")
            given = {"backend": backend, "rtol": rtol, "atol": atol, "precision": precision}
            given["provider"] = None if provider == CPU else provider
            chosen = {key: value for key, value in given.items() if value is not None}
            check = partial(compare, runtime=subject.runtime, patience=patience, **chosen)  # type: ignore[arg-type]
            shrinking = _Shrinking(guilty, findings.scenes[guilty], Options(backend), check)
            part, report = shrinking.run(findings.groups.get(guilty, ()) if adapter else ())
    return Case(part.model, part.feeds, part.expected, report, chosen, adapter)


class _Shrinking:
    def __init__(self, guilty: Node, scene: Scene, options: Options, check: Callable[..., Report]) -> None:
        (self.original, given), self.guilty, self.check = scene, guilty, check
        self.trace = partial(Trace, self.original, guilty.graph, given, partial(run_node, options=options), {})
        self.smallest: tuple[Part, Report]

    def run(self, together: Sequence[Node]) -> tuple[Part, Report]:
        """Try the guilty node or those that fail `together`, then ever more of what leads to it, then its graph."""
        if together and self._fails(together, ()):
            return self.smallest
        leading = self.trace().cone(value.name for value in self.guilty.results)
        for nodes in (*(leading[-(2**n) :] for n in range(len(leading).bit_length() + 1)), self.guilty.graph.nodes):
            if self._fails(nodes, [self.guilty]):
                fewest(nodes, partial(self._fails, shown=[self.guilty]), [self.guilty])
                return self.smallest
        raise InputError("The fault did not show again on a second run, so it cannot be reduced. Is a kernel random?")

    def _fails(self, nodes: Sequence[Node], shown: Sequence[Node]) -> bool:
        inputs, outputs = edges_of(self.original, nodes, shown)
        part = cut(self.original, nodes, self._values([*inputs, *outputs]), shown)
        with suppress(AidgeError):
            if (report := self.check(part.model, part.feeds)).faults:
                self.smallest = part, report
                return True
        return False

    def _values(self, names: Sequence[str]) -> dict[str, Data]:
        trace = self.trace()
        trace.hold(names)
        for node in trace.cone(names):
            trace.settle(trace.evaluation(node).outputs)
        return {name: trace[name] for name in names}
