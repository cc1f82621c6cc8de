"""Comparing a model, node by node, with onnxruntime or with another file."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import onnxruntime

from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.session import CPU, Oracle, OrtOptions
from aidge_onnx.check.passes.findings import Findings
from aidge_onnx.check.passes.first_run import FirstRun, choose_inputs
from aidge_onnx.check.passes.subject import Subject
from aidge_onnx.check.report.assembly import node_results, outputs_hidden_by_nan, zero_remarks
from aidge_onnx.check.report.report import Report
from aidge_onnx.check.subjects.dump.files import DumpSource
from aidge_onnx.check.subjects.model import Model, name_of, open_model
from aidge_onnx.check.subjects.runtime_process import PATIENCE
from aidge_onnx.check.verdict.difference import measure
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.check.verdict.judge import Judge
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
    runtime: object = None,
    precision: str | None = None,
    python: str | os.PathLike[str] | None = None,
    patience: float = PATIENCE,
    dump: DumpSource | None = None,
    note: Note = silent,
) -> Report:
    """Judge each node of a path, a ModelProto or a Graph, as `backend` runs it, against onnxruntime.

    `inputs` are arrays by name, or a file of them; they are generated if None, and `note` is told how. With
    `against`, onnxruntime runs both models instead, and tensors of equal names are compared. With `ort_optimize`,
    a node at which onnxruntime's optimiser changes the result is a fault too.

    `runtime` is judged in place of a backend: a registered name, or a module with ONNX's Backend interface. It runs
    in a process of its own, on the interpreter `python` if that is given, and is held to the arithmetic of
    `precision`. A call that takes `patience` seconds longer than expected is a hang.

    `dump` is judged in place of a backend too: a folder, an .npz or a dict of tensors that were saved elsewhere. If it
    holds the inputs, none need be given.
    """
    subject = Subject(backend, runtime, precision, python, patience, provider)
    judge = Judge(rtol, atol, subject.leeway)
    options = OrtOptions(CPU if runtime is not None else provider, ort_optimize)
    chosen = {"--against": against, "--ort-optimize": ort_optimize or None, "--runtime": runtime, "--dump": dump}
    if len(given := [option for option, value in chosen.items() if value is not None]) > 1:
        raise InputError(f"{' and '.join(given)} each choose the other side. Give one of them.")
    manner = ", optimising" if ort_optimize else ""
    engine = f"onnxruntime {onnxruntime.__version__} ({options.providers()[0]}{manner})"
    with subject.opened() as subject, open_model(model, options, base_dir) as original:
        graph, remarks = original.graph, list[str]()
        if against is not None:
            from aidge_onnx.check.passes.side_by_side.against import against_file

            first_run = first_run_on(original, None, inputs, options, note, save_inputs)
            with open_model(against, options) as other:
                findings, both = against_file(original, other, first_run.feeds, judge)
            sides = name_of(model), f"{name_of(against)}, both on {engine}"
            if backend != "cpu":
                remarks.append(f"The backend {backend!r} did not run: with --against, onnxruntime runs both files.")
        elif dump is not None:
            from aidge_onnx.check.passes.side_by_side.dumped import check_dump
            from aidge_onnx.check.subjects.dump.dump import Dump

            if backend != "cpu":
                raise InputError("--backend and --dump each choose what is judged. Give one of them.")
            is_given = inputs is not None and not (isinstance(inputs, InputSource) and inputs == InputSource())
            saved = Dump(
                original, dump, first_run_on(original, None, inputs, options, note).feeds if is_given else None
            )
            first_run = first_run_on(original, None, saved.feeds, options, note, save_inputs)
            findings, both, remarks = check_dump(saved, judge)
            sides = saved.description, engine
        else:
            scheduler = subject.scheduler(graph)  # before the inputs: it names what it lacks
            first_run = first_run_on(original, scheduler, inputs, options, note, save_inputs)
            findings, both, remarks = subject.check(model, original, scheduler, first_run, judge)
            sides = subject.description, engine
            if ort_optimize:
                _add_optimiser_faults(findings, original, first_run.feeds, judge, options)
    types = {name: str(type_of(data) or graph.value(name).type) for name, data in first_run.feeds.items()}
    outputs = tuple(measure(name, data, both.theirs[name]) for name, data in both.ours.items())
    return Report(
        name_of(model),
        *sides,
        types,
        tuple(node_results(graph, findings)),
        outputs,
        (*first_run.remarks, *remarks, *zero_remarks(graph, findings)),
        backend=subject.name if against is None and dump is None else "",
        provider=options.providers()[0],
        ran_whole=bool(both.ours) or not graph.outputs or dump is not None,
        stopped=findings.stopped,
        hidden_by_nan=outputs_hidden_by_nan(graph, findings),
    )


def first_run_on(
    original: Original,
    scheduler: Scheduler | None,
    inputs: Inputs,
    options: OrtOptions,
    note: Note,
    save_as: str | os.PathLike[str] | None = None,
) -> FirstRun:
    if isinstance(inputs, str | os.PathLike):
        inputs = InputSource((os.fspath(inputs),))
    source = InputSource() if inputs is None else inputs

    def candidates() -> Iterator[dict[str, Data]]:
        each = source.alternatives(graph, note) if isinstance(source, InputSource) else [checked(graph, source)]
        for feeds in each:
            if save_as is not None:  # at once, so that they are there if the check fails
                write_npz(save_as, feeds)
            yield feeds

    graph, generated = original.graph, isinstance(source, InputSource) and not source.files
    first_run = choose_inputs(original, scheduler, candidates(), options, generated=generated)
    if save_as is not None and first_run.nan_outputs:
        write_npz(save_as, first_run.feeds)
    return first_run


def _add_optimiser_faults(
    findings: Findings, original: Original, feeds: Mapping[str, Data], judge: Judge, options: OrtOptions
) -> None:
    """Asking for inner values would stop the optimiser from fusing, so the file that it writes is compared."""
    from aidge_onnx.check.passes.side_by_side.against import FILES_PART, against_file

    with scratch_folder() as folder:
        path = Path(folder, "optimised.onnx")
        Oracle(original.model, options, base_dir=original.base_dir, save_as=path)
        with open_model(path, options) as optimised:
            for node, finding in against_file(original, optimised, feeds, judge)[0].gravest.items():
                if finding.verdict is Verdict.FAULT:
                    reason = finding.reason.replace(FILES_PART, "onnxruntime's optimiser changes the result")
                    findings.record(node, replace(finding, reason=reason))
