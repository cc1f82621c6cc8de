"""`set_shapes` mends or names each node that hard-codes a size that changes, and leaves the others alone."""

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.support.models import assert_same, parse, run_ort

END = 2**63 - 1


def floats(*shape):
    return np.random.default_rng(sum(shape)).uniform(-1, 1, shape).astype(np.float32)


def model_of(shape, nodes, weights, functions=""):
    """The output has no declared type, and lists are int64."""
    weights = {name: np.int64(data) if isinstance(data, list | int) else data for name, data in weights.items()}
    text = f"g (float[{', '.join(map(str, shape))}] x) => (y) {{ {nodes} }} {functions}"
    return parse(text, domains={"mine": 1}, **weights)


def reshaped(model, *shape):
    result = ax.export_onnx(ax.set_shapes(ax.load_onnx(model), {"x": shape}))
    onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
    return result


LSTM = {"w": floats(1, 8, 4), "r": floats(1, 8, 2)}
TIME_FIRST = "t = Transpose <perm = [1, 0, 2]> (x)"
LOOP = """y = Loop (n, , x) <body = b (int64 i, bool c, float[1, 3, 4] p) => (bool d, float[1, 3, 4] q) {
    d = Identity (c)  %s
}>"""
MENDED = {
    "slice": ("y = Slice (x, a, b)", {"a": [0, 1], "b": [1, 3]}),
    "slice to a small bound": ("y = Slice (x, a, b, c, d)", {"a": [1, 0], "b": [4, 2], "c": [2, -3], "d": [2, 1]}),
    "slice in int32": ("y = Slice (x, a, b)", {"a": np.int32([0, 1]), "b": np.int32([1, 3])}),
    "slice from the end": ("y = Slice (x, a, b)", {"a": [-1], "b": [END]}),
    "slice of a later axis": (
        f"{TIME_FIRST}  s = Slice (t, a, b)  y = Transpose <perm = [1, 0, 2]> (s)",
        {"a": [0, 0], "b": [2, 1]},
    ),
    "flatten": ("y = Flatten <axis = 0> (x)", {}),
    "resize": ("y = Resize <axes = [2, 0]> (x, , , s)", {"s": [8, 1]}),
    "crop": ("y = CenterCropPad (x, s)", {"s": [1, 3, 2]}),
    "initial state": (
        f"{TIME_FIRST}  u, s = LSTM <hidden_size = 2> (t, w, r, , n, h, h)  y = Squeeze (s, a)",
        LSTM | {"h": floats(1, 1, 2), "n": np.int32([2]), "a": [0]},
    ),
    "grid": ("u = Unsqueeze (x, a)  y = GridSample (u, grid)", {"a": [1], "grid": floats(1, 2, 2, 2)}),
    "state of a loop": (LOOP % "s = Slice (p, a, b)  q = Neg (s)", {"n": 2, "a": [0], "b": [1]}),
}


@pytest.mark.parametrize("batch", ["batch", 3])
@pytest.mark.parametrize("case", MENDED)
def test_each_sample_gets_its_own_result(case, batch):
    model, x = model_of((1, 3, 4), *MENDED[case]), floats(3, 3, 4)
    apart = np.concatenate([run_ort(model, {"x": one[None]})[0] for one in x])
    assert_same(run_ort(reshaped(model, batch, 3, 4), {"x": x})[0], apart, 1e-6, 1e-6)


@pytest.mark.parametrize("old", ["S", 5])
@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ("y = Reshape (x, s)", {"s": [1, -1, 2, 2]}),
        (
            "n = Shape <start = 1, end = 2> (x)  s = Concat <axis = 0> (a, n, b)  y = Reshape (x, s)",
            {"a": [1], "b": [2, 2]},
        ),
        (
            "n = Shape <start = 1, end = 2> (x)  s = Concat <axis = 0> (a, n, b)  y = Reshape (x, s)",
            {"a": [1], "b": [-1]},
        ),
        (
            "n = Shape <start = 1, end = 2> (x)  e = Concat <axis = 0> (b, n)  y = Slice (x, a, e)",
            {"a": [0, 1], "b": [1]},
        ),
    ],
)
def test_a_batch_beside_an_open_length(nodes, weights, old):
    model = model_of((1, "S", 4), nodes, weights)
    result, x = reshaped(model_of((1, old, 4), nodes, weights), "batch", "S", 4), floats(2, 7, 4)
    assert_same(run_ort(result, {"x": x})[0], np.concatenate([run_ort(model, {"x": one[None]})[0] for one in x]))


def test_a_squeeze_keeps_to_the_axes_that_it_dropped():
    result = reshaped(model_of((2, 1, 4), "y = Squeeze (x)", {}), "batch", 1, 4)
    assert run_ort(result, {"x": floats(1, 1, 4)})[0].shape == (1, 4)


def test_a_slice_of_a_whole_length_stays_whole():
    result = reshaped(model_of((1, 3, 4), "y = Slice (x, a, b)", {"a": [0, 0, 0], "b": [1, 3, 2]}), 1, "time", 4)
    assert run_ort(result, {"x": floats(1, 9, 4)})[0].shape == (1, 9, 2)


BATCH, TIME = ("batch", 3, 4), (1, "time", 4)
VISITS = """y = Loop (n, go) <body = b (int64 i, bool c) => (bool d, float[1, 4] q) {
    d = Identity (c)  q = Gather <axis = 1> (x, i)
}>"""
NAMED = [
    (BATCH, "[it] y = Squeeze (x)", {}),
    (BATCH, "[it] y = Squeeze (x, a)", {"a": [0]}),
    (BATCH, "[it] y = Gather (x, i)", {"i": 0}),
    (BATCH, "[it] y = Gather (x, i)", {"i": [-1]}),
    (BATCH, "[it] y = GatherElements <axis = 2> (x, i)", {"i": [[[0], [1], [2]]]}),
    (BATCH, "[it] y = GatherND (x, i)", {"i": [[0, 1]]}),
    (BATCH, "[it] y = ScatterND (x, i, u)", {"i": [[0, 1]], "u": floats(1, 4)}),
    (BATCH, "[it] y = ScatterElements <axis = 2> (x, i, u)", {"i": [[[0]]], "u": floats(1, 1, 1)}),
    (BATCH, "[it] y = Compress <axis = 0> (x, c)", {"c": np.array([True])}),
    (BATCH, "[it] y, i = TopK <axis = 0> (x, k)", {"k": [1]}),
    (BATCH, "[it] y = Split (x, s)", {"s": [1]}),
    (BATCH, "s = SplitToSequence (x)  [it] y = SequenceAt (s, i)", {"i": 0}),
    (BATCH, "r = Reshape (x, s)  [it] y = Unsqueeze (r, a)", {"s": [3, 4], "a": [0]}),
    (BATCH, "[it] n = RandomNormal <shape = [1, 3, 4]> ()  h = Neg (n)  y = Add (x, h)", {}),
    (BATCH, '[it] y = Resize <keep_aspect_ratio_policy = "not_larger"> (x, , , s)', {"s": [1, 6, 8]}),
    (
        BATCH,
        "t = Slice (x, a, b, c)  [it] y = AffineGrid (t, s)",
        {"a": [0, 0], "b": [2, 3], "c": [1, 2], "s": [1, 1, 2, 2]},
    ),
    (BATCH, "u = Unsqueeze (x, a)  [it] y = RoiAlign (u, r, i)", {"a": [1], "r": floats(1, 4), "i": [0]}),
    (BATCH, "n = Unique (x)  [it] y = Reshape (n, s)", {"s": [1, -1]}),
    (TIME, "[it] y = Gather <axis = 1> (x, i)", {"i": 2}),
    (TIME, "[it] y = Slice (x, a, b, c)", {"a": [1], "b": [3], "c": [1]}),
    (TIME, "[it] y, i = TopK <axis = 1> (x, k)", {"k": [3]}),
    (TIME, "[it] y, b, c = Split <axis = 1, num_outputs = 3> (x)", {}),
    (TIME, "[it] y = Resize <axes = [1]> (x, , , s)", {"s": [6]}),
    (TIME, "t = Transpose <perm = [0, 2, 1]> (x)  [it] y = AveragePool <kernel_shape = [3]> (t)", {}),
    (TIME, f"{TIME_FIRST}  [it] y = LSTM <hidden_size = 2> (t, w, r, , n)", LSTM | {"n": np.int32([3])}),
    (TIME, "u = Unsqueeze (x, a)  [it] y = DFT (u, n, axis)", {"a": [3], "n": 3, "axis": 1}),
    (TIME, f"[it] {VISITS}", {"n": 3, "go": np.True_}),
    (TIME, "t = Tile (w, r)  [it] y = Add (x, t)", {"w": floats(1, 1, 4), "r": [1, 3, 1]}),
    ((1, 1, 4), "[it] y = Add (x, w)", {"w": floats(3, 4)}),
    ((1, 1, 4), "[it] y = Expand (x, s)", {"s": [2, 3, 4]}),
]


@pytest.mark.parametrize(("shape", "nodes", "weights"), NAMED)
def test_what_cannot_be_mended_is_named(shape, nodes, weights):
    model = model_of((1, 3, 4), nodes, weights)
    run_ort(model, {"x": floats(1, 3, 4)})
    with pytest.raises(ax.AidgeError, match="node 'it'"):
        ax.set_shapes(ax.load_onnx(model), {"x": shape})


@pytest.mark.parametrize(
    ("shape", "nodes", "weights"),
    [
        (BATCH, "y = ReduceMax (x)", {}),
        (BATCH, "y = Softmax <axis = 0> (x)", {}),
        (BATCH, "y = Slice (x, a, b)", {"a": [0, 1], "b": [END, 2]}),
        (BATCH, "y = Gather <axis = 1> (x, i)", {"i": 2}),
        (BATCH, "y = Flatten <axis = 2> (x)", {}),
        (BATCH, "y = Expand (x, s)", {"s": [1, 3, 4]}),
        (BATCH, "y = Pad (x, p)", {"p": [0, 1, 0, 0, 1, 0]}),
        (TIME, "y = Gather <axis = 1> (x, i)", {"i": [0, -1]}),
        (TIME, "y = Slice (x, a, b, c)", {"a": [0], "b": [2], "c": [1]}),
        (TIME, "y = Slice (x, a, b, c)", {"a": [1], "b": [END], "c": [1]}),
        (TIME, "y, i = TopK <axis = 1> (x, k)", {"k": [2]}),
        (TIME, "y = Resize <axes = [1]> (x, , , s)", {"s": [5]}),
    ],
)
def test_what_holds_for_any_size_is_left(shape, nodes, weights):
    model = model_of((1, 3, 4), nodes, weights)
    assert reshaped(model, *shape).graph.node == model.graph.node


@pytest.mark.parametrize("inner", ["Slice (p, a, b)", "Squeeze (p, a)", "Gather (p, a)"])
def test_a_node_in_a_function_is_named_with_its_call(inner):
    functions = """<domain: "mine", opset_import: ["": 21, "mine": 1]> Outer (p, b) => (q) { q = mine.Inner (p, b) }
    <domain: "mine", opset_import: ["": 21]> Inner (p, b) => (q) { a = Constant <value_ints = [0]> ()  [it] q = %s }"""
    model = model_of((1, 3, 4), "[call] y = mine.Outer (x, b)", {"b": [1]}, functions % inner)
    with pytest.raises(ax.AidgeError, match=r"'call'.*'it'"):
        ax.set_shapes(ax.load_onnx(model), {"x": BATCH})
    assert reshaped(model, *TIME).functions == model.functions


def test_a_batch_of_one_that_a_reshape_may_have_moved_is_named():
    with pytest.raises(ax.AidgeError, match="Reshape"):
        reshaped(model_of((1, 5, 4), "y = Reshape(x, s)", {"s": [5, 1, 4]}), "batch", 5, 4)


@pytest.mark.parametrize(("name", "first"), [("n_sequences", "Neg(x)"), ("frames", "MaxPool<kernel_shape=[1]>(x)")])
def test_a_name_alone_does_not_make_a_length_of_a_batch(name, first):
    model = reshaped(model_of((1, 3, 4), f"a = {first}  y = Flatten<axis=0>(a)", {}), name, 3, 4)
    assert run_ort(model, {"x": floats(2, 3, 4)})[0].shape == (2, 12)
