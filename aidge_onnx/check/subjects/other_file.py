"""Another file of the same model, run by onnxruntime: optimised, quantized or in float16."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence

import ml_dtypes
import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.trace import Trace
from aidge_onnx.check.subjects.codes import DEQUANTIZING, QUANTIZING, SUFFIX, grids, run_unsaturated
from aidge_onnx.check.verdict.difference import Bound, errors, is_float, magnitude, numeric
from aidge_onnx.check.verdict.side_by_side.counterpart import Counterpart, Precision
from aidge_onnx.core.dtypes import FLOATS, Array
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError

_CONVERTERS = QUANTIZING | DEQUANTIZING | ops.DynamicQuantizeLinear
_SHAKES, _MARGIN = 16, 3
"""A whole step is 3.5 standard deviations of rounding, so this allows ten."""


class OtherFile:
    """Its tensors under the names of `model`. Inputs and outputs that were renamed are matched by position.

    A tensor stands for ours if it has our name, or is only quantized, dequantized or cast from or to one that does.
    Those forms count that are put to use: a quantizer may give a Relu's name to the value before it, and leave the
    cutting to the range of the codes.
    """

    noun = "the other file"

    def __init__(self, model: Original, other: Original, feeds: Mapping[str, Data]) -> None:
        self.model, self.other, self.grids = model, other, grids(other)
        self.trace = Trace(other, other.graph, feeds_for(other.graph, model.graph, feeds))
        self.outputs = paired(model.graph.outputs, other.graph.outputs, "outputs")
        self.readers = other.readers
        self.meanings = self._meanings()
        """Our name for each of its tensors that has one."""
        self.forms: dict[str, list[str]] = {ours: [theirs] for ours, theirs in self.outputs.items()}
        for theirs, ours in self.meanings.items():
            used = not all(self._converts(node) for node in self.readers[theirs]) or not self.readers[theirs]
            if used and theirs not in self.forms.get(ours, ()):
                self.forms.setdefault(ours, []).append(theirs)
        self.trace.hold(theirs for forms in self.forms.values() for theirs in forms)
        self.trace.hold(self.outputs.values())
        self.trace.hold(name for grid in self.grids.values() for name in (*grid.scales, grid.zero))
        self._computed: set[Node] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.forms

    def counterparts(self, name: str) -> list[Counterpart]:
        forms = self.forms[name]
        self._compute(forms)
        return [
            Counterpart(*self._read(form, name), self._leads_to(form) if forms[1:] else frozenset()) for form in forms
        ]

    def noise(self, name: str, known: Container[str]) -> Bound:
        """Measured, by moving the narrow tensors on the way by a step, at random."""
        form, random = self.forms[name][0], np.random.default_rng(0)
        nodes = self.nodes_for(name, known)
        inner = dict.fromkeys(each for node in nodes for each in self.other.reads[node])
        plain = {each: self.trace[each] for each in inner}
        shaken = [
            each
            for each, data in plain.items()
            if (each in self.grids or _is_narrow(data)) and self.meanings.get(each) != name
            if each not in self.meanings or self.meanings[each] not in known
        ]
        if not shaken:
            return 0.0
        real, precision = self._read(form, name)
        squares = np.zeros(real.shape)
        for _ in range(_SHAKES):
            data = plain | {each: _moved(plain[each], random) for each in shaken}
            for node in nodes:
                results = self._run(node, {each: data[each] for each in self.other.reads[node]})
                data |= {each: _moved(y, random) if each in shaken else y for each, y in results.items()}
            moved = self.grids[form].read(data[form], self.trace)[0] if form in self.grids else data[form]
            squares = squares + np.square(magnitude(errors(moved, real)), dtype=np.float64)
        bound: Bound = _MARGIN * np.sqrt(squares / _SHAKES) + 2 * precision.rounding
        return bound

    def release(self, name: str) -> None:
        for form in self.forms[name]:
            self.trace.settle([form])
            self.trace.release(form)

    def output(self, name: str) -> Data:
        self._compute([self.outputs[name]])
        return self.trace[self.outputs[name]]

    def nodes_for(self, name: str, known: Container[str]) -> list[Node]:
        """Those that compute its forms of our tensor from its forms of the `known` ones, in order."""
        found, pending = set(), list(self.forms[name])
        for each in pending:
            meaning, node = self.meanings.get(each), self.trace.producers.get(each)
            if node and node not in found and (meaning is None or meaning == name or meaning not in known):
                found.add(node)
                pending += self.other.reads[node]
        return self.trace.in_order(found)

    def _meanings(self) -> dict[str, str]:
        ours, theirs = self.model.graph, self.other.graph
        names = [*self.trace.given, *self.other.weights[theirs], *self.trace.producers]
        meanings = {name: name for name in names if name in ours}
        for name in self.grids:
            if name not in ours and (plain := name.removesuffix(SUFFIX)) in ours:
                meanings[name] = plain
        for pairs in (paired(ours.required_inputs, theirs.required_inputs, "inputs"), self.outputs):
            meanings |= {match: name for name, match in pairs.items()}
        converters = [self.other.protos[node] for node in theirs.nodes if is_converter(node)]
        links = [(proto.input[0], proto.output[0]) for proto in converters]
        for source, result in [*links, *(link[::-1] for link in reversed(links))]:
            if source in meanings and result not in meanings:
                meanings[result] = meanings[source]
        return meanings

    def _converts(self, node: Node) -> bool:
        """Whether it only turns one form of a tensor of ours into another."""
        proto = self.other.protos[node]
        return is_converter(node) and self.meanings.get(proto.input[0], 0) == self.meanings.get(proto.output[0])

    def _read(self, form: str, name: str) -> tuple[Data, Precision]:
        data, own = self.trace[form], self.model.graph.value(name).dtype
        if not isinstance(data, np.ndarray) or (own is not None and own not in FLOATS):
            return data, Precision()
        precision = Precision()
        if form in self.grids and (own is not None or form != name):
            data, precision = self.grids[form].read(data, self.trace)
        elif is_float(data) and data.itemsize < (own.itemsize if own is not None else 4):
            info = ml_dtypes.finfo(data.dtype)  # converters move the smallest weights to 1e-7, lest they become 0
            precision = Precision(
                data.dtype.name, float(info.eps) * magnitude(data) + 2 * float(info.smallest_subnormal)
            )
        if (node := self.trace.producers.get(form)) and self._converts(node):
            precision = self._read(self.other.protos[node].input[0], name)[1].then(precision)
        return data, precision

    def _leads_to(self, form: str) -> frozenset[str]:
        reached, pending = set(), [node for node in self.readers[form] if not self._converts(node)]
        for node in pending:
            for value in node.results:
                if value.name in self.meanings:
                    reached.add(self.meanings[value.name])
                else:
                    pending += [reader for reader in self.readers[value.name] if reader not in pending]
        return frozenset(reached)

    def _compute(self, names: Iterable[str]) -> None:
        for node in self.trace.cone(names) if self.grids else ():
            if node not in self._computed:
                self._computed.add(node)
                for name, data in (run_unsaturated(self.other, node, self.trace.inputs(node)) or {}).items():
                    self.trace[name] = data

    def _run(self, node: Node, inputs: Mapping[str, Data]) -> dict[str, Data]:
        return run_unsaturated(self.other, node, inputs) or self.other.run(node, inputs)


def is_converter(node: Node) -> bool:
    """Whether its result is its input in another precision."""
    if isinstance(node.op, ops.Cast):
        return all(value and value.dtype in FLOATS for value in (node.inputs[0], node.results[0]))
    return isinstance(node.op, _CONVERTERS)


def coarseness(graph: Graph) -> tuple[bool, bool, bool]:
    """For telling which of two files is the copy: whether it is quantized, and has most or any floats narrow."""
    dtypes = [value.dtype for node in graph.nodes if not is_converter(node) for value in node.results]
    narrow = [dtype.itemsize < 4 for dtype in dtypes if dtype is not None and dtype in FLOATS]
    quantized = any(isinstance(node.op, _CONVERTERS) for node in graph.nodes)
    return quantized, 2 * sum(narrow) > len(narrow), any(narrow)


def paired(ours: Sequence[Value], theirs: Sequence[Value], role: str) -> dict[str, str]:
    """By name, and what is left by position."""
    our_names, their_names = ([value.name for value in side] for side in (ours, theirs))
    only_ours, only_theirs = (
        [n for n in our_names if n not in their_names],
        [n for n in their_names if n not in our_names],
    )
    lacking = only_theirs if role == "inputs" else only_ours
    if lacking and len(only_ours) != len(only_theirs):
        raise InputError(f"The {role} of the two files do not match: {lacking[0]!r} has no counterpart.")
    return {name: name for name in our_names if name in their_names} | dict(zip(only_ours, only_theirs, strict=False))


def feeds_for(other: Graph, model: Graph, feeds: Mapping[str, Data]) -> dict[str, Data]:
    pairs = paired(model.required_inputs, other.required_inputs, "inputs")
    inputs = {value.name: value for value in other.inputs}
    given = {pairs.get(name, name): data for name, data in feeds.items() if pairs.get(name, name) in inputs}
    with np.errstate(over="ignore"):
        return {
            name: data.astype(dtype, copy=False) if (dtype := inputs[name].dtype) is not None else data
            for name, data in given.items()
        }


def _is_narrow(data: Data) -> bool:
    return is_float(data) and data.itemsize < 4


def _moved(x: Array, random: np.random.Generator) -> Array:
    """By a step up or down."""
    signs = 2 * random.integers(0, 2, x.shape, np.int8) - 1
    if is_float(x):
        info = ml_dtypes.finfo(x.dtype)
        return np.asarray(np.clip(numeric(x) * (1 + float(info.eps) * signs), info.min, info.max)).astype(x.dtype)
    limits = ml_dtypes.iinfo(x.dtype)
    return np.asarray(np.clip(x.astype(np.int64) + signs, limits.min, limits.max)).astype(x.dtype)
