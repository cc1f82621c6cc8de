import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.models import assert_matches_ort, assert_same, parse, run, run_ort

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2

NESTED = """g (float[2,3] x, int64 n, bool flag) => (float[2,3] last, float[?,2,3] every) {
    twice = Add(x, x)
    last, every = Loop(n, flag, x) <body = body (int64 i, bool go, float[2,3] v)
            => (bool again, float[2,3] next, float[2,3] seen) {
        two = Constant<value = int64 {2}>()
        odd = Mod(i, two)
        is_odd = Cast<to = 9>(odd)
        next = If(is_odd) <then_branch = a () => (float[2,3] r) { r = Add(v, twice) },
                           else_branch = b () => (float[2,3] s) { s = Mul(v, w) }>
        seen = Relu(v)
        again = Less(i, two)
    }>
}"""


@pytest.mark.parametrize(("trips", "flag"), [(9, True), (2, True), (0, True), (-1, True), (9, False)])
def test_a_branch_in_a_loop_reads_values_of_every_outer_graph(trips, flag, backend):
    feeds = {"x": X, "n": np.array(trips), "flag": np.array(flag)}
    assert_matches_ort(parse(NESTED, w=np.float32([1, 2, 3])), feeds, backend)


def test_one_scheduler_takes_another_path_on_each_call(backend):
    model = parse(NESTED, w=np.float32([1, 2, 3]))
    scheduler = ax.Scheduler(ax.load_onnx(model), backend)
    calls = [{"x": X * n, "n": np.array(n), "flag": np.array(True)} for n in (3, 0, 1, 2)]
    results = [list(scheduler.forward(feeds).values()) for feeds in calls]
    assert_same(results, [run_ort(model, feeds) for feeds in calls])


def doubling(inputs, outputs="y"):
    return parse(f"""g (float[1] x, int64 n) => (float[?] y) {{
        {outputs} = Loop({inputs}) <body = body (int64 i, bool go, float[?] v) => (bool again, float[?] next) {{
            next = Concat<axis = 0>(v, v)
            size = Size(next)
            most = Constant<value = int64 {{8}}>()
            again = Less(size, most)
        }}>
    }}""")


@pytest.mark.parametrize(("inputs", "size"), [('n, "", x', 32), ('"", "", x', 8)])
def test_the_condition_of_a_counted_loop_is_ignored_and_shapes_may_grow(inputs, size, backend):
    assert_same(run(doubling(inputs), {"x": np.float32([1]), "n": np.array(5)}, backend), [np.ones(size, np.float32)])


def test_the_branch_that_is_not_taken_need_not_fit(backend):
    model = parse("""g (float[?] x) => (float[?] y) {
        size = Size(x)
        two = Constant<value = int64 {2}>()
        fits = Equal(size, two)
        y = If(fits) <then_branch = a () => (float[?] r) { r = Add(x, w) },
                      else_branch = b () => (float[?] s) { s = Identity(x) }>
    }""", w=np.float32([1, 2]))  # fmt: skip
    for size in (2, 3):
        assert_matches_ort(model, {"x": np.ones(size, np.float32)}, backend)


SUM = (
    "body = body (float[2] total, float[2] a) => (float[2] next, float[2] out) { next = Add(total, a) out = Neg(next) }"
)


@pytest.mark.parametrize(
    "attributes",
    ["scan_input_axes = [-1]", "scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1]"],
)
@pytest.mark.parametrize("backwards", [0, 1])
def test_scan_axes_and_directions(attributes, backwards, backend):
    model = parse(f"""g (float[2] s, float[2,3] x) => (float[2] t, float[?,?] y) {{
        t, y = Scan<num_scan_inputs = 1, {attributes}, scan_output_directions = [{backwards}], {SUM}>(s, x)
    }}""")
    assert_matches_ort(model, {"s": np.float32([1, 2]), "x": X}, backend)


def test_a_scan_of_nothing_keeps_its_state(backend):
    model = parse(f"""g (float[2] s, float[?,2] x) => (float[2] t, float[?,2] y) {{
        t, y = Scan<num_scan_inputs = 1, {SUM}>(s, x)
    }}""")
    feeds = {"s": np.float32([1, 2]), "x": np.empty((0, 2), np.float32)}
    assert_same(run(model, feeds, backend), list(feeds.values()))


@pytest.mark.parametrize("backwards", [0, 1])
def test_scan_8_has_batches_and_lengths(backwards, backend):
    text = f"""g (int64[2] n, float[2,2] s, float[2,3,2] x) => (float[2,2] t, float[2,3,2] y) {{
        t, y = Scan<num_scan_inputs = 1, directions = [{backwards}], {SUM}>(n, s, x)
    }}"""
    model = parse(text, opset=8)
    feeds = {"n": np.array([3, 2]), "s": X[:, :2], "x": np.arange(12, dtype=np.float32).reshape(2, 3, 2)}
    assert_matches_ort(model, feeds, backend)
    assert ax.export_onnx(ax.load_onnx(model)).graph.node == model.graph.node
    with pytest.raises(ax.AidgeError, match="Scan"):
        ax.export_onnx(ax.load_onnx(model), opset=9)


def test_a_loop_builds_a_sequence(backend):
    model = parse("""g (float[2,3] x, int64 n) => (seq(float[2,3]) all, float[?,3] joined) {
        empty = SequenceEmpty()
        all = Loop(n, "", empty) <body = b (int64 i, bool go, seq(float[2,3]) s) => (bool again, seq(float[2,3]) next) {
            factor = Cast<to = 1>(i)
            scaled = Mul(x, factor)
            next = SequenceInsert(s, scaled)
            again = Identity(go)
        }>
        joined = ConcatFromSequence<axis = 0>(all)
    }""")
    assert_matches_ort(model, {"x": X, "n": np.array(3)}, backend)


def test_types_pass_through_a_body_that_declares_none():
    model = parse(f"""g (float[2] s, float[5,2] x) => (t, y) {{
        t, y = Scan<num_scan_inputs = 1, {SUM.replace("float[2] ", "")}>(s, x)
    }}""")
    assert [str(value.type) for value in ax.load_onnx(model).outputs] == ["float32[2]", "float32[5,2]"]


def test_an_error_in_a_body_names_the_inner_node(backend):
    model = parse(NESTED, w=np.float32([1, 2]))
    with pytest.raises(ax.AidgeError, match="Mul node that produces 's'"):
        run(model, {"x": X, "n": np.array(1), "flag": np.array(True)}, backend)


def test_a_condition_must_be_one_boolean():
    model = parse("""g (bool[2] c) => (bool[2] y) {
        y = If(c) <then_branch = a () => (bool[2] r) { r = Not(c) }, else_branch = b () => (bool[2] s) { s = Not(c) }>
    }""")
    with pytest.raises(ax.AidgeError, match=r"If node.*must be one bool"):
        run(model, {"c": np.array([True, True])})
