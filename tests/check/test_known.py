"""Each known difference is named for a right kernel, and hides no fault on its own elements or beside them."""

import itertools

import numpy as np
import onnxruntime
import pytest

import aidge_onnx as ax
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.session import Oracle
from aidge_onnx.check.verdict.appeal.known import ENTRIES
from aidge_onnx.core.operator import OPERATORS
from tests.support.faults import fuse_all, noise
from tests.support.models import one_node, parse, run, run_ort
from tests.support.too_new import unless_too_new

pytestmark = pytest.mark.usefixtures("scratch_registry")

F, NAN, INF = np.float32, np.nan, np.inf
ML, MICROSOFT = {"domain": "ai.onnx.ml", "opset": 3}, {"domain": "com.microsoft", "opset": 1}
X = noise(1, 2, 12, 12)
ROWS = F([[1, NAN, 5, 2], [NAN, 7, 3, 4], [1, 9, 3, 2], [4, 3, 2, NAN]])
STUMP = {
    **{"nodes_treeids": [0] * 3, "nodes_nodeids": [0, 1, 2], "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"]},
    **{"nodes_featureids": [0] * 3, "nodes_values": [0.0] * 3},
    **{"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], **ML},
}
LOOP = """g (float[2] x) => (float[2] y, float[?,2] all) { y, all = Loop(n, "", x) <body =
    b (int64 i, bool c, float[2] v) => (bool d, float[2] u, float[2] w)
    { d = Less(i, one)  u = Add(v, v)  w = Neg(u) }> }"""


def case(words, op_type, *inputs, output=0, **attributes):
    """`words` are in the reason, and `output` is the result that differs."""
    return pytest.param(words, one_node(op_type, inputs, **attributes), output, id=f"{op_type}: {words}")


def strings(*texts):
    return np.array(texts, object)


def packed_weights():
    return np.random.default_rng(0).integers(0, 256, (4, 2, 16), np.uint8), np.abs(noise(8))


def expert_layer():
    return np.random.default_rng(0).integers(0, 256, (2, 64, 32), np.uint8), np.abs(noise(2, 64, 2))


CASES = [
    case("away from zero", "Cast", F([0.5, 2.5, 3.2]), to=22),
    case("largest float8", "Cast", F([1, 1e4, -1e6, 470, INF, 62000]), to=19, saturate=0),
    case("how many digits", "Cast", F([1e-10, 1 / 3, 2]), to=8),
    case("no plain integer", "Cast", strings("1e3", "7"), to=7),
    case("no plain integer", "Cast", strings("0.5", "7"), to=9),
    case("stride is longer", "Conv", X, noise(2, 2, 1, 1), strides=[6, 6], auto_pad="SAME_UPPER"),
    case("dilations out of", "MaxPool", X, kernel_shape=[2, 2], dilations=[2, 2], auto_pad="SAME_UPPER"),
    case("dilations out of", "AveragePool", X, kernel_shape=[2, 2], dilations=[4, 4], auto_pad="SAME_LOWER"),
    case("partial window", "MaxPool", X, kernel_shape=[3, 3], strides=[2, 2], auto_pad="VALID", ceil_mode=1),
    case(
        *("overhang", "AveragePool", X),
        **{"kernel_shape": [3, 3], "strides": [2, 2], "dilations": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
    ),
    case("keeps its size", "Resize", X, None, F([1, 1, 1.05, 1.05]), mode="linear"),
    case("interpolated integers", "Resize", (X * 30).astype(np.int32), None, F([1, 1, 1.7, 1.7]), mode="linear"),
    case(
        *("accuracy_level", "MatMulNBits", noise(3, 64), *packed_weights()),
        **{"constants": (1,), "K": 64, "N": 4, "block_size": 32, "accuracy_level": 4, **MICROSOFT},
    ),
    case(
        *("through experts", "QMoE", noise(3, 64), noise(3, 2), *expert_layer(), None, *expert_layer()),
        **{"constants": range(2, 7), "block_size": 32, "accuracy_level": 4, **MICROSOFT},
    ),
    case(
        *("wrap at 32 bits", "QLinearConv", np.full((1, 5, 2, 2), 255, np.uint8), F(1), np.uint8(0)),
        *(np.full((3, 5, 1, 1), 63, np.int8), F(1), np.int8(0), F(2e7), np.uint8(128), np.full(3, 2**31 - 1, np.int32)),
    ),
    case("through float64", "ReduceSum", np.array([[2**62, 1], [3, 4]]), np.array([1])),
    case("logarithm", "ReduceLogSumExp", np.array([[5, 4, 4, 4, 4, 4], [1, 2, 9, 8, 8, 8]], np.int32), np.array([1])),
    case("order open", "TopK", noise(3, 40), np.array([9]), sorted=0, outputs=2),
    case("largest finite", "MaxPool", F([[[-INF, -INF, 1, 2]]]), kernel_shape=[2], strides=[2]),
    case("how NaN ranks", "ArgMax", ROWS, axis=1),
    case("how NaN ranks", "Hardmax", ROWS),
    case("how NaN ranks", "MaxRoiPool", F([[[[1, np.nan], [3, 2]]]]), F([[0, 0, 0, 1, 1]]), pooled_shape=[1, 1]),
    case("how NaN ranks", "ReduceMin", ROWS, np.array([1])),
    case("how NaN ranks", "MaxPool", F([[[NAN, 1, 2, NAN, 3, 4]]]), kernel_shape=[2], strides=[2]),
    case("how NaN ranks", "ScatterElements", F([NAN, 2, 3]), np.array([0, 1]), F([1, 5]), reduction="max"),
    case(
        "in the gates", "LSTM", F([[[NAN, 1], [2, 1]]]), noise(1, 32, 2), noise(1, 32, 8), noise(1, 64), hidden_size=8
    ),
    case("weight of 0", "Resize", F([[[[1, INF, 2, 3, 4]]]]), None, F([1, 1, 1, 2]), mode="linear"),
    case(
        *(
            "a state overflows",
            "LinearAttention",
            noise(1, 4, 8),
            np.where(noise(1, 4, 8, seed=1) < 0.7, *F([-1e9, 0.5])),
        ),
        *(noise(1, 4, 8, seed=1), None, -np.ones((1, 4, 8), F), np.full((1, 4, 1), 0.5, F)),
        **{"q_num_heads": 1, "kv_num_heads": 1, "outputs": 2, "output": 1, "opset": 27},
    ),
    case(
        *(
            "weight of 0",
            "GroupQueryAttention",
            noise(1, 2, 8),
            F([[[1] * 8, [np.nan] * 8]]),
            noise(1, 2, 8),
            None,
            None,
        ),
        *(np.int32([1]), np.int32(2)),
        **{"num_heads": 1, "kv_num_heads": 1, "outputs": 3, **MICROSOFT},
    ),
    case("order of evaluation", "BatchNormalization", F([[1, 2]]), F([INF, 1]), F([0, 0]), F([0.5, 0]), F([1, 1])),
    case("samples", "GridSample", X, F([[[[INF, 0], [NAN, 0], [0.1, 0.2]]]]), padding_mode="border"),
    case(
        *("roi of NaN", "Resize", X, F([0, 0, 0.4, NAN, 1, 1, 0.6, 0.8]), None, np.array([1, 2, 3, 3])),
        **{"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"},
    ),
    case("no range", "DynamicQuantizeLinear", F([1, NAN, 2, -3]), outputs=3, output=1),
    case("PROBIT", "LinearRegressor", F([[0.999], [0.01], [0.5]]), coefficients=[1.0], post_transform="PROBIT", **ML),
    case("single score", "LinearRegressor", F([[0.9], [2]]), coefficients=[1.0], post_transform="LOGISTIC", **ML),
    case(
        *("two classes", "TreeEnsembleClassifier", F([[-1], [1]])),
        **{"outputs": 2, "classlabels_int64s": [0, 1], "class_treeids": [0] * 4, "class_nodeids": [1, 1, 2, 2]},
        **{"class_ids": [0, 1, 0, 1], "class_weights": [0.9, 0.1, 0.2, 0.8], **STUMP},
    ),
    case(
        *("base value", "TreeEnsembleRegressor", F([[-1], [1]])),
        **{"n_targets": 2, "base_values": [5.0, 7.0], "target_treeids": [0, 0], "target_nodeids": [1, 2]},
        **{"target_ids": [0, 1], "target_weights": [1.0, 2.0], **STUMP},
    ),
    case("far end", "Slice", X, *np.array([[3], [2**31 - 1], [2], [-1]])),
    case("first string", "Gather", strings(["a", "b"], ["c", "d"]), np.array([1])),
    case("empty list", "Squeeze", X, np.zeros(0, np.int64)),
    case("scalar one index", "NonZero", F(1)),
    case("negative index", "OneHot", np.array([-1, 1]), np.array(3), F([0, 1]), opset=10),
    case("white space", "StringSplit", strings("a\tb c", "d"), outputs=2),
    pytest.param("every turn", (parse(LOOP, n=4, one=1), {"x": F([1, -3])}), 1, id="Loop"),
    case("mask is all ones", "Dropout", X, opset=10, outputs=2, output=1),
    case("saved variance", "BatchNormalization", X, *np.abs(noise(4, 2)), opset=9, outputs=5, output=4),
    case("nothing varies", "MeanVarianceNormalization", F([[1, 1], [1, 2]]), axes=[1]),
    case("little varies", "MeanVarianceNormalization", noise(2, 9) / F(1e9), axes=[1]),
    case("default alpha", "RNN", noise(2, 1, 3), noise(1, 4, 3), noise(1, 4, 4), hidden_size=4, activations=["Affine"]),
    case("from 88 on", "RNN", F([[[100], [2]]]), F([[[1]]]), F([[[0]]]), hidden_size=1, activations=["Softplus"]),
    case(
        *("past keys", "Attention", noise(1, 1, 1, 4), *noise(2, 1, 1, 3, 4), None, *noise(2, 1, 1, 2, 4, seed=1)),
        **{"is_causal": 1, "opset": 23, "outputs": 3},
    ),
    case(
        *("not seen", "Attention", *noise(3, 1, 1, 2, 4), np.tri(2, dtype=bool)),
        **{"qk_matmul_output_mode": 2, "opset": 23, "outputs": 4, "output": 3},
    ),
    case("all masked", "Attention", *noise(3, 1, 1, 2, 4), F([[1, 1], [1, 0]]) * np.finfo(F).min, opset=23),
    case(
        *("prompt's padding", "GroupQueryAttention", *noise(3, 2, 4, 8), None, None, np.int32([3, 1]), np.int32(4)),
        **{"num_heads": 1, "kv_num_heads": 1, "local_window_size": 2, "outputs": 3, **MICROSOFT},
    ),
    case("spectrum short", "DFT", noise(1, 9, 2), np.array(6), inverse=1, onesided=1),
]


def give(model, results, backend="mine"):
    """The node gets a kernel that gives these results."""
    node = model.graph.node[0]
    ax.register_forward(OPERATORS[node.domain, node.op_type], backend)(lambda op, *inputs: tuple(results))


def judged(model, feeds, backend="mine"):
    op_type = model.graph.node[0].op_type
    return next(node for node in unless_too_new(ax.compare(model, feeds, backend)).nodes if node.op_type == op_type)


def verdict(model, feeds, backend="mine"):
    return judged(model, feeds, backend).verdict


def spoilt(y, place):
    y = y.copy()
    if y.dtype == object:
        y.flat[place] = "1" + y.flat[place]
    elif y.dtype == bool:
        y.flat[place] = not y.flat[place]
    else:
        old = y.flat[place].item()
        y.flat[place] = old ^ 4 if isinstance(old, int) else old * 1.3 + 1.5 if np.isfinite(old) else 3.5
    return y


@pytest.mark.parametrize(("words", "problem", "output"), CASES)
def test_a_right_kernel_gets_the_known_difference(words, problem, output, backend):
    node = judged(*problem, backend)
    differs = node.verdict not in ("agreed", "rounding") or node.cleared
    if differs or onnxruntime.__version__.startswith("1.32."):  # another release may be right
        assert node.verdict == "known difference" and words in node.reason


@pytest.mark.thorough
@pytest.mark.parametrize("replaced", ["mine", "reference"])
@pytest.mark.parametrize(("words", "problem", "output"), CASES)
def test_one_wrong_element_is_a_fault_wherever_it_lies(words, problem, output, replaced):
    model, feeds = problem
    right = run(model, feeds)
    y = right[output]
    wrong = [spoilt(y, place) for place in {*range(min(y.size, 3)), y.size - 1}] if y.size else [np.ones(1, y.dtype)]
    if y.dtype == bool:  # where the two sides differ, it has no third value
        wrong = [y.ravel()[1:], *(spoilt(y, place) for place in np.flatnonzero(y == run_ort(model, feeds)[output]))]
    for result in wrong:
        give(model, [*right[:output], result, *right[output + 1 :]], replaced)
        assert verdict(model, feeds, replaced) == "fault", result


@pytest.mark.parametrize(("factor", "faults"), [(1, []), (1.005, ["Mul"])])
def test_a_known_difference_does_not_excuse_the_rest_of_its_fused_step(monkeypatch, factor, faults):
    fuse_all(monkeypatch, lambda y: y * F(factor))
    model = parse("g (float[4,4] x) => (float[4] y) { m = ReduceMax<keepdims=0>(x, axes)  y = Mul(m, m) }", axes=[1])
    assert [node.op_type for node in ax.compare(model, {"x": ROWS}, "fusing").faults] == faults


def test_every_entry_has_a_case():
    tried = [param.values[0] for param in CASES] + ["VNNI", "out of an integer's range", "padded queries"]
    tried += ["no products", "padding of a prompt", "2^31 steps", "infinite sample"]
    tried.append("one more key")  # beside such a release, the case of a prompt's padding needs it
    assert [entry.reason for entry in ENTRIES if not any(words in entry.reason for words in tried)] == []


@pytest.mark.parametrize(("row", "expected"), [(0, "fault"), (1, "known difference")])
def test_only_a_padded_query_may_give_zeros_where_onnxruntime_does_not(row, expected, monkeypatch):
    inputs = [
        noise(1, 2, 24),
        None,
        None,
        *noise(2, 1, 1, 4, 8),
        np.int32([1]),
        np.int32(4),
        *[None] * 9,
        np.int32([1]),
    ]
    model, feeds = one_node("GroupQueryAttention", inputs, outputs=3, num_heads=1, kv_num_heads=1, **MICROSOFT)
    y, *present = run(model, feeds)
    exact = Original._run

    def unset(self, node, *rest):
        """Memory that onnxruntime does not write may hold anything, zeros too."""
        oracle, outputs = exact(self, node, *rest)
        return oracle, outputs | (
            {"y0": np.where([[[False], [True]]], F(7), outputs["y0"])} if node.name == "node" else {}
        )

    monkeypatch.setattr(Original, "_run", unset)
    y = y.copy()
    y[0, row] = 0
    give(model, [y, *present])
    assert verdict(model, feeds) == expected


def leave_unset(monkeypatch, shape, rows, leftovers):
    """Each run of onnxruntime finds the next of the leftovers in these rows of the results of this shape."""
    exact = Oracle.run

    def unset(*given):
        results = {name: y.copy() for name, y in exact(*given).items()}
        for y in results.values():
            if y.shape == shape:
                y[rows] = next(leftovers)
        return results

    monkeypatch.setattr(Oracle, "run", unset)


def test_a_sum_of_no_products_is_0_whatever_onnxruntime_leaves_there(monkeypatch):
    model, feeds = one_node("MatMulInteger", [np.zeros((3, 0), np.uint8), np.zeros((0, 4), np.int8)])
    leave_unset(monkeypatch, (3, 4), ..., itertools.count(7))
    assert "no products" in judged(model, feeds, "cpu").reason
    give(model, [np.ones((3, 4), np.int32)])
    assert verdict(model, feeds) == "fault"


def test_an_output_that_follows_unset_memory_is_no_fault_from_inside_a_branch(monkeypatch, backend):
    model = parse("""g (bool c, uint8[3,0] a, int8[0,4] b) => (int32[3,4] y) { y = If(c) <
        then_branch = t () => (int32[3,4] p) { p = MatMulInteger(a, b) },
        else_branch = e () => (int32[3,4] q) { q = MatMulInteger(a, b) }> }""")
    leave_unset(monkeypatch, (3, 4), ..., itertools.count(7))
    feeds = {"c": np.array(True), "a": np.zeros((3, 0), np.uint8), "b": np.zeros((0, 4), np.int8)}
    report = ax.compare(model, feeds, backend)
    assert not report.faults and "leaves unset" in str(report)


def padded_prompt(monkeypatch, *, is_unset):
    """The second sequence has two tokens of four."""
    for module in "oracle.unset", "verdict.appeal.known.layers":
        monkeypatch.setattr(f"aidge_onnx.check.{module}.PADDING_IS_UNSET", is_unset)
    inputs = [*noise(3, 2, 4, 8), None, None, np.int32([3, 1]), np.int32(4)]
    return one_node("GroupQueryAttention", inputs, num_heads=1, kv_num_heads=1, outputs=3, **MICROSOFT)


@pytest.mark.parametrize(("is_unset", "expected"), [(True, "known difference"), (False, "fault")])
def test_a_prompts_padding_is_excused_only_beside_a_release_that_leaves_it_unset(is_unset, expected, monkeypatch):
    model, feeds = padded_prompt(monkeypatch, is_unset=is_unset)
    leave_unset(monkeypatch, (2, 4, 8), np.s_[1, 2:], itertools.repeat(7))
    assert verdict(model, feeds, "cpu") == expected


def test_unset_padding_makes_no_fault_and_hides_none_among_the_tokens(monkeypatch):
    model, feeds = padded_prompt(monkeypatch, is_unset=True)
    leave_unset(monkeypatch, (2, 4, 8), np.s_[1, 2:], itertools.count(7))
    report = ax.compare(model, feeds, "cpu")
    assert not report.faults and "leaves unset" in str(report)
    y, *present = run(model, feeds)
    for token in (0, 0), (0, 3), (1, 1):
        wrong = y.copy()
        wrong[token] *= F(1.005)
        give(model, [wrong, *present])
        assert verdict(model, feeds) == "fault"


def test_a_state_that_overflows_may_be_infinite_where_it_is_nan_in_another_order():
    q = noise(1, 4, 8) * F(1e8)
    inputs = [q, q, q, None, None, np.full((1, 4, 1), 1e8, F)]
    model, feeds = one_node(
        "LinearAttention", inputs, 27, outputs=2, q_num_heads=1, kv_num_heads=1, update_rule="delta"
    )
    y, state = run(model, feeds)
    assert np.isnan(state).any()
    give(model, [y, np.where(np.isnan(state), F(INF), state)])
    assert verdict(model, feeds) == "known difference"


@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_a_result_far_beyond_its_codes_saturates(op_type):
    """Only on x86 does onnxruntime wrap it."""
    model, feeds = one_node(op_type, [*(np.uint8([0, 200] * 16), F(1), np.uint8(0)) * 2, F(1e-8)], **MICROSOFT)
    for result, expected in ([0, 255], ("agreed", "known difference")), ([0, 7], ("fault",)), ([255, 255], ("fault",)):
        give(model, [np.uint8(result * 16)])
        assert verdict(model, feeds) in expected


def test_a_direct_sum_may_make_nan_of_an_infinite_sample_unless_both_ffts_agree():
    x = noise(1, 32, 1)
    x[0, 16] = INF
    model, feeds = one_node("DFT", [x], 17)
    (y,) = run(model, feeds)
    for place, expected in (np.s_[0, :, 1], "known difference"), (np.s_[0, 0, 0], "fault"):
        y[place] = NAN
        give(model, [y.copy()])
        assert verdict(model, feeds) == expected


def test_an_infinite_state_must_keep_its_sign():
    q = np.full((1, 1, 4), 1e30, F)
    model, feeds = one_node(
        "LinearAttention", [q] * 3, 27, outputs=2, q_num_heads=1, kv_num_heads=1, update_rule="linear"
    )
    y, state = run(model, feeds)
    give(model, [y, -state])
    assert verdict(model, feeds) == "fault"


def test_codes_that_are_made_after_their_scale_and_zero_point_get_no_fault_from_those():
    x = noise(3, 4)
    x[-1, -1] = NAN
    inputs = [x, np.arange(20, dtype=np.uint8).reshape(4, 5), F(0.1)]
    assert not ax.compare(*one_node("DynamicQuantizeMatMul", inputs, constants=(1, 2), **MICROSOFT), "cpu").faults


def test_a_cast_out_of_range_may_give_anything_but_one_in_range_may_not():
    model, feeds = one_node("Cast", [F([NAN, 1e20, 3])], to=7)
    for result, expected in ([5, 6, 3], "known difference"), ([5, 6, 4], "fault"):
        give(model, [np.array(result)])
        assert verdict(model, feeds) == expected


@pytest.mark.parametrize(
    ("indices", "faulty"), [([1, 0, 1, 3], False), ([2, 1, 1, 0], False), ([3, 0, 1, 3], True), ([1, 0, 2, 3], True)]
)
def test_the_largest_of_a_row_with_nan_is_the_nan_or_the_largest_number(indices, faulty):
    model, feeds = one_node("ArgMax", [ROWS], axis=1, keepdims=0)
    give(model, [np.array(indices)])
    assert (verdict(model, feeds) == "fault") == faulty


def test_a_row_may_not_mix_two_readings():
    model, feeds = one_node("Hardmax", [ROWS[:1]])
    give(model, [np.zeros((1, 4), F)])
    assert verdict(model, feeds) == "fault"


def test_a_bound_of_nan_clips_nothing(backend):
    model, feeds = one_node("Clip", [F([-2, 0, 2]), F(NAN), F(1)])
    assert run(model, feeds, backend)[0].tolist() == [-2, 0, 1] and verdict(model, feeds, backend) == "agreed"


@pytest.mark.parametrize(
    ("values", "places", "expected"),
    [([5, 2], [2, 3], "known difference"), ([5, 1], [2, 0], "fault"), ([NAN, 2], [1, 3], "fault")],
)
def test_top_k_may_rank_nan_last_but_not_halfway(values, places, expected):
    model, feeds = one_node("TopK", [ROWS[0], np.array([2])], outputs=2)
    give(model, [F(values), np.array(places)])
    assert verdict(model, feeds) == expected


def test_excuses_add_up():
    model, feeds = one_node("Cast", [F([0.5, 1e20, 3])], to=22)
    give(model, [np.array([0, 5, 3]).astype(run(model, feeds)[0].dtype)])
    reason = judged(model, feeds).reason
    assert "away from zero" in reason and "undefined" in reason


def codes(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(len(shape)).integers(limits.min, limits.max + 1, shape, dtype)


A, B, U, S = codes(3, 16), codes(16, 8, dtype=np.int8), np.uint8(120), np.int8(0)
IMAGE, FILTERS, SCALE = codes(1, 8, 5, 5), codes(4, 8, 3, 3, dtype=np.int8), F(0.01)
GATES = codes(1, 8, 32, dtype=np.int8)
PRODUCTS = {
    "MatMulInteger": ([A, B], {}),
    "ConvInteger": ([IMAGE, FILTERS, U], {}),
    "QLinearMatMul": ([A, SCALE, U, B, SCALE, S, F(0.1), U], {}),
    "QLinearConv": ([IMAGE, SCALE, U, FILTERS, np.full(4, SCALE), np.zeros(4, np.int8), F(0.2), U], {}),
    "QLinearConv of int8": ([IMAGE.view(np.int8), SCALE, S, FILTERS, SCALE, S, F(0.2), S], {}),
    "QGemm": ([A, SCALE, U, B, SCALE, S, None, F(0.1), U], MICROSOFT),
    "QGemm to floats": ([A, SCALE, U, B, SCALE, S], MICROSOFT),
    "MatMulIntegerToFloat": ([A, B, SCALE, np.full(8, SCALE)], MICROSOFT),
    "DynamicQuantizeMatMul": ([noise(3, 16), B, np.full(8, SCALE)], MICROSOFT),
    "QAttention": ([A[None], codes(16, 48, dtype=np.int8), noise(48), SCALE, SCALE / 9], {"num_heads": 2, **MICROSOFT}),
    "DynamicQuantizeLSTM": (
        [noise(2, 1, 8), GATES, GATES, *[None] * 5, *[F([0.01]), np.int8([0])] * 2],
        {"hidden_size": 8, **MICROSOFT},
    ),
}


@pytest.fixture
def saturating(monkeypatch):
    """An oracle that gets products with large int8 weights wrong, as on a processor without VNNI."""
    exact = Oracle.run

    def inexact(self, inputs):
        is_weight = {name: np.ndim(x) > 1 and x.dtype == np.int8 for name, x in inputs.items()}
        return exact(self, {name: x.clip(-64, 64) if is_weight[name] else x for name, x in inputs.items()})

    monkeypatch.setattr(Oracle, "run", inexact)


@pytest.mark.parametrize("name", PRODUCTS)
def test_exact_products_pass_where_onnxruntime_saturates(name, backend, saturating):
    inputs, attributes = PRODUCTS[name]
    model, feeds = one_node(name.split()[0], inputs, **attributes)
    report = unless_too_new(ax.compare(model, feeds, backend))
    assert report.ok and "VNNI" in str(report)
    give(model, [spoilt(run(model, feeds)[0], 1)])
    assert verdict(model, feeds) == "fault"


@pytest.mark.parametrize("name", PRODUCTS)
def test_exact_products_pass_on_this_processor(name):
    inputs, attributes = PRODUCTS[name]
    weights = [position for position, x in enumerate(inputs) if position and x is not None]
    model, feeds = one_node(name.split()[0], inputs, constants=weights, **attributes)
    assert unless_too_new(ax.compare(model, feeds, "reference")).ok


def outlier():
    x = 3 * noise(1, 10, 4, 4)
    x[0, 0, 2, 2] = 5e4
    return one_node("LRN", [x], size=3)


def test_two_references_clear_a_result_where_onnxruntime_loses_digits(backend):
    node = ax.compare(*outlier(), backend).nodes[0]
    assert node.verdict == "rounding" and node.cleared and "onnx.reference" in node.reason


def test_one_reference_is_not_enough(monkeypatch):
    monkeypatch.setattr("onnx.reference.ReferenceEvaluator.run", lambda self, names, feeds: [0 * feeds["x0"]])
    assert verdict(*outlier(), "reference") == "fault"


def test_a_replaced_reference_kernel_does_not_vouch_for_itself(monkeypatch):
    model, feeds = outlier()
    give(model, wrong := [run(model, feeds)[0] * F(1.01)], "reference")
    monkeypatch.setattr("onnx.reference.ReferenceEvaluator.run", lambda self, names, feeds: wrong)
    assert verdict(model, feeds, "reference") == "fault"


def test_onnxruntime_in_float64_clears_a_result_where_it_overflows():
    model, feeds = one_node("ReduceL2", [F([3e30, 4e30])])
    for result, expected in (5e30, "rounding"), (6e30, "fault"):
        give(model, [F([result])])
        assert verdict(model, feeds) == expected


def test_the_referee_also_rules_on_integers(monkeypatch):
    exact = Original.run
    monkeypatch.setattr(Original, "run", lambda *given: {name: y + 1 for name, y in exact(*given).items()})
    model, feeds = one_node("Neg", [np.array([1, 2])])
    assert ax.compare(model, feeds, "reference").nodes[0].cleared
    give(model, [np.array([-1, 2])])
    assert verdict(model, feeds) == "fault"


def test_the_referee_also_rules_on_sequences_and_shapes(monkeypatch):
    exact = Original.run
    monkeypatch.setattr(Original, "run", lambda *given: {name: y[:-1] for name, y in exact(*given).items()})
    model, feeds = one_node("SplitToSequence", [noise(3, 2)])
    assert judged(model, feeds, "reference").cleared
    give(model, [run(model, feeds)[0][::-1]])
    assert verdict(model, feeds) == "fault"
