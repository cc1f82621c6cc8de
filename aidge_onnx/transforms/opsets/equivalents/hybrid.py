"""LinearAttention. ONNX's own body has subgraphs whose operators older opsets lack."""

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.node import Node, Value
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite


@rewrite(ops.LinearAttention)
def scanned(op: ops.LinearAttention, node: Node, b: Draft) -> Results:
    q, k, v, past, decay, beta = (*node.inputs, None, None, None)[:6]
    heads, states = op.kv_num_heads, op.v_num_heads or op.kv_num_heads
    sharing, readers = states // heads, op.q_num_heads // heads

    def by_step(x: Value | None, *shape: int) -> Value:
        """As [step, batch, key head, state of that head, row, column]."""
        return b(ops.Transpose(perm=(1, 0, 2, 3, 4, 5)), b(ops.Reshape(), b.cast(x, FLOAT32), [0, 0, *shape]))

    tokens = {
        "q": by_step(q, heads, 1, readers, -1),
        "row": by_step(k, heads, 1, 1, -1),
        "column": by_step(k, heads, 1, -1, 1),
        "v": by_step(v, heads, sharing, 1, -1),
    }
    if "gated" in op.update_rule:
        tokens["decay"] = b(ops.Exp(), by_step(decay, heads, sharing, -1, 1))
    if "delta" in op.update_rule:
        each = b(ops.Mul(), b.cast(beta, FLOAT32), np.ones(states, FLOAT32))
        tokens["beta"] = by_step(each, heads, sharing, 1, 1)
    batch, keyed, valued = b.dim(q, 0), b.dim(tokens["q"], 5), b.dim(tokens["v"], 5)
    shape = b(ops.Concat(axis=0), batch, [heads, sharing], keyed, valued)
    first = b(ops.Reshape(), b.cast(past, FLOAT32), shape) if past else b(ops.Expand(), np.zeros((), FLOAT32), shape)
    scan = ops.Scan(_turn(b.graph, list(tokens)), len(tokens))
    b.inference.graph(scan.body)
    last, y = b.several(scan, [first, *tokens.values()], [True, True])
    y = b(ops.Reshape(), b(ops.Transpose(perm=(1, 0, 2, 3, 4, 5)), y), [0, 0, -1])
    y = b(ops.Mul(), y, op.scale) if op.scale else b(ops.Div(), y, b(ops.Sqrt(), b.cast(keyed, FLOAT32)))
    present = b(ops.Reshape(), last, b(ops.Concat(axis=0), batch, [states], keyed, valued))
    return [b.cast(y, dtype_of(q)), b.cast(present, dtype_of(past or q))]


def _turn(outer: Graph, names: list[str]) -> Graph:
    """Of operators that are alike in every opset that has Scan."""
    g = Graph("turn", model=outer.model)
    token = {name: g.add_input(g.fresh_name(name), FLOAT32, [None] * 5) for name in ("state", *names)}
    state, written = token["state"], token["v"]
    if "decay" in token:
        state = g.add(ops.Mul(), state, token["decay"])
    if "beta" in token:
        written = g.add(ops.Mul(), g.add(ops.Sub(), written, g.add(ops.MatMul(), token["row"], state)), token["beta"])
    state = g.add(ops.Add(), state, g.add(ops.Mul(), token["column"], written))
    g.outputs = [state, g.add(ops.MatMul(), token["q"], state)]
    return g
