"""Attention as exporters write it, with open sizes."""

import random

import numpy as np

import aidge_onnx as ax
from aidge_onnx import ops
from tests.support.models import parse

HEADS, GROUPS, FEATURES = 4, 2, 8
_INPUTS = {
    "q": f"float[b,n,{HEADS},{FEATURES}]",
    "k": f"float[b,t,{HEADS},{FEATURES}]",
    "v": f"float[b,t,{HEADS},{FEATURES}]",
    "few_k": f"float[b,{GROUPS},t,{FEATURES}]",
    "few_v": f"float[b,{GROUPS},t,{FEATURES}]",
    "padding": "float[b,1,1,t]",
    "seen": "bool[b,1,n,t]",
    "lengths": "int64[b]",
}
_WEIGHTS = {
    "root": np.float32(FEATURES**0.5),
    "share": np.float32(FEATURES**-0.25),
    "zero": np.float32(0),
    "never": np.float32(-np.inf),
    "start": np.int64(0),
    "step": np.int64(1),
    "one": [1],
    "two": [2],
    "spread": [1, 1, HEADS // GROUPS, 1, 1],
    "all_heads": [0, HEADS, -1, FEATURES],
    "flat": [0, 0, -1],
    "any": [-1],
    "heads": [HEADS],
}
_Q = "a = Transpose<perm=[0,2,1,3]>(q) "
_QKV = _Q + "c = Transpose<perm=[0,2,3,1]>(k) d = Transpose<perm=[0,2,1,3]>(v) "
_BY_HEAD = _Q + "c = Transpose<perm=[0,2,1,3]>(k) d = Transpose<perm=[0,2,1,3]>(v) "
_REPEATED = _Q + "".join(
    f"{x}5 = Unsqueeze(few_{x}, two) {x}6 = Expand({x}5, spread) all_{x} = Reshape({x}6, all_heads) " for x in "kv"
)
_FLAT = "a = Reshape(q, flat) c = Reshape(k, flat) d = Reshape(v, flat) "
_MERGED = "".join(
    f"{x}1 = Shape<start=2>({x}) {x}2 = Concat<axis=0>(any, {x}1) {x}3 = Reshape({x}, {x}2) " for x in "acd"
)
_MASK = "".join(
    f"{x}7 = Shape<start=1, end=2>({x}) {x}8 = Squeeze({x}7) {x}9 = Range(start, {x}8, step) " for x in "qk"
)
_MASK += "rows = Unsqueeze(q9, one) earlier = Less(k9, rows) kept = Equal(padding, zero) both = And(earlier, kept) "
_MASK += "m = Where(both, zero, never) "
_SQUARE = "n1 = Shape<start=1, end=2>(q) t1 = Shape<start=1, end=2>(k) square = Concat<axis=0>(n1, t1) "
_MASKED = "r = MatMul(a, c) s = Add(r, m) p = Softmax(s) y = MatMul(p, d)"
SPELLINGS = {
    "plain": _QKV + "s = MatMul(a, c) p = Softmax(s) y = MatMul(p, d)",
    "bert": _QKV + "[first] r = MatMul(a, c) [scale] u = Div(r, root) [mask] s = Add(u, padding)"
    " [softmax] p = Softmax(s) [second] y = MatMul(p, d)",
    "sdpa": _QKV + "e = Mul(a, share) f = Mul(c, share) r = MatMul(e, f) m = Where(seen, zero, never) s = Add(r, m)"
    " p = Softmax(s) nan = IsNaN(p) w = Where(nan, zero, p) y = MatMul(w, d)",
    "where": _QKV + "r = MatMul(a, c) s = Where(seen, r, never) p = Softmax(s) y = MatMul(p, d)",
    "heads in the batch": _QKV
    + _MERGED
    + "r = MatMul(a3, c3) r1 = Shape<start=1>(r) r2 = Concat<axis=0>(any, heads, r1)"
    " u = Reshape(r, r2) w = Add(u, padding) r3 = Shape(r) s = Reshape(w, r3) p = Softmax(s) y = MatMul(p, d3)",
    "mask of positions": _QKV + _MASK + _MASKED,
    "triangle": _QKV + _SQUARE + "ones = Expand(root, square) low = Trilu<upper=0>(ones) later = Equal(low, zero)"
    " m = Where(later, never, zero) " + _MASKED,
    "triangle, twice": _QKV + _SQUARE + "full = ConstantOfShape<value=float[1]{-1e30}>(square)"
    " high = Trilu(full, step) m = Add(high, padding) e = MatMul(a, c) f = Add(e, m) g = Softmax(f) h = MatMul(g, d) "
    + _MASKED.replace("(a,", "(h,"),
    "expanded padding": _QKV + _SQUARE + "wide = Expand(padding, square) m = Mul(wide, share) " + _MASKED,
    "mask of positions for the operator": _BY_HEAD + _MASK + "y = Attention(a, c, d, both)",
    "unidirectional": _FLAT + f"y = com.microsoft.MultiHeadAttention<num_heads={HEADS}, unidirectional=1>(a, c, d)",
    "repeated": _REPEATED + "c = Transpose<perm=[0,1,3,2]>(all_k) f = Mul(c, share) r = MatMul(a, f)"
    " s = Add(r, padding) p = Softmax(s) y = MatMul(p, all_v)",
    "repeated for the operator": _REPEATED + "y = Attention(a, all_k, all_v, seen)",
    "causal": _Q + "y = Attention<is_causal=1>(a, few_k, few_v)",
    "lengths": _BY_HEAD + 'y = Attention<is_causal=1, softcap=2.0>(a, c, d, "", "", "", lengths)',
    "microsoft": _FLAT + f"y = com.microsoft.MultiHeadAttention<num_heads={HEADS}>(a, c, d)",
}


def spelled(body, outputs=("y",)):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    inputs = ", ".join(f"{type} {name}" for name, type in _INPUTS.items() if name in words)
    weights = {name: x for name, x in _WEIGHTS.items() if name in words}
    return parse(f"g ({inputs}) => ({', '.join(outputs)}) {{ {body} }}", 24, domains={"com.microsoft": 1}, **weights)


def shapes(model, batch, queries, keys):
    sizes = {"b": batch, "n": queries, "t": keys}
    dims = {x.name: x.type.tensor_type.shape.dim for x in model.graph.input}
    return {name: [sizes.get(dim.dim_param, dim.dim_value) for dim in own] for name, own in dims.items()}


def feeds_for(model, batch, queries, keys):
    """Some keys are masked, and the first query sees none."""
    numbers = np.random.default_rng(keys)
    feeds = {name: numbers.standard_normal(x, np.float32) for name, x in shapes(model, batch, queries, keys).items()}
    if "seen" in feeds:
        feeds["seen"] = (feeds["seen"] > -1) & (np.arange(queries)[:, None] > 0)
    if "padding" in feeds:
        feeds["padding"] = np.where(feeds["padding"] > -1, 0, np.finfo(np.float32).min).astype(np.float32)
    if "lengths" in feeds:
        feeds["lengths"] = numbers.integers(0, keys + 1, batch)
    return feeds


class RowGraph:
    """Reductions along rows amid products, views and arithmetic, so that some may run by bands and others may not."""

    def __init__(self, seed):
        self.random, self.graph = random.Random(seed), ax.Graph()
        self.values = [self.graph.add_input(name, "float32", ["b", 2, "n", "n"]) for name in "xw"]
        for _ in range(self.random.randint(4, 9)):
            self.values.append(self.random.choice(self._moves())())
        shown = self.random.sample(self.values[2:-1], self.random.choice([0, 0, 1]))
        for value in [self.values[-1], *shown]:
            self.graph.add_output(value)

    def _moves(self):
        """Each keeps the shape, and starts from the latest value."""
        add, pick, x = self.graph.add, self.random.choice, self.values[-1]
        other, axis = pick(self.values), pick([-1, -1, -1, 2, 1])

        def part(start, end, axis, step=1):
            return add(ops.Slice(), x, [start], [end], [axis], [step])

        def as_matrices(op):
            shape = add(ops.Concat(axis=0), [-1], add(ops.Shape(start=pick([2, 3])), x))
            return add(ops.Reshape(), add(op, add(ops.Reshape(), x, shape)), add(ops.Shape(), x))

        return [
            lambda: add(ops.Softmax(axis=axis), x),
            lambda: add(ops.Softmax(), add(ops.MatMul(), x, other)),
            lambda: add(ops.MatMul(), add(ops.Softmax(), x), other),
            lambda: add(ops.LogSoftmax(axis=axis), x),
            lambda: as_matrices(ops.Softmax()),
            lambda: add(ops.Sub(), pick([x, other]), add(ops.ReduceMean(), x, [axis])),
            lambda: add(ops.RMSNormalization(axis=axis, epsilon=0.5), x, np.float32([2])),
            lambda: add(ops.LayerNormalization(axis=axis, epsilon=0.5), x, np.float32([2])),
            lambda: add(ops.Tanh(), add(ops.MatMul(), *pick([(x, other), (other, x)]))),
            lambda: add(ops.Add(), x, other),
            lambda: add(ops.Add(), other, part(0, 1, pick([1, 2, 3]))),
            lambda: add(ops.Transpose(perm=(0, 1, 3, 2)), x),
            lambda: part(-1, -(2**40), axis, -1),
            lambda: add(ops.Concat(axis=1), add(ops.Softmax(), part(1, 2, 1)), part(0, 1, 1)),
        ]

    def stream(self):
        numbers = np.random.default_rng(0)
        sizes = (self.random.choice([1, 2]), self.random.choice([7, 50, 70])), (3, 9), (2, 67), (2, 2)
        return [{name: numbers.standard_normal((b, 2, n, n), np.float32) / 2 for name in "xw"} for b, n in sizes]
