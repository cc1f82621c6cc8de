"""All the passes over a model on one of our backends."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from aidge_onnx.backends.kernel import KernelError, noting_declines
from aidge_onnx.backends.steps import Watch
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.session import OrtOptions
from aidge_onnx.check.oracle.whole_model import run_whole
from aidge_onnx.check.passes.backend.outputs import Outputs
from aidge_onnx.check.passes.backend.watched import Outcome, Watched
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.passes.parting import Parting
from aidge_onnx.check.passes.walk import BothRefuse
from aidge_onnx.check.verdict.difference import is_float
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.core.node import Node, NodeError
from aidge_onnx.core.types import Data
from aidge_onnx.runtime.scheduler import Scheduler, options_of, watched

_REFUSED = Finding(verdict=Verdict.NOT_CHECKED, reason="neither side can run it on these inputs")


@dataclass(frozen=True)
class Sample:
    """Inputs, with the outputs of a plain call and of onnxruntime's session. Either is empty where it cannot run."""

    feeds: dict[str, Data]
    plain: dict[str, Data]
    whole: dict[str, Data]
    remarks: tuple[str, ...]
    declined: dict[Node, str]
    """In the plain call, which is the only one that asks the kernel of a view or of a folded node."""

    @property
    def nan_outputs(self) -> int:
        return sum(bool(is_float(y) and y.size and np.isnan(y).all()) for y in self.whole.values())


def choose_sample(
    original: Original,
    scheduler: Scheduler | None,
    candidates: Iterable[dict[str, Data]],
    options: OrtOptions,
    *,
    generated: bool,
) -> Sample:
    """The first inputs that leave no output NaN throughout, or else those that leave the fewest."""
    samples = []
    for feeds in candidates:
        plain = {}
        # Before onnxruntime, since we have limits that it lacks. The watched run will meet a NodeError too.
        with noting_declines() as declined, suppress(NodeError):
            plain = scheduler.forward(feeds) if scheduler else {}
        # Generated inputs that neither side takes are no use. Any others are followed as far as they go.
        optional = scheduler is not None and (bool(plain) or not generated)
        whole = run_whole(original, feeds, options, generated=generated, optional=optional)
        samples.append(Sample(feeds, plain, *whole, declined))
        if not samples[-1].nan_outputs:
            break
    return min(samples, key=lambda sample: sample.nan_outputs)


def check_backend(
    original: Original, scheduler: Scheduler, sample: Sample, judge: Judge
) -> tuple[Findings, Outcome, list[str]]:
    """What was found, the outputs of both sides, and remarks."""
    graph, feeds = original.graph, sample.feeds

    def runner(watch: Watch) -> list[Data]:
        outputs: Mapping[str, Data] = watched(scheduler, feeds, watch)
        return [outputs[value.name] for value in graph.outputs]

    with noting_declines() as declined:
        findings = Findings()
        check = Watched(options_of(scheduler).backend, judge, findings)
        try:
            by_nodes = check.run(original, graph, feeds, runner)
        except KernelError as error:
            if isinstance(error, BothRefuse) and error.node:
                findings.record(error.node, _REFUSED)
            elif not error.undefined:
                raise
            findings.stopped = True
            return findings, Outcome({}, {}), [f"The model has no result for these inputs. {error}"]
    findings.declined = sample.declined | declined
    parting, remarks = Parting(check, original, feeds, by_nodes.theirs, sample.whole), list(findings.idle_kernels())
    if by_nodes.ours and not findings.scenes:
        outputs = Outputs(parting, runner, by_nodes.ours)
        outputs.require_steady(sample.plain)
        remarks += outputs.explain()
    return findings, Outcome(by_nodes.ours, parting.theirs), remarks
