"""Matrix products and determinants."""

import re
from collections import Counter
from collections.abc import Sequence

from aidge_onnx.core.accuracy import PRODUCT, SUM
from aidge_onnx.core.node import Value
from aidge_onnx.core.operator import Operator, operator
from aidge_onnx.core.types import Dim, TensorType, Type

_TERM = r"[A-Za-z]*(\.\.\.[A-Za-z]*)?"


@operator()
class MatMul(Operator):
    """The matrix product, as `numpy.matmul` has it."""

    accuracy = PRODUCT


@operator()
class Gemm(Operator):
    """alpha * A B + beta * C, where A and B may be transposed first. C is not read if beta is 0."""

    accuracy = PRODUCT
    alpha: float = 1.0
    beta: float = 1.0
    transA: bool = False
    transB: bool = False


@operator()
class GroupedMatMul(Operator):
    """Each row times the weight matrices of the groups that are chosen for it, plus their biases."""

    transB: bool = False


@operator()
class Einsum(Operator):
    """Sums of products in Einstein's notation."""

    accuracy = SUM
    equation: str

    def validate(self) -> None:
        if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", self.equation.replace(" ", "")):
            raise ValueError(f"{self.equation!r:.80} is not an equation")

    def labels(self, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
        """The label of each axis of each operand, and of the result. Those of an ellipsis count from its end."""
        left, arrow, right = self.equation.replace(" ", "").partition("->")
        terms = left.split(",")
        widths = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=False)]
        if len(terms) != len(ranks) or any(n < 0 or (n and "." not in t) for t, n in zip(terms, widths, strict=True)):
            raise ValueError(f"{self.equation!r} does not fit operands of the ranks {list(ranks)}")
        if not arrow:
            right = "..." + "".join(sorted(c for c, count in Counter(left).items() if c.isalpha() and count == 1))
        operands, result = list(map(_labels, terms, widths)), _labels(right, max(widths))
        if len(set(result).intersection(label for term in operands for label in term)) < len(result):
            raise ValueError(f"the result of {self.equation!r} repeats a label or has a new one")
        return operands, result

    def infer(self, inputs: Sequence[Value | None], outputs: int) -> Sequence[Type] | None:
        shapes = [value.shape for value in inputs if value and value.shape is not None]
        if not inputs or not inputs[0] or len(shapes) < len(inputs) or len({v.dtype for v in inputs if v}) > 1:
            return None
        operands, result = self.labels([len(shape) for shape in shapes])
        seen: dict[str, set[Dim]] = {}
        for term, shape in zip(operands, shapes, strict=True):
            for label, dim in zip(term, shape, strict=True):
                seen.setdefault(label, set()).add(dim)
        sizes = {label: _broadcast(dims) for label, dims in seen.items()}
        return [TensorType(inputs[0].tensor.dtype, tuple(sizes[label] for label in result))]


def _labels(term: str, width: int) -> list[str]:
    head, ellipsis, tail = term.partition("...")
    return [*head, *map(str, range(-width if ellipsis else 0, 0)), *tail]


def _broadcast(dims: set[Dim]) -> Dim:
    dims = dims - {1} or {1}
    if len(known := {dim for dim in dims if isinstance(dim, int)}) > 1:
        raise ValueError(f"one label stands for the sizes {sorted(known)}")
    return known.pop() if known else dims.pop() if len(dims) == 1 else None


@operator()
class Det(Operator):
    """The determinant of each matrix in the last two axes."""
