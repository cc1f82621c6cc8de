"""Second opinions, for where onnxruntime may be the side that is off, for a reason that is not listed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from onnx import NodeProto, TensorProto

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements, only
from aidge_onnx.check.verdict.appeal.witnesses import on_built_in_kernels, with_attributes
from aidge_onnx.check.verdict.difference import errors, is_float, magnitude
from aidge_onnx.check.verdict.finding import Float64
from aidge_onnx.check.verdict.tolerance.terms import epsilon
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, FLOATS, STRING, DType
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import AidgeError, UnsupportedError
from aidge_onnx.protos.parts import part_of
from aidge_onnx.protos.schemas import newest_schema

_Evaluator: TypeAlias = Callable[[Evaluation, Mapping[str, Data]], dict[str, Data]]
_BY_ITSELF = "it is onnxruntime that is off, by its own kernel in {}"
_BY_BOTH = "it is onnxruntime that is off, by our reference in float64 and by onnx.reference"


class Referee:
    """Each opinion is the result in a wider type, or None if it cannot be had."""

    def __init__(self, dispute: Dispute) -> None:
        self.dispute = dispute

    @cached_property
    def _onnxruntime(self) -> Data:
        return self._widely(_on_onnxruntime, FLOAT64) if self._widens(FLOAT64) else None

    @cached_property
    def _reference(self) -> Data:
        return self._widely(on_built_in_kernels, FLOAT64)

    def distances(self) -> Float64 | None:
        """For a tensor of floats."""
        ours, theirs, independent = self.dispute.ours, self.dispute.theirs, self._onnxruntime is not None
        exact = self._onnxruntime if independent else self._reference
        if not is_float(exact) or exact.dtype != FLOAT64 or exact.shape != theirs.shape:
            return None
        ours_off, theirs_off = (float(errors(x.astype(FLOAT64), exact).max()) for x in (ours, theirs))
        return Float64(ours_off, theirs_off, independent)

    def rulings(self) -> Iterator[tuple[str, Elements]]:
        """The elements that each ruling clears. The dearest comes last."""
        yield _BY_ITSELF.format("float64"), self._sides_with(self._onnxruntime)
        if self._onnxruntime is None and self._widens(FLOAT32):
            yield _BY_ITSELF.format("float32"), self._sides_with(self._widely(_on_onnxruntime, FLOAT32))
        reference, undisputed = self._sides_with(self._reference), self.dispute.undisputed
        if reference is not None and (undisputed is None or (reference & ~undisputed).any()):
            second = self._widely(_on_onnx_reference, FLOAT64)
            second = self._widely(_on_onnx_reference, None) if second is None else second
            yield _BY_BOTH, only(self._sides_with(second), reference)

    def _sides_with(self, opinion: Data) -> Elements:
        dispute = self.dispute
        if opinion is None:
            return None
        value = _rounded(opinion, dispute.theirs)
        near = dispute.near(value)
        if (
            near is not None
            and dispute.undisputed is not None
            and _is_plain_float(value)
            and len(dispute.evaluations) > 1
        ):
            # Nothing is allowed next to a result that is not finite, but each node rounds.
            rounding = 4 * len(dispute.evaluations) * epsilon(value) * magnitude(value)
            near = dispute.near(value, rounding * ~np.isfinite(dispute.theirs))
        if near is not None and not near.all() and len(dispute.evaluations) == 1 and is_float(value):
            with suppress(AidgeError):
                near = dispute.near(value, dispute.tolerance_of(dispute.built_in))
        return dispute.whole_rows(near)

    def _widens(self, dtype: DType) -> bool:
        return any(
            _is_plain_float(x) and x.itemsize > evaluation.inputs[name].itemsize
            for evaluation in self.dispute.evaluations
            for name, x in _widened(evaluation, evaluation.inputs, dtype).items()
        )

    def _widely(self, run: _Evaluator, dtype: DType | None) -> Data:
        """With the inputs as they are, if `dtype` is None."""
        values: dict[str, Data] = {}
        try:
            for evaluation in self.dispute.evaluations:
                # An attribute of an older opset may be an input of our node, and must widen with the others.
                inputs = {value.name: value.constant for value in evaluation.node.reads() if value.implicit}
                inputs |= {name: values.get(name, x) for name, x in evaluation.inputs.items()}
                values |= run(evaluation, inputs if dtype is None else _widened(evaluation, inputs, dtype))
        except AidgeError:
            return None
        return values[self.dispute.name]


def _on_onnxruntime(evaluation: Evaluation, inputs: Mapping[str, Data]) -> dict[str, Data]:
    changed = {name: inputs[name] for name, x in evaluation.inputs.items() if inputs[name] is not x}
    return evaluation.rerun(changed, _without_narrowing(evaluation, inputs))


def _without_narrowing(evaluation: Evaluation, inputs: Mapping[str, Data]) -> NodeProto | None:
    """From opset 21 on, GroupNormalization casts even float64 to its `stash_type`."""
    stashes = isinstance(evaluation.op, ops.GroupNormalization) and evaluation.original.graph.model.opsets[""] >= 21
    if not stashes or inputs[evaluation.proto.input[0]].dtype != FLOAT64:
        return None
    return with_attributes(evaluation.proto, stash_type=TensorProto.DOUBLE)


def _on_onnx_reference(evaluation: Evaluation, inputs: Mapping[str, Data]) -> dict[str, Data]:
    """It has faults of its own, and loops in Python for some operators, so it is only ever asked to confirm."""
    from onnx.reference import ReferenceEvaluator

    feeds = {name: inputs[name] for name in evaluation.inputs}
    types, names = {name: type_of(x) for name, x in feeds.items()}, list(evaluation.outputs)
    model = part_of(evaluation.original.model, [evaluation.proto], types, dict.fromkeys(names))
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return dict(zip(names, map(_as_data, ReferenceEvaluator(model).run(None, feeds)), strict=True))
    except Exception as error:
        raise UnsupportedError(f"onnx.reference cannot run {evaluation.node.describe()}.") from error


def _as_data(result: Any) -> Data:
    if isinstance(result, list):
        return list(map(_as_data, result))
    if result is None or isinstance(result, dict):
        return result
    array = np.asarray(result)
    return array.astype(STRING) if array.dtype.kind == "U" else array


@np.errstate(over="ignore")
def _widened(evaluation: Evaluation, inputs: Mapping[str, Data], dtype: DType) -> dict[str, Data]:
    node = evaluation.node
    schema = newest_schema(node.op.domain, node.op_type)
    narrow = {v.name for i, v in enumerate(node.inputs) if v and schema and not schema.takes(dtype, i)}
    return {
        name: x.astype(evaluation.inputs.get(name, x).dtype if name in narrow else dtype, copy=False)
        if _is_plain_float(x)
        else x
        for name, x in inputs.items()
    }


def _rounded(opinion: Data, like: Data) -> Data:
    if isinstance(opinion, list) and isinstance(like, list) and like:
        return [_rounded(item, like[0]) for item in opinion]
    with np.errstate(over="ignore"):
        return opinion.astype(like.dtype) if _is_plain_float(opinion) and _is_plain_float(like) else opinion


def _is_plain_float(data: Data) -> bool:
    return isinstance(data, np.ndarray) and data.dtype in FLOATS
