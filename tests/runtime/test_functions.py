"""A model's own functions."""

import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.models import assert_matches_ort, assert_same, parse, run

X = np.float32([-2, 0, 3])


def with_functions(main, *functions):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    return parse(" ".join([main, *(f"{header} {function}" for function in functions)]), domains={"local": 1})


def test_attributes_pass_through_calls_and_have_defaults(backend):
    model = with_functions(
        """g (float[3] x) => (float[3] a, float[3] b, float[3] c) {
            a = local.Outer<slope = 0.5>(x) b = local.Outer(x) c = local.Inner(x) }""",
        "Outer <slope: float = 0.25> (x) => (y) { y = local.Inner<alpha: float = @slope>(x) }",
        "Inner <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }",
    )
    expected = [np.where(X < 0, X * np.float32(slope), X) for slope in (0.5, 0.25, 0.01)]
    assert_same(run(model, {"x": X}, backend), expected)


def test_inputs_and_outputs_may_be_left_out(backend):
    model = with_functions(
        'g (float[3] x, float top) => (float[3] a, float[3] b) { a = local.F(x) "", b = local.F(x, "", top) }',
        "F (x, low, high) => (y, z) { y = Clip(x, low, high) z = Neg(y) }",
    )
    assert_same(run(model, {"x": X, "top": np.float32(1)}, backend), [X, np.float32([2, 0, -1])])


def test_shapes_in_a_function_may_depend_on_data(backend):
    model = with_functions(
        "g (float[3] x) => (int64[1,?] y) { found = local.F(x) y = Add(found, found) }",
        "F (x) => (y) { at = NonZero(x) y = Neg(at) }",
    )
    scheduler = ax.Scheduler(ax.load_onnx(model), backend)
    for x, expected in ((X, [[0, -4]]), (X + 1, [[0, -2, -4]])):
        assert scheduler.forward({"x": x})["y"].tolist() == expected


@pytest.mark.parametrize("flag", [False, True])
def test_a_branch_in_a_function_reads_its_inputs_and_attributes(flag, backend):
    model = with_functions(
        "g (float[3] x, bool c) => (float[3] z) { y = local.F<k = 0.5>(x, c) z = local.F<k = 3.0>(y, c) }",
        """F <k> (x, c) => (y) { y = If(c) <then_branch = a () => (float[3] r) { r = Elu<alpha: float = @k>(x) },
                                            else_branch = b () => (float[3] s) { s = Abs(x) }> }""",
    )
    assert_matches_ort(model, {"x": X, "c": np.array(flag)}, backend)


def test_a_loop_calls_a_function(backend):
    model = with_functions(
        """g (float[3] x, int64 n) => (float[3] y) {
            y = Loop(n, "", x) <body = b (int64 i, bool go, float[3] v) => (bool again, float[3] next) {
                again = Identity(go) next = local.F(v, x) }> }""",
        "F (a, b) => (y) { y = Add(a, b) }",
    )
    assert_same(run(model, {"x": X, "n": np.array(3)}, backend), [4 * X])


def test_an_error_in_a_function_names_the_call():
    model = with_functions(
        "g (float[3] x, float[2] z) => (float[3] y) { [call] y = local.F(x, z) }", "F (a, b) => (y) { y = Add(a, b) }"
    )
    with pytest.raises(ax.AidgeError, match="node 'call'"):
        run(model, {"x": X, "z": X[:2]})


def test_a_function_that_calls_itself_is_refused():
    model = with_functions("g (float[3] x) => (float[3] y) { y = local.F(x) }", "F (x) => (y) { y = local.F(x) }")
    with pytest.raises(ax.AidgeError, match="calls itself"):
        run(model, {"x": X})
