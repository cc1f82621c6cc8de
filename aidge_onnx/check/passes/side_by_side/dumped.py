"""A dump, judged beside onnxruntime's tensors."""

from __future__ import annotations

from dataclasses import replace

from aidge_onnx.check.passes.findings import BothOutputs, Findings
from aidge_onnx.check.passes.side_by_side.against import WITH_A_FAULT, Against, mirrored
from aidge_onnx.check.subjects.dump.dump import Dump
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.check.verdict.tolerance.leeway import Leeway


def check_dump(dump: Dump, judge: Judge) -> tuple[Findings, BothOutputs, list[str]]:
    """What was found, the outputs of both sides, and remarks. The dump is our side."""
    remarks = list(dump.remarks())
    if judge.leeway is None:
        judge = replace(judge, leeway=Leeway(dump.narrow_type or "float32"))
        remarks += [f"So it is held to the arithmetic of {dump.narrow_type}."] if dump.narrow_type else []
    comparison = Against(dump.model, dump, dump.feeds, judge)
    both, findings = comparison.run(), comparison.findings
    findings.drifts = {node: mirrored(drift) for node, drift in findings.drifts.items()}
    for name, (finding, _) in comparison.results.items():
        nodes = comparison.span_to(comparison.isolated.producers[name])
        for node in nodes:
            if findings.gravest[node] is comparison.unmatched:
                is_fault = finding.verdict is Verdict.FAULT
                shared = Finding(verdict=finding.verdict, reason="" if finding.isolated else finding.reason)
                findings.gravest[node] = WITH_A_FAULT if is_fault else shared
            if nodes[1:]:
                findings.groups.setdefault(node, nodes)
    return findings, BothOutputs(both.theirs, both.ours), remarks
