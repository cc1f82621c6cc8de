import json
import time

import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.models import parse

X = np.ones((2, 6), np.float32)
LOOP = """g (float[2,6] x, int64 n) => (float[2,6] y) {
    [loop] y = Loop(n, "", x) <body = b (int64 i, bool go, float[2,6] v) => (bool on, float[2,6] w) {
        on = Identity(go)
        [inner] w = Neg(v)
    }>
}"""


def test_each_step_has_its_kernel_backend_shape_and_time(scratch_registry):
    @ax.register_forward(ax.ReLU, "slow")
    def sleepy(op, x):
        time.sleep(0.003)
        return x

    graph = ax.sequential([ax.Slice([0], [3], [1]), ax.ReLU()])
    first, second = ax.Scheduler(graph, "slow").profile({"input": X}, repeats=2).steps
    assert (first.label, first.op_type, first.backend, first.shapes) == ("Slice_0", "Slice", "reference", ((2, 3),))
    assert (second.nodes, second.kernel, second.backend) == ((graph.nodes[1],), "sleepy", "slow")
    assert second.seconds >= 0.003


def test_a_loop_counts_its_body_apart_and_encloses_it_in_the_trace(backend):
    profile = ax.Scheduler(ax.load_onnx(parse(LOOP)), backend).profile({"x": X, "n": np.int64(3)}, repeats=1)
    calls = {step.label: step.calls for step in profile.steps}
    assert (calls["loop"], calls["inner"]) == (1, 3)
    outer, *inner = json.loads(json.dumps(profile.chrome_trace()))["traceEvents"]
    assert (outer["name"], outer["ph"], outer["args"]["shapes"]) == ("loop", "X", [[2, 6]])
    assert all(
        outer["ts"] <= event["ts"] <= event["ts"] + event["dur"] <= outer["ts"] + outer["dur"] for event in inner
    )
    assert profile.seconds * 1e6 == pytest.approx(outer["dur"])


def test_repeats_must_be_positive():
    with pytest.raises(ax.AidgeError, match="repeats"):
        ax.Scheduler(ax.sequential([ax.ReLU()])).profile({"input": X}, repeats=0)


def test_counts_add_up_over_calls_of_any_shapes(backend):
    graph = ax.sequential([ax.ReLU(), ax.Slice([0], [2], [1]), ax.LeakyReLU()], shape=["n", 6])
    scheduler, (relu, cut, leaky) = ax.Scheduler(graph, backend), graph.nodes
    scheduler.memory_plan({"input": (5, 6)})
    assert (scheduler.consumed(relu), scheduler.produced(relu)) == ((0,), (0,))
    for rows in (2, 2, 1):
        scheduler.forward({"input": X[:rows]})
    assert (scheduler.consumed(cut), scheduler.produced(cut)) == ((30, 3, 3, 3), (10,))
    assert (scheduler.consumed(relu), scheduler.produced(leaky)) == ((30,), (10,))


def test_counts_follow_loops_and_sizes_that_depend_on_data(backend):
    graph = ax.load_onnx(parse(LOOP))
    scheduler = ax.Scheduler(graph, backend)
    scheduler.forward({"x": X, "n": np.int64(3)})
    assert scheduler.produced(next(node for node in graph.all_nodes() if node.name == "inner")) == (36,)
    graph = ax.sequential([ax.ops.NonZero(), ax.ops.Neg()])
    scheduler = ax.Scheduler(graph, backend)
    scheduler.forward({"input": np.float32([1, 0, 1])})
    assert scheduler.produced(graph.nodes[0]) == scheduler.consumed(graph.nodes[1]) == (2,)
    with pytest.raises(ax.AidgeError, match="a node of the scheduler's graph"):
        scheduler.consumed(graph.clone().nodes[0])


def test_a_call_that_is_repeated_on_the_reference_kernels_shows_both_attempts():
    scheduler = ax.Scheduler(ax.sequential([ax.Cast(to="int8")]))
    profile = scheduler.profile({"input": np.float32([1e30, 1])}, repeats=1)
    assert [(step.backend, step.shapes, step.calls) for step in profile.steps] == [
        ("cpu", ((2,),), 1),
        ("reference", ((2,),), 1),
    ]
    assert len(profile.chrome_trace()["traceEvents"]) == 2
