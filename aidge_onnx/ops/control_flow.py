"""Operators that run subgraphs."""

from aidge_onnx.core.graph import Graph
from aidge_onnx.core.operator import Operator, operator


@operator()
class If(Operator):
    """The outputs of one branch or the other."""

    exact = True
    then_branch: Graph
    else_branch: Graph
