"""Matrix products and determinants."""

from aidge_onnx.core.operator import Operator, operator


@operator()
class MatMul(Operator):
    """The matrix product, as `numpy.matmul` has it."""


@operator()
class Gemm(Operator):
    """alpha * A B + beta * C, where A and B may be transposed first. C is not read if beta is 0."""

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

    equation: str


@operator()
class Det(Operator):
    """The determinant of each matrix in the last two axes."""
