"""The models that are mutated. An input's data is its default in the file, so that it is mutated with the rest."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import aidge_onnx as ax
from tests.support.drawn import tensor
from tests.support.models import one_node, parse
from tests.support.node_cases import node_cases
from tests.support.random_graphs import RandomGraph

_MOST_BYTES, _MOST_NODES = 4000, 8
_X = tensor((2, 3))
_TEXTS = [
    """g (float[2,3] x) => (float[2,3] y) { t = my.Twice<slope = 0.2>(x)  y = my.Choose(t, x) }
    <domain: "my", opset_import: ["": 21]> Leak<slope: float = 0.5>(a) => (b) {
        b = LeakyRelu<alpha: float = @slope>(a) }
    <domain: "my", opset_import: ["": 21, "my": 1]> Twice<slope>(a) => (b) {
        t = my.Leak<slope: float = @slope>(a)  b = my.Leak(t) }
    <domain: "my", opset_import: ["": 21, "my": 1]> Choose(a, b) => (c) {
        s = ReduceSum<keepdims = 0>(a)  p = Cast<to = 9>(s)
        c = If(p) <then_branch = t () => (float[2,3] u) { u = my.Leak(b) },
                   else_branch = e () => (float[2,3] v) { v = Neg(a) }> }""",
    """g (float[2,3] x) => (float[2,3] y, float[n,2,3] all) <int64 n = {3}, bool go = {1}, int64 last = {1}> {
        y, all = Loop(n, go, x) <body = b (int64 i, bool c, float[2,3] a) => (bool d, float[2,3] s, float[2,3] o) {
            d = Less(i, last)
            s = If(d) <then_branch = t () => (float[2,3] u) { u = Add(a, x) },
                       else_branch = e () => (float[2,3] v) { v = Identity(x) }>
            o = Relu(s) }> }""",
    """g (float[2,3] x) => (float[3] y, float[2,3] all) <float[3] zero = {0, 0, 0}> {
        y, all = Scan<num_scan_inputs = 1, body = b (float[3] a, float[3] row) => (float[3] s, float[3] o) {
            s = Add(a, row)  o = Neg(s) }>(zero, x) }""",
    """g (float[2,3] x) => (float[a,b] y, int64 n, float[2,1] z) <int64 at = {1}> {
        s = SplitToSequence<axis = 1>(x)  t = SequenceErase(s, at)  z = SequenceAt(s, at)  u = SequenceInsert(t, z, at)
        v = SequenceMap<body = b (float[2,1] a) => (float[2,1] r) { r = Mul(a, z) }>(u)
        n = SequenceLength(v)  y = ConcatFromSequence<axis = 0>(v) }""",
    """g (float[2,3] x) => (float[2,3] y, bool has) {
        o = Optional(x)  has = OptionalHasElement(o)  y = OptionalGetElement(o) }""",
    """g (float[2,3] x) => (float[a,b] y) <int64[1] rest = {-1}, int64[1] first = {0}, int64[1] second = {1}> {
        s = Shape(x)  n = Slice(s, first, second)  t = Concat<axis = 0>(rest, n)  r = Reshape(x, t)
        ones = ConstantOfShape<value = float[1] {1}>(t)  y = Add(r, r) }""",
    """g (float[2,3] x) => (float[n] y) { p = Relu(x)  i = NonZero(p)  j = Transpose(i)  y = GatherND(x, j) }""",
    """g (float[2,3] x) => (float[2,3] y) <float s = {0.05}, uint8 z = {128}, float[3] w = {1, 2, 3}> {
        q = QuantizeLinear(x, s, z)  a = com.microsoft.QLinearAdd(q, s, z, q, s, z, s, z)
        b = com.microsoft.QLinearSigmoid(a, s, z, s, z)  d = DequantizeLinear(b, s, z)
        e = com.microsoft.FastGelu(d, w)  y = com.microsoft.BiasGelu(e, w) }""",
]


def _single_nodes():
    """Operators that ONNX's own cases leave out."""
    ml, microsoft = {"domain": "ai.onnx.ml", "opset": 1}, {"domain": "com.microsoft", "opset": 1}
    tree = {
        **{"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_featureids": [1, 0, 0]},
        **{"nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "nodes_values": [0.5, 0.0, 0.0]},
        **{"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0]},
    }
    leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 1], "weights": [1.0, 2.0]}
    targets, classes = ({f"{kind}_{k}": v for k, v in leaves.items()} for kind in ("target", "class"))
    linear = {"coefficients": [1.0, 2.0, 3.0, -1.0, 0.0, 1.0], "intercepts": [0.5, 1.0]}
    svm = {"support_vectors": linear["coefficients"], "coefficients": [1.0, -1.0], "rho": [0.1], "kernel_type": "RBF"}
    svm["kernel_params"] = [0.5, 0.0, 3.0]
    tokens, image = tensor((1, 2, 4)), tensor((1, 2, 4, 4))
    yield one_node("TreeEnsembleRegressor", [_X], **ml, **tree, **targets, n_targets=2)
    yield one_node("TreeEnsembleClassifier", [_X], outputs=2, **ml, **tree, **classes, classlabels_int64s=[3, 4])
    yield one_node("LinearRegressor", [_X], **ml, **linear, targets=2)
    yield one_node("LinearClassifier", [_X], outputs=2, **ml, **linear, classlabels_strings=["a", "b"])
    yield one_node("SVMRegressor", [_X], **ml, **svm, n_supports=2)
    yield one_node("SVMClassifier", [_X], outputs=2, **ml, **svm, vectors_per_class=[1, 1], classlabels_ints=[0, 1])
    yield one_node("Scaler", [_X], **ml, offset=[1.0], scale=[2.0])
    yield one_node("Normalizer", [_X], **ml, norm="L1")
    yield one_node("Imputer", [_X], **ml, imputed_value_floats=[1.0], replaced_value_float=0.0)
    yield one_node("OneHotEncoder", [np.array([1, 2])], **ml, cats_int64s=[1, 2, 3])
    yield one_node("ZipMap", [_X], **ml, classlabels_int64s=[1, 2, 3])
    yield one_node("SkipLayerNormalization", [tokens, tokens, tensor(4), tensor(4)], **microsoft)
    yield one_node("Attention", [tokens, tensor((4, 12)), tensor(12)], **microsoft, num_heads=2)
    yield one_node("FusedConv", [image, tensor((2, 2, 3, 3))], **microsoft, activation="Relu")
    yield one_node("FusedMatMul", [_X, _X], **microsoft, transB=1)
    yield one_node("Upsample", [image], 7, scales=[1.0, 1.0, 2.0, 2.0])
    yield one_node("Slice", [image], 9, starts=[1], ends=[3], axes=[2])
    yield one_node("Pad", [_X], 2, pads=[0, 1, 1, 0])
    yield one_node("Add", [image, tensor(2)], 6, broadcast=1, axis=1)


def _sparse():
    model = parse("g (float[2,3] x) => (float[2,3] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(tensor(2), "w"), numpy_helper.from_array(np.array([1, 4]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    return model


def _with_data(model, feeds):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    copy.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in feeds.items())
    return copy.SerializeToString()


def own_seeds():
    examples = [path.read_bytes() for path in sorted((Path(__file__).parents[3] / "models").glob("*.onnx"))]
    written = [parse(text, domains={"my": 1, "com.microsoft": 1}) for text in _TEXTS] + [_sparse()]
    drawn = [RandomGraph(seed, length=2) for seed in range(40)]
    pairs = [*((model, {"x": _X}) for model in written), *_single_nodes()]
    pairs += [(ax.export_onnx(item.graph), item.feeds) for item in drawn]
    return examples + [seed for pair in pairs if len(seed := _with_data(*pair)) <= _MOST_BYTES]


def standard_seeds():
    """ONNX's small node cases, in groups by operator so that each operator gets its share."""
    groups = {}
    for _, case in sorted(node_cases().items()):
        graph, inputs = case.model.graph, case.data_sets[0][0]
        if len(graph.node) <= _MOST_NODES and all(isinstance(x, np.ndarray) and x.size < _MOST_BYTES for x in inputs):
            seed = _with_data(case.model, {info.name: x for info, x in zip(graph.input, inputs, strict=False)})
            if len(seed) <= _MOST_BYTES:
                groups.setdefault(graph.node[-1].op_type, []).append(seed)
    return list(groups.values())
