"""The same nodes in float64, to tell which side is nearer the truth."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.registry import REFERENCE
from aidge_onnx.check.oracle.original import Evaluation
from aidge_onnx.check.verdict.difference import is_float
from aidge_onnx.core.dtypes import FLOAT64, FLOATS
from aidge_onnx.core.types import Data
from aidge_onnx.errors import AidgeError
from aidge_onnx.ops.normalization import InstanceNormalization
from aidge_onnx.protos.schemas import newest_schema
from aidge_onnx.runtime.single_node import run_node


@dataclass(frozen=True)
class Widened:
    values: Mapping[str, Data]
    independent: bool
    """None of our kernels took part. Otherwise it may share a fault with what it judges."""


def in_float64(evaluations: Sequence[Evaluation]) -> Widened | None:
    """None if neither side can run one of the nodes in float64."""
    values: dict[str, Data] = {}
    independent = True
    for evaluation in evaluations:
        inputs = _widened(evaluation, {name: values.get(name, x) for name, x in evaluation.inputs.items()})
        try:
            values |= _FORMULAS.get(type(evaluation.op), Evaluation.rerun)(evaluation, inputs)
        except AidgeError:
            independent = False
            try:
                values |= run_node(evaluation.node, inputs, Options(REFERENCE))
            except AidgeError:
                return None
    return Widened(values, independent)


def _instance_normalization(evaluation: Evaluation, inputs: Mapping[str, Data]) -> dict[str, Data]:
    x, scale, bias = (inputs[name] for name in evaluation.proto.input)
    rows = x.reshape(*x.shape[:2], -1)
    with np.errstate(all="ignore"):
        spread = np.sqrt(rows.var(-1, keepdims=True) + evaluation.attribute("epsilon", 1e-5))
        y = (rows - rows.mean(-1, keepdims=True)) / spread * scale.reshape(-1, 1) + bias.reshape(-1, 1)
    return {evaluation.proto.output[0]: y.reshape(x.shape)}


_FORMULAS: dict[type, Callable[[Evaluation, Mapping[str, Data]], dict[str, Data]]] = {
    InstanceNormalization: _instance_normalization
}
"""For where onnxruntime loses digits in long sums, and has no float64 kernel to show that it does."""


def _widened(evaluation: Evaluation, inputs: Mapping[str, Data]) -> dict[str, Data]:
    node = evaluation.node
    schema = newest_schema(node.op.domain, node.op_type)
    narrow = {v.name for i, v in enumerate(node.inputs) if v and schema and not schema.takes(FLOAT64, i)}
    return {
        name: x.astype(evaluation.inputs[name].dtype if name in narrow else FLOAT64)
        if is_float(x) and x.dtype in FLOATS
        else x
        for name, x in inputs.items()
    }
