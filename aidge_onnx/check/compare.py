"""Comparing a model, node by node, with onnxruntime or with another file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import onnxruntime

from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.session import CPU, Oracle, OrtOptions
from aidge_onnx.check.oracle.whole_model import run_whole
from aidge_onnx.check.passes.against import against_file
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.passes.watched import Check, call_plainly
from aidge_onnx.check.report.assembly import node_results
from aidge_onnx.check.report.report import Report
from aidge_onnx.check.subjects.model import Model, name_of, open_model
from aidge_onnx.check.verdict.difference import measure
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import InputError
from aidge_onnx.inputs.files import write_npz
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.source import InputSource, checked, silent
from aidge_onnx.runtime.scheduler import Scheduler
from aidge_onnx.system.scratch import scratch_folder

Inputs: TypeAlias = Mapping[str, Any] | InputSource | str | os.PathLike[str] | None


def compare(
    model: Model,
    inputs: Inputs = None,
    backend: str = "cpu",
    *,
    against: Model | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    provider: str = CPU,
    ort_optimize: bool = False,
    base_dir: str | os.PathLike[str] | None = None,
    save_inputs: str | os.PathLike[str] | None = None,
    note: Note = silent,
) -> Report:
    """Judge each node of a path, a ModelProto or a Graph, as `backend` runs it, against onnxruntime.

    `inputs` are arrays by name, or a file of them; they are generated if None, and `note` is told how. With
    `against`, onnxruntime runs both models instead, and tensors of equal names are compared. With `ort_optimize`,
    a node at which onnxruntime's optimiser changes the result is a fault too.
    """
    judge, options = Judge(rtol, atol), OrtOptions(provider, ort_optimize)
    manner = ", optimising" if ort_optimize else ""
    engine = f"onnxruntime {onnxruntime.__version__} ({options.providers()[0]}{manner})"
    if against is not None and ort_optimize:
        raise InputError("--against and --ort-optimize each choose the other side. Give one of them.")
    with open_model(model, options, base_dir) as original:
        graph = original.graph
        scheduler = Scheduler(graph, backend) if against is None else None  # before the inputs: it names what it lacks
        feeds = feeds_for(graph, inputs, note)
        if save_inputs is not None:
            write_npz(save_inputs, feeds)
        plain = call_plainly(scheduler, feeds) if scheduler else {}
        whole, remarks = run_whole(original, feeds, options, generated=is_generated(inputs))
        if against is not None:
            with open_model(against, options) as other:
                findings, outcome = against_file(original, other, feeds, judge)
            sides = name_of(model), f"{name_of(against)}, both on {engine}"
        elif scheduler is not None:
            check = Check(original, backend, judge)
            outcome = check.run_model(scheduler, feeds, plain)
            findings, sides = check.findings, (f"the backend {backend!r}", engine)
            outcome = replace(outcome, theirs=whole or outcome.theirs)
            remarks += tuple(findings.idle_kernels())
            if ort_optimize:
                _add_optimiser_faults(findings, original, feeds, judge, options)
    types = {name: str(type_of(data) or graph.value(name).type) for name, data in feeds.items()}
    outputs = tuple(measure(name, data, outcome.theirs[name]) for name, data in outcome.ours.items())
    return Report(name_of(model), *sides, types, tuple(node_results(graph, findings)), outputs, remarks)


def feeds_for(graph: Graph, inputs: Inputs, note: Note) -> dict[str, Data]:
    if isinstance(inputs, str | os.PathLike):
        inputs = InputSource((os.fspath(inputs),))
    if inputs is None or isinstance(inputs, InputSource):
        return (inputs or InputSource()).one(graph, note)
    return checked(graph, inputs)


def is_generated(inputs: Inputs) -> bool:
    return inputs is None or (isinstance(inputs, InputSource) and not inputs.files)


def _add_optimiser_faults(
    findings: Findings, original: Original, feeds: Mapping[str, Data], judge: Judge, options: OrtOptions
) -> None:
    """Asking for inner values would stop the optimiser from fusing, so the file that it writes is compared."""
    with scratch_folder() as folder:
        path = Path(folder, "optimised.onnx")
        Oracle(original.model, options, base_dir=original.base_dir, save_as=path)
        with open_model(path, options) as optimised:
            for node, finding in against_file(original, optimised, feeds, judge)[0].gravest.items():
                if finding.verdict is Verdict.FAULT:
                    reason = finding.reason.replace("the files part", "onnxruntime's optimiser changes the result")
                    findings.record(node, replace(finding, reason=reason))
