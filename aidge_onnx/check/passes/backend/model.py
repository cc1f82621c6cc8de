"""All the passes over a model on one of our backends."""

from __future__ import annotations

from collections.abc import Mapping

from aidge_onnx.backends.kernel import KernelError, noting_declines
from aidge_onnx.backends.steps import Watch
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.passes.backend.outputs import Outputs
from aidge_onnx.check.passes.backend.watched import Watched
from aidge_onnx.check.passes.findings import BothOutputs, Findings
from aidge_onnx.check.passes.first_run import FirstRun
from aidge_onnx.check.passes.walk import BothRefuse
from aidge_onnx.check.passes.yardstick import Yardstick
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.core.types import Data
from aidge_onnx.runtime.scheduler import Scheduler, options_of, watched

_REFUSED = Finding(verdict=Verdict.NOT_CHECKED, reason="neither side can run it on these inputs")


def check_backend(
    original: Original, scheduler: Scheduler, first_run: FirstRun, judge: Judge
) -> tuple[Findings, BothOutputs, list[str]]:
    """What was found, the outputs of both sides, and remarks."""
    graph, feeds = original.graph, first_run.feeds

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
            return findings, BothOutputs({}, {}), [f"The model has no result for these inputs. {error}"]
    findings.declined = first_run.declined | declined
    yardstick, remarks = (
        Yardstick(check, original, feeds, by_nodes.theirs, first_run.whole),
        list(findings.idle_kernels()),
    )
    if by_nodes.ours and not findings.scenes:
        outputs = Outputs(yardstick, runner, by_nodes.ours)
        outputs.require_steady(first_run.plain)
        remarks += outputs.explain()
    return findings, BothOutputs(by_nodes.ours, yardstick.theirs), remarks
