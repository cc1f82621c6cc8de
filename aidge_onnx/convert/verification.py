"""Whether two models give the same outputs in onnxruntime."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from aidge_onnx import ops
from aidge_onnx.check.verdict.difference import dense, is_float, measure, peak
from aidge_onnx.core.dtypes import BFLOAT16, FLOAT16, INT8, STRING, UINT8
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import Data

_QUANTIZING = ops.QuantizeLinear, ops.MicrosoftQuantizeLinear, ops.DynamicQuantizeMatMul, ops.DynamicQuantizeLSTM
"""These round to codes too, though their `accuracy` is of another kind."""


@dataclass
class Verification:
    """What running the source and the result showed."""

    tolerance: float = 0.0
    """The largest difference allowed, as a share of an output's largest magnitude. Integers must be equal."""
    is_quantized: bool = False
    """Integer outputs may be rounded numbers, so the tolerance applies to those of 8 bits too."""
    compared: int = 0
    """How many tensors were compared."""
    difference: float = 0.0
    """The largest absolute one."""
    output: str | None = None
    """Where that is."""
    faults: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What could not be verified, and why."""
    in_float32: dict[str, str] = field(default_factory=dict)
    """The nodes that a conversion to float16 has left out, and why."""

    @classmethod
    def for_graph(cls, graph: Graph, *, standard: bool = False) -> Verification:
        """With the tolerance of the graph's coarsest arithmetic, where one rounding the other way is a whole step."""
        dtypes = {value.dtype for part in graph.graphs() for value in part.values}
        if any(_rounds_to_codes(node.op, standard) for node in graph.all_nodes()):
            return cls(2.5e-2, is_quantized=True)
        return cls(2.5e-2 if BFLOAT16 in dtypes else 1e-2 if FLOAT16 in dtypes else 1e-4)

    @property
    def ok(self) -> bool:
        """No output disagrees. That is so too where none could be compared."""
        return not self.faults

    def compare(self, expected: Mapping[str, Data], actual: Mapping[str, Data], context: str = "") -> None:
        for name, data in expected.items():
            for difference, fault in self._differences(data, actual[name]):
                if not fault and _is_all_nan(data):
                    gap = f"the output {name!r}: it is NaN throughout. Give other --inputs, or another --range."
                    if gap not in self.gaps:
                        self.gaps.append(gap)
                    continue
                self.compared += 1
                if difference > self.difference:
                    self.difference, self.output = difference, name
                if fault:
                    self.faults.append(f"{context}the output {name!r} {fault}")

    def _differences(self, expected: Data, actual: Data) -> Iterator[tuple[float, str | None]]:
        """Each tensor of a sequence has its own scale."""
        if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
            for pair in zip(expected, actual, strict=True):
                yield from self._differences(*pair)
            return
        difference, y = measure("", actual, expected), dense(expected)
        is_rounded = is_float(y) or (self.is_quantized and y.dtype in (INT8, UINT8))
        if difference.mismatch:
            yield math.inf, f"is {difference.mismatch}"
        elif not difference.differing or (is_rounded and difference.absolute <= self.tolerance * peak(y)):
            yield difference.absolute, None
        elif y.dtype == STRING:
            yield math.inf, "has other text"
        else:
            yield difference.absolute, f"differs by {difference.absolute:.3g}, where it reaches {peak(y):.3g}"

    def __str__(self) -> str:
        where = " (the outputs are identical)" if self.output is None else f", in {self.output!r}"
        largest = f": the largest difference is {self.difference:.3g}{where}"
        lines = [f"Verified in onnxruntime{largest}."] if self.compared else []
        if self.faults:
            lines = [f"The source and the result disagree in onnxruntime{largest if self.difference else ''}."]
            lines += [f"  {fault[0].upper()}{fault[1:]}." for fault in self.faults]
        if self.in_float32:
            lines += ["Left in float32:", *(f"  {label}: {reason}" for label, reason in self.in_float32.items())]
        return "\n".join(lines + [f"Could not verify {gap}" for gap in self.gaps])


def _rounds_to_codes(op: Operator, standard: bool) -> bool:
    """Beside a result in `standard` operators, the source is run without its accuracy_level."""
    if isinstance(op, ops.QMoE):
        return (op.replace(accuracy_level=0) if standard else op).may_round
    if isinstance(op, ops.MatMulNBits):
        return op.accuracy_level == 4 and not standard
    return op.accuracy.kind == "quantized" or isinstance(op, _QUANTIZING)


def _is_all_nan(data: Data) -> bool:
    return isinstance(data, np.ndarray) and data.size > 0 and bool((data != data).all())
