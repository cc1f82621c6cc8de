"""Python numbers as operands."""

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from tests.support.models import assert_same, parse, run, run_ort

X = object()


def built(op, dtype, operands, *, known):
    """The node reads a graph input, or else a result whose type has not been inferred yet."""
    graph = ax.Graph()
    x = graph.add_input("x", dtype, [2])
    x = x if known else graph.add(ops.Identity(), x)
    graph.add_output(graph.add(op, *(x if item is X else item for item in operands)), "y")
    return graph


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("op", "dtype", "operands", "expected"),
    [
        (ops.Div(), "float16", [X, 4], np.float16([0.5, 1])),
        (ops.Sub(), "float32", [1, X], np.float32([-1, -3])),
        (ops.Mul(), "float64", [X, 0.1], np.float64([0.2, 0.4])),
        (ops.Add(), "int32", [X, [1.0, 2]], np.int32([3, 6])),
        (ops.Max(), "uint64", [X, [1, 2**64 - 1]], np.uint64([2, 2**64 - 1])),
        (ops.Max(), "float32", [3, X, -np.inf], np.float32([3, 4])),
        (ops.Greater(), "float32", [X, 3], np.array([False, True])),
        (ops.Where(), "float32", [[True, False], 0, X], np.float32([0, 4])),
        (ops.Where(), "bool", [X, 1, 0.5], np.float64([1, 1])),
        (ops.Pow(), "float32", [2, X], np.float32([4, 16])),
        (ops.Pow(), "float32", [X, 2], np.float32([4, 16])),
        (ops.Reshape(), "float32", [X, [1, 2]], np.float32([[2, 4]])),
        (ops.Gather(), "float32", [X, 1], np.float32(4)),
        (ops.CastLike(), "float32", [X, 0], np.int64([2, 4])),
        (ops.Resize(), "float32", [X, None, [2]], np.float32([2, 2, 4, 4])),
        (ops.QuantizeLinear(), "float32", [X, 0.5, 1], np.uint8([5, 9])),
        (ops.DequantizeLinear(), "int8", [X, 0.5, -2], np.float32([2, 3])),
        (ops.Clip(max=0.1), "float64", [X], np.float64([0.1, 0.1])),
        (ops.Clip(min=3, max=1e9), "float16", [X], np.float16([3, 4])),
        (ops.Clip(min=2**53 + 1), "int64", [X], np.int64([2**53 + 1] * 2)),
    ],
)
def test_a_number_takes_the_dtype_that_the_operator_calls_for(op, dtype, operands, expected, known):
    feeds = {"x": np.array([2, 4], dtype)}
    assert_same(run(built(op, dtype, operands, known=known), feeds), [expected])
    model = ax.export_onnx(built(op, dtype, operands, known=known))
    onnx.checker.check_model(model, full_check=True)
    assert_same(run_ort(model, feeds), [expected])


@pytest.mark.parametrize(
    ("op", "dtype", "operands"),
    [
        (ops.Mul(), "int64", [X, 0.5]),
        (ops.Add(), "uint8", [-1, X]),
        (ops.Add(), "int8", [X, [1, 200]]),
        (ops.Add(), "int32", [X, float("nan")]),
        (ops.Add(), "float16", [X, 1e6]),
        (ops.Add(), "float16", [X, 1e-12]),
        (ops.And(), "bool", [X, 2]),
        (ops.Gather(), "float32", [X, 0.5]),
        (ops.Clip(min=0.5), "int64", [X]),
    ],
)
def test_a_number_that_cannot_be_held_is_refused(op, dtype, operands):
    with pytest.raises(ax.AidgeError, match="cannot hold"):
        built(op, dtype, operands, known=True)
    for use in ax.export_onnx, lambda graph: run(graph, {"x": np.ones(2, dtype)}):
        with pytest.raises(ax.AidgeError, match="cannot hold"):
            use(built(op, dtype, operands, known=False))


def test_sequential_refuses_such_a_number_at_once():
    with pytest.raises(ax.AidgeError, match="int32 cannot hold"):
        ax.sequential([ax.Cast(to="int32"), ops.Clip(min=0.5)])


def test_edits_take_numbers_and_a_refused_one_changes_nothing():
    graph = ax.sequential([ax.ReLU()], "int32", [2])
    node = graph.insert(graph.inputs[0], ops.Mul(), 3.0)
    graph.replace(node, ops.Sub(), [10, graph.inputs[0]])
    before = str(graph), graph.values
    with pytest.raises(ax.AidgeError):
        graph.replace(node, ops.Mul(), [graph.inputs[0], 0.5])
    with pytest.raises(ax.AidgeError):
        graph.insert(graph.inputs[0], ops.Mul(), 0.5)
    assert (str(graph), graph.values) == before
    assert_same(run_ort(ax.export_onnx(graph), {"input": np.int32([1, 20])}), [np.int32([9, 0])])


def test_a_number_follows_a_later_change_of_dtype_with_all_its_digits():
    graph = built(ops.Mul(), "float16", [X, 0.1], known=True)
    graph.insert(graph.inputs[0], ax.Cast(to="float64"))
    assert_same(run_ort(ax.export_onnx(graph), {"x": np.float16([1, 2])}), [np.float64([0.1, 0.2])])


def test_a_number_beside_a_folded_operand_is_exported_with_its_dtype():
    graph = ax.Graph()
    size = graph.add(ax.Cast(to="float32"), graph.add(ops.Size(), graph.add_input("x", "int8", [3])))
    graph.add_output(graph.add(ops.Div(), size, 2), "y")
    assert_same(run_ort(ax.export_onnx(graph), {"x": np.zeros(3, np.int8)}), [np.float32(1.5)])


def test_numpy_scalars_keep_their_dtype():
    assert built(ops.Pow(), "float32", [X, np.float64(2)], known=True).nodes[0].inputs[1].dtype == np.float64


def test_the_bound_that_an_old_clip_leaves_out_does_not_clip_integers():
    model = parse("g (int32[3] x) => (int32[3] y) { a = Identity(x) y = Clip <min = 0.0> (a) }", opset=9)
    assert_same(run(model, {"x": np.int32([-1, 2, 2**31 - 1])}), [np.int32([0, 2, 2**31 - 1])])
