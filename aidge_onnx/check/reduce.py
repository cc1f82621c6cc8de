"""Shrinking a failing check to the fewest nodes that still fail."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from onnx import ModelProto, TensorProto

from aidge_onnx.backends.lowering import Options
from aidge_onnx.check.case import Case
from aidge_onnx.check.compare import Inputs, compare, sample_for
from aidge_onnx.check.oracle.session import CPU, OrtOptions
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.passes.findings import Scene
from aidge_onnx.check.passes.model import check_backend
from aidge_onnx.check.report.assembly import node_labels
from aidge_onnx.check.subjects.model import Model, open_model
from aidge_onnx.check.verdict.finding import Verdict
from aidge_onnx.check.verdict.judge import Judge
from aidge_onnx.core.node import Node
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import AidgeError, InputError
from aidge_onnx.inference.node import SMALL
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.source import silent
from aidge_onnx.protos.parts import part_of
from aidge_onnx.protos.tensors import write_tensor
from aidge_onnx.runtime.scheduler import Scheduler
from aidge_onnx.runtime.single_node import run_node


def reduce(
    model: Model,
    inputs: Inputs = None,
    backend: str = "cpu",
    *,
    rtol: float | None = None,
    atol: float | None = None,
    provider: str = CPU,
    note: Note = silent,
) -> Case:
    """The part of the model that shows its first fault, with the inputs that onnxruntime gives that part."""
    options = OrtOptions(provider)
    with open_model(model, options) as original:
        graph, scheduler = original.graph, Scheduler(original.graph, backend)
        sample = sample_for(original, scheduler, inputs, options, note)
        findings = check_backend(original, scheduler, sample, Judge(rtol, atol))[0]
        label = node_labels(graph, findings)
        guilty = next((node for node in label if findings.verdict(node) is Verdict.FAULT), None)
        if guilty is None:
            raise InputError("There is nothing to reduce: the check finds no fault with these inputs and options.")
        note(f"The first fault is at {label[guilty]} ({guilty.op_type}).")
        given = {"backend": backend, "rtol": rtol, "atol": atol, "provider": None if provider == CPU else provider}
        chosen = {key: value for key, value in given.items() if value is not None}
        return _Shrinking(guilty, findings.scenes[guilty], Options(backend), chosen).run()


class _Shrinking:
    def __init__(self, guilty: Node, scene: Scene, ours: Options, options: Mapping[str, str | float]) -> None:
        (self.original, given), self.guilty, self.options = scene, guilty, options
        self.trace = partial(Trace, self.original, guilty.graph, given, partial(run_node, options=ours), {})

    def run(self) -> Case:
        nodes, case = self._grow()
        size = len(nodes) // 2
        while size:  # take out ever shorter runs of nodes, as long as it still fails
            for start in reversed(range(0, len(nodes), size)):
                fewer = [node for i, node in enumerate(nodes) if node is self.guilty or not start <= i < start + size]
                if len(fewer) < len(nodes) and (smaller := self._attempt(fewer)):
                    nodes, case = fewer, smaller
            size //= 2
        return case

    def _grow(self) -> tuple[Sequence[Node], Case]:
        """Try the guilty node, then ever more of what leads to it, then its whole graph."""
        leading = self.trace().cone(value.name for value in self.guilty.results)
        for nodes in (*(leading[-(2**n) :] for n in range(len(leading).bit_length() + 1)), self.guilty.graph.nodes):
            if case := self._attempt(nodes):
                return nodes, case
        raise InputError("The fault did not show again on a second run, so it cannot be reduced. Is a kernel random?")

    def _attempt(self, nodes: Sequence[Node]) -> Case | None:
        model, feeds, expected = self._cut(nodes)
        try:
            report = compare(model, feeds, **self.options)  # type: ignore[arg-type]
        except AidgeError:
            return None
        return Case(model, feeds, expected, report, self.options) if report.faults else None

    def _cut(self, nodes: Sequence[Node]) -> tuple[ModelProto, dict[str, Data], dict[str, Data]]:
        """These nodes as their file spells them, with their inputs and the outputs that are expected."""
        original = self.original
        values = {value.name: value for node in nodes for value in (*node.reads(), *node.results)}
        read = dict.fromkeys(name for node in nodes for name in original.reads[node])
        made = dict.fromkeys(value.name for node in nodes for value in node.results)
        inputs = [name for name in read if name not in made]
        outputs = [name for name in made if name not in read or values[name].producer is self.guilty]
        data, feeds, weights = self._values([*inputs, *outputs]), {}, []
        for name in inputs:
            x, weight = data[name], name not in values or values[name].constant is not None
            computed = name in values and not values[name].is_input
            if isinstance(x, np.ndarray) and (weight or (computed and x.dtype == np.int64 and x.size <= SMALL)):
                weights.append(write_tensor(TensorProto(name=name), x))
            else:
                feeds[name] = x
        types = {name: type_of(x) if isinstance(x, np.ndarray) else values[name].type for name, x in data.items()}
        fed, returned = ({name: types[name] for name in names} for names in (feeds, outputs))
        model = part_of(original.model, map(original.protos.__getitem__, nodes), fed, returned, weights)
        return model, feeds, {name: data[name] for name in outputs}

    def _values(self, names: Iterable[str]) -> dict[str, Data]:
        trace, names = self.trace(), list(names)
        trace.hold(names)
        for node in trace.cone(names):
            trace.settle(trace.evaluation(node).outputs)
        return {name: trace[name] for name in names}
