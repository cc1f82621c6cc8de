import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.models import assert_same, parse, run, run_ort

X = np.float32([[1, -2, 3], [-4, 5, -6]])
W = np.float32([0.5, -1, 2])


def graph_of(body, outputs="float[2,3] y", functions="", **weights):
    text = f"g (float[2,3] x) => ({outputs}) {{ {body} }} {functions}"
    return ax.load_onnx(parse(text, domains={"local": 1}, **weights))


def gradients(graph, dy=None, **options):
    trainer = ax.Scheduler(graph, **{"training": True} | options)
    y = trainer.forward({"x": X})["y"]
    return trainer.backward({"y": np.ones_like(y) if dy is None else dy})


def test_gradients_sum_at_fan_outs_and_over_broadcasts(backend):
    found = gradients(graph_of("a = Mul(x, w) b = Mul(a, a) y = Add(b, x)", w=W, unused=W), backend=backend)
    assert_same(found, {"x": 2 * X * W * W + 1, "w": (2 * X * X * W).sum(0), "unused": np.zeros(3, np.float32)})


def test_weights_that_could_be_folded_or_are_constant_nodes_get_gradients():
    graph = graph_of("c = Constant<value_float = 2.0>() v = Mul(w, c) y = Mul(x, v)", w=W)
    found = gradients(graph)
    assert_same([found["w"], found["c"]], [2 * X.sum(0), (X * W).sum()])


def test_gradients_cross_functions_and_shapes_that_depend_on_data():
    square = '<domain: "local", opset_import: ["": 21]> Square (a) => (b) { b = Mul(a, a) }'
    body = "s = local.Square(x) p = Greater(w, zero) i = NonZero(p) g = Gather<axis = 1>(s, i) y = Neg(g)"
    found = gradients(graph_of(body, "float[2,1,?] y", square, w=W, zero=np.float32(0)))
    assert_same(found["x"], -2 * X * np.float32([1, 0, 1]))


def test_an_output_may_be_an_input_or_feed_another_output():
    trainer = ax.Scheduler(
        graph_of("a = Neg(x) y = Add(a, a)", "float[2,3] x, float[2,3] a, float[2,3] y"), training=True
    )
    trainer.forward({"x": X})
    assert_same(trainer.backward({"x": X, "a": 2 * X, "y": 4 * X}), {"x": -9 * X})
    assert_same(trainer.backward({"a": X}), {"x": -X})


def test_nothing_that_backward_needs_can_be_overwritten(backend):
    trainer = ax.Scheduler(graph_of("a = Mul(x, x) b = Relu(a) c = Neg(b) y = Exp(c)"), backend, training=True)
    x, dy = X / 4, np.ones_like(X)
    y = trainer.forward({"x": x})["y"]
    expected = -2 * x * y
    x[...] = y[...] = np.nan
    plan = trainer.memory_plan()
    assert_same(trainer.backward({"y": dy})["x"], expected, rtol=1e-6)
    assert (dy == 1).all()
    assert len({block.offset for block in plan.blocks}) == 4


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_a_gradient_has_the_dtype_of_its_value(dtype):
    graph = ax.sequential([ax.Cast("float32"), ax.LeakyReLU(0.25), ax.Cast("float16")], dtype)
    trainer, x = ax.Scheduler(graph, training=True), X.astype(graph.inputs[0].dtype)
    trainer.forward({"input": x})
    assert_same(
        trainer.backward({"output": np.ones(X.shape, np.float16)})["input"], np.where(X > 0, 1, 0.25).astype(x.dtype)
    )


def test_a_missing_kernel_is_an_error_before_any_work():
    graph = graph_of("[wave] a = Sin(x) b = Cos(a) y = Mul(b, w) s = Shape(a) k = ArgMax(y)", w=W)
    with pytest.raises(ax.AidgeError, match=r"(?s)no backward kernel.*Sin, in node 'wave'.*Cos.*register_backward"):
        ax.Scheduler(graph, training=True)
    assert_same(gradients(graph, training=["w"]), {"w": np.cos(np.sin(X)).sum(0)}, rtol=1e-6)


def test_a_missing_kernel_inside_a_function_names_the_call():
    wave = '<domain: "local", opset_import: ["": 21]> Wave (a) => (b) { b = Sin(a) }'
    with pytest.raises(ax.AidgeError, match="Sin, in node 'call'"):
        ax.Scheduler(graph_of("[call] y = local.Wave(x)", functions=wave), training=True)


def test_a_registered_kernel_is_found_by_backend_and_checked(scratch_registry):
    graph = graph_of("[wave] y = Sin(x)")
    ax.register_backward(ax.ops.Sin, "mine", ["float32"])(lambda op, dy, x: dy * np.cos(x))
    assert_same(gradients(graph, backend="mine")["x"], np.cos(X))
    with pytest.raises(ax.AidgeError, match="no backward kernel"):
        gradients(graph)
    ax.register_backward(ax.ops.Sin, "mine")(lambda op, dy, x: dy.T)
    with pytest.raises(ax.AidgeError, match=r"'wave'.*shape \[3, 2\] for an input of \[2, 3\]"):
        gradients(graph, backend="mine")


def test_a_gradient_that_a_kernel_would_drop_is_refused():
    with pytest.raises(ax.AidgeError, match="only takes the gradient of its first output"):
        gradients(graph_of("n, y = LayerNormalization(x, w)", "float[2,1] y", w=W))


def test_bad_calls():
    graph = graph_of("y = Relu(x)")
    trainer = ax.Scheduler(graph, training=True)
    for call, message in [
        (lambda: ax.Scheduler(graph).backward({"y": X}), "training=True"),
        (lambda: trainer.backward({"y": X}), "forward first"),
        (lambda: trainer.forward({"x": X}) and trainer.backward({"y": X[0]}), r"must be float32\[2,3\]"),
        (lambda: trainer.backward({"z": X}), "'z' is not a float output"),
        (lambda: trainer.backward(X), "a dict of gradients"),
        (lambda: ax.Scheduler(graph, training=["y"]), "not a float input or weight"),
        (lambda: ax.Scheduler(graph, "onnxruntime", training=True), "Train on 'cpu'"),
    ]:
        with pytest.raises(ax.AidgeError, match=message):
            call()


def test_it_follows_new_data_of_trained_and_of_frozen_weights_and_other_edits():
    graph = graph_of("c = Constant<value_float = 2.0>() a = Mul(x, w) y = Mul(a, c)", w=W)
    trainer = ax.Scheduler(graph, training=["w"])

    def expect(y, dw):
        assert_same([trainer.forward({"x": X})["y"], trainer.backward({"y": X})["w"]], [y, dw.sum(0)])

    expect(2 * X * W, 2 * X * X)
    graph.set_weight("w", -W)
    expect(-2 * X * W, 2 * X * X)
    graph.set_weight("c", np.float32(3))
    expect(-3 * X * W, 3 * X * X)
    graph.nodes[-1].op = ax.ops.Add()
    expect(3 - X * W, X * X)


def test_descent_lowers_the_loss_and_the_new_weights_export():
    graph = graph_of("a = Mul(x, w) y = Tanh(a)", w=W / 10)
    trainer, target, losses = ax.Scheduler(graph, training=True), np.tanh(X * 0.2), []
    for _ in range(30):
        error = trainer.forward({"x": X})["y"] - target
        losses.append((error**2).sum())
        graph.set_weight("w", graph.weights["w"] - 0.03 * trainer.backward({"y": error})["w"])
    assert losses[-1] < losses[0] / 100
    assert_same(run_ort(ax.export_onnx(graph), {"x": X}), run(graph, {"x": X}), 1e-5)


def test_a_refused_forward_leaves_no_older_call_for_backward():
    trainer = ax.Scheduler(graph_of("y = Relu(x)"), training=True)
    trainer.forward({"x": X})
    with pytest.raises(ax.AidgeError, match="has the shape"):
        trainer.forward({"x": X[:1]})
    with pytest.raises(ax.AidgeError, match="forward first"):
        trainer.backward({"y": X})


@pytest.mark.parametrize("training", [False, True])
def test_a_scheduler_that_is_given_another_graph_runs_that_one(training):
    scheduler = ax.Scheduler(graph_of("y = Mul(x, w)", w=W), training=training)
    scheduler.forward({"x": X})
    scheduler.graph = graph_of("y = Add(x, w)", w=W)
    assert_same(scheduler.forward({"x": X}), {"y": X + W})
