import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.support.models import assert_same, parse, run, run_ort

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.uniform(0.5, 2, shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def edit(model, function, *arguments):
    graph = ax.load_onnx(model)
    result = ax.export_onnx(function(graph, *arguments))
    onnx.checker.check_model(result, full_check=True)
    assert ax.export_onnx(graph) == model
    return result


def dims(info):
    return [dim.dim_param or dim.dim_value or None for dim in info.type.tensor_type.shape.dim]


def simplified(model, **feeds):
    result = edit(model, ax.simplify)
    assert_same(run_ort(result, feeds), run_ort(model, feeds), 1e-5, 1e-5)
    assert [info.name for info in result.graph.output] == [info.name for info in model.graph.output]
    return [node.op_type for node in result.graph.node]


# Shapes

TWO_INPUTS = "g (float[N, 4] x, float[N, 4] m) => (float[N, 4] y) <float[N, 4] a> { a = Add (x, m)  y = Neg (a) }"


@pytest.mark.parametrize("shapes", [{"x": (2, 4)}, {"N": 2}])
def test_a_named_dimension_is_fixed_everywhere(shapes):
    graph = edit(parse(TWO_INPUTS), ax.set_shapes, shapes).graph
    assert [dims(info) for info in (*graph.input, *graph.value_info, *graph.output)] == [[2, 4]] * 4


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"xx": (2, 4)}, "Did you mean 'x'"), ({"x": (2,)}, "needs 2 dimensions"), ({"x": (0, 4)}, "positive size")],
)
def test_shapes_that_make_no_sense(shapes, message):
    with pytest.raises(ax.AidgeError, match=message):
        ax.set_shapes(ax.load_onnx(parse(TWO_INPUTS)), shapes)


def test_sizes_that_the_model_cannot_take_are_refused():
    model = parse("g (float[N, K] x) => (float[N, 2] y) { [dense] y = MatMul (x, w) }", w=floats(4, 2))
    with pytest.raises(ax.AidgeError, match="'dense'"):
        ax.set_shapes(ax.load_onnx(model), {"K": 5})


HARD_CODED = [
    ("[1, 24]", "y = Reshape (x, s)", {"s": ints(1, 24)}),
    ("[1, 24]", "y = Reshape (x, s)", {"s": ints(1, -1)}),
    ("[1, 24]", "y = Reshape (x, s)", {"s": ints(-1, 24)}),
    ("[1, 24]", "s = Concat <axis = 0> (a, b)  y = Reshape <allowzero = 1> (x, s)", {"a": ints(1), "b": ints(24)}),
    ("[1, 6, 4]", "r = Reshape (x, a)  n = Softmax (r)  y = Reshape (n, b)", {"a": ints(6, 4), "b": ints(1, 6, 4)}),
    ("[1, 2, 6, 8]", "y = Resize (x, , , s)", {"s": ints(1, 2, 6, 8)}),
    ("[1, 3, 3, 4]", "y = Concat <axis = 1> (token, x)", {"token": floats(1, 1, 3, 4)}),
]


@pytest.mark.parametrize("batch", ["batch", 3])
@pytest.mark.parametrize(("output", "nodes", "weights"), HARD_CODED)
def test_a_hard_coded_batch_is_mended(output, nodes, weights, batch):
    model = parse(f"g (float[1, 2, 3, 4] x) => (float{output} y) {{ {nodes} }}", **weights)
    result, x = edit(model, ax.set_shapes, {"x": (batch, 2, 3, 4)}), floats(3, 2, 3, 4)
    assert dims(result.graph.output[0]) == [batch, *dims(model.graph.output[0])[1:]]
    assert_same(run_ort(result, {"x": x})[0], np.concatenate([run_ort(model, {"x": one[None]})[0] for one in x]))


def test_a_shared_shape_is_mended_only_where_it_holds_the_batch():
    model = parse(
        """g (float[1, 2, 2] x, float[4] w, int64[2] s) => (float[1, 4] y) {
            a = Reshape (x, s)  b = Reshape (w, s)  y = Add (a, b)
        }""",
        opset=8,
        ir_version=3,
        s=ints(1, 4),
        w=floats(4),
    )
    result = edit(model, ax.set_shapes, {"x": ("batch", 2, 2)})
    assert run_ort(result, {"x": floats(5, 2, 2)})[0].shape == (5, 4)


def test_a_reshape_of_unclear_intent_is_named():
    model = parse(
        "g (float[1, 3, 4] x) => (float[3, 4] y) { t = Transpose <perm = [1, 0, 2]> (x)  [view] y = Reshape (t, s) }",
        s=ints(3, 4),
    )
    with pytest.raises(ax.AidgeError, match=r"'view' \(Reshape\): it hard-codes the shape \[3, 4\]"):
        ax.set_shapes(ax.load_onnx(model), {"x": ("batch", 3, 4)})


def test_stated_shapes_in_subgraphs_follow_a_new_batch():
    model = parse(
        """g (float[1, 4] x) => (float[1, 2, 2] y) {
            z = Loop (n, , x) <body = b (int64 i, bool c, float[1, 4] p) => (bool d, float[1, 4] q) {
                d = Identity (c)  q = Add (p, x)
            }>
            y = If (yes) <
                then_branch = t () => (float[1, 2, 2] a) { a = Reshape (x, s) },
                else_branch = e () => (float[1, 2, 2] e) { e = Reshape (x, s) }>
        }""",
        n=np.int64(2),
        yes=np.True_,
        s=ints(1, 2, 2),
    )
    assert run_ort(edit(model, ax.set_shapes, {"x": ("batch", 4)}), {"x": floats(3, 4)})[0].shape == (3, 2, 2)


# Names


def test_names_may_be_swapped_and_reach_into_subgraphs():
    model = parse(
        """g (float[1] a, float[1] b, bool c) => (float[1] y) {
            y = If (c) <
                then_branch = t () => (float[1] out) { out = Sub (a, b) },
                else_branch = e () => (float[1] cond) { cond = Neg (a) }>
        }"""
    )
    model.graph.quantization_annotation.add(tensor_name="y")
    result = edit(model, ax.rename, {"a": "b", "b": "a", "c": "cond", "y": "z"})
    assert [info.name for info in (*result.graph.input, *result.graph.output)] == ["b", "a", "cond", "z"]
    assert result.graph.quantization_annotation[0].tensor_name == "z"
    assert run_ort(result, {"b": np.float32([5]), "a": np.float32([1]), "cond": np.array(True)})[0] == 4


@pytest.mark.parametrize(
    ("names", "message"),
    [({"x": "m"}, "taken"), ({"x": "n", "m": "n"}, "taken"), ({"x": ""}, "not empty"), ({"yy": "z"}, "Did you mean")],
)
def test_names_that_cannot_be(names, message):
    with pytest.raises(ax.AidgeError, match=message):
        ax.rename(ax.load_onnx(parse(TWO_INPUTS)), names)


# Simplify


def test_constants_fold_and_dead_nodes_go():
    model = parse(
        """g (float[2] x) => (float[2] y, float[2] k) {
            c = Constant <value_floats = [1.0, 2.0]> ()  k = Mul (c, w)
            dead = Neg (x)  i = Identity (x)  y = Add (i, k)
        }""",
        w=floats(2),
    )
    assert simplified(model, x=floats(2)) == ["Identity", "Add"]


def test_shape_arithmetic_folds_around_an_open_batch():
    model = parse(
        """g (float[N, 4, 6] x) => (float[N, 2, 12] y) {
            s = Shape (x)  n = Gather (s, zero)  h = Gather (s, one)  half = Div (h, two)
            t = Concat <axis = 0> (n, half, rest)  y = Reshape (x, t)
        }""",
        zero=ints(0),
        one=ints(1),
        two=ints(2),
        rest=ints(-1),
    )
    assert simplified(model, x=floats(3, 4, 6)) == ["Reshape"]


def test_what_must_not_fold():
    model = parse(
        """g (float[2] w) => (float[2] a, float[2] b, float[2] c, float[1000, 1000] d) {
            a = Neg (w)  b = RandomUniformLike <seed = 1.0> (k)  c = DequantizeLinear (q, s)  d = ConstantOfShape (big)
        }""",
        **{"w": floats(2), "k": floats(2), "q": np.int8([1, 2]), "s": np.float32(0.5), "big": ints(1000, 1000)},
    )
    assert edit(model, ax.simplify) == model


def test_a_known_condition_leaves_one_branch():
    model = parse(
        """g (float[2] x) => (float[2] y) {
            n = Size (x)  c = Equal (n, two)
            y = If (c) <
                then_branch = t () => (float[2] a) { k = Constant <value_float = 3.0> ()  a = Mul (x, k) },
                else_branch = e () => (float[2] b) { b = Neg (x) }>
        }""",
        two=np.int64(2),
    )
    assert simplified(model, x=floats(2)) == ["Mul"]


STATISTICS = {name: floats(6) for name in ("scale", "shift", "mean", "var")}
NORMALISED = """g (float[1, 4, 5, 5] x) => (float[1, 6, H, W] y %s) {
    c = %s  y = BatchNormalization <epsilon = 0.1> (c, scale, shift, mean, var) %s
}"""


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ("Conv (x, w)", (6, 4, 3, 3)),
        ("Conv <group = 2> (x, w, mean)", (6, 2, 3, 3)),
        ("ConvTranspose <group = 2> (x, w, var)", (4, 3, 2, 2)),
    ],
)
def test_batch_normalization_folds_into_a_convolution(call, shape):
    model = parse(NORMALISED % ("", call, ""), w=floats(*shape), **STATISTICS)
    assert simplified(model, x=floats(1, 4, 5, 5)) == [call.split()[0]]


@pytest.mark.parametrize(
    ("other", "left"), [("z = Neg (c)", ["Conv", "BatchNormalization", "Neg"]), ("z = Conv (x, w)", ["Conv", "Conv"])]
)
def test_other_readers_of_a_convolution_and_its_weight_see_no_change(other, left):
    model = parse(NORMALISED % (", float[1, 6, H, W] z", "Conv (x, w)", other), w=floats(6, 4, 3, 3), **STATISTICS)
    assert simplified(model, x=floats(1, 4, 5, 5)) == left


def test_the_weights_of_ir_3_are_constants():
    model = parse("g (float[2] w, float[2] x) => (float[2] y) { n = Neg (w)  y = Add (x, n) }", 8, 3, w=floats(2))
    assert simplified(model, x=floats(2)) == ["Add"]
    assert [info.name for info in edit(model, ax.simplify).graph.input] == ["x", "n"]


LOOSE = {
    "a name in two inputs": "g (float[N, 6] a, float[N, K] b) => (float[?, ?] y) { s = Shape <end = 1> (b)  %s }",
    "a name on an output": """g (float[N, 6] a, float[M, K] b) => (float[?, ?] y, float[N, K] c) {
        c = Concat <axis = 0> (b, b)  s = Shape <end = 1> (c)  %s }""",
    "the tensors of a sequence": """g (float[N, 6] a, seq(float[2, 4]) all) => (float[?, ?] y) {
        b = SequenceAt (all, first)  s = Shape <end = 1> (b)  %s }""",
    "a state that grows late": """g (float[N, 6] a, float[M, K] b) => (float[?, ?] y) {
        u, v, s = Loop (three, go, rest, rest, rest) <body =
            b (int64 i, bool c, int64[1] p, int64[1] q, int64[1] r)
            => (bool d, int64[?] pp, int64[?] qq, int64[1] rr) {
                d = Identity (c)  pp = Identity (q)  qq = Concat <axis = 0> (q, rest)  rr = Shape (p)
        }>  %s }""",
}


@pytest.mark.parametrize("case", LOOSE)
def test_no_declared_shape_is_trusted(case):
    text = LOOSE[case] % "t = Concat <axis = 0> (s, rest)  y = Reshape (a, t)"
    model = parse(text, rest=ints(-1), first=np.int64(0), three=np.int64(3), go=np.True_)
    graph, data = ax.load_onnx(model), {"a": floats(4, 6), "b": floats(3, 4), "all": [floats(3, 4)]}
    feeds = {value.name: data[value.name] for value in graph.inputs}
    assert_same(run(edit(model, ax.simplify), feeds), run(graph, feeds))


def test_a_state_that_keeps_its_shape_still_folds():
    model = parse(
        """g (float[2] x) => (float[2] z, int64[3, 1] y) { z, y = Loop (n, go, x) <body =
            b (int64 i, bool c, float[2] v) => (bool d, float[2] w, int64[1] s) {
                d = Identity (c)  w = Neg (v)  s = Shape (v)
            }
        > }""",
        n=np.int64(3),
        go=np.True_,
    )
    assert "Shape" not in [node.op_type for node in ax.simplify(ax.load_onnx(model)).all_nodes()]


@pytest.mark.parametrize("shape", [(0, 3), (2, 3)])
@pytest.mark.parametrize("target", ["n, one, k", "n, k, one", "one, n, three"])
def test_a_simplified_reshape_takes_empty_tensors(target, shape):
    model = parse(
        f"""g (float[N, K] x) => (float[?, ?, ?] y) {{
            n = Shape <end = 1> (x)  k = Shape <start = 1> (x)  s = Concat <axis = 0> ({target})
            y = Reshape <allowzero = 1> (x, s)
        }}""",
        one=ints(1),
        three=ints(3),
    )
    simplified(model, x=floats(*shape))


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("t = Transpose (w)  a = Add (x, t)  y = Add (a, w)", ["Transpose", "Add", "Add"]),
        ("t = Transpose (w)  n = Neg (w)  y = Sum (x, t, n)", ["Transpose", "Neg", "Sum"]),
        ("i = Identity (w)  y = Sum (x, i, w)", ["Sum"]),
        ("dead = Add (x, w)  t = Transpose (w)  y = Add (x, t)", ["Add"]),
        ("a = Slice (w, zero, half)  b = Slice (w, half, end)  c = Concat <axis = 0> (b, a)  y = Add (x, c)", ["Add"]),
    ],
)
def test_a_weight_that_is_still_needed_is_not_copied(nodes, left):
    weights = {"w": floats(40, 40), "zero": ints(0), "half": ints(20), "end": ints(40)}
    model = parse(f"g (float[40, 40] x) => (float[40, 40] y) {{ {nodes} }}", **weights)
    assert simplified(model, x=floats(40, 40)) == left
    assert edit(model, ax.simplify).ByteSize() <= model.ByteSize()


def test_a_large_kernel_that_is_shared_is_not_copied_to_fold_a_normalization():
    text = NORMALISED % (", float[1, 6, H, W] z", "Conv (x, w)", "z = Conv (x, w)")
    model = parse(text, w=floats(6, 4, 5, 5), **STATISTICS)
    assert simplified(model, x=floats(1, 4, 5, 5)) == ["Conv", "BatchNormalization", "Conv"]
