"""Edits and forks while another thread is in the middle of a call."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import llvmlite.binding as llvm
import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.backends.cpu import steps
from aidge_onnx.runtime import cache, executor, ledger, scheduler
from tests.support.models import parse

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
FEEDS = {"x": np.ones((8, 64), np.float32)}


@pytest.fixture
def graph():
    graph = ax.Graph()
    x, w = graph.add_input("x", "float32", [8, 64]), graph.add_weight("w", np.ones((64, 64), np.float32))
    graph.add_output(graph.add(ops.MatMul(), x, w), "y")
    return graph


@contextmanager
def held_up(call, owner, name):
    """`call` runs in a thread, which waits after its first use of `owner.name` until the block ends."""
    reached, resume, function = threading.Event(), threading.Event(), getattr(owner, name)

    def wait(*arguments, **keywords):
        result = function(*arguments, **keywords)
        if not reached.is_set():
            reached.set()
            resume.wait()
        return result

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as thread:
        patch.setattr(owner, name, wait)
        future = thread.submit(call)
        future.add_done_callback(lambda _: reached.set())
        try:
            reached.wait()
            assert not future.done()
            yield future
        finally:
            resume.set()


@pytest.mark.parametrize(
    "place", [(scheduler, "require_support"), (scheduler, "check_feeds"), (cache, "compile")], ids=str
)
@pytest.mark.parametrize("called_meanwhile", [False, True])
def test_a_weight_that_is_set_during_a_call_is_used_from_the_next(graph, place, called_meanwhile, backend):
    runner = ax.Scheduler(graph, backend)
    graph.set_weight("w", np.full((64, 64), 2, np.float32))
    with held_up(lambda: runner.forward(FEEDS), *place):
        graph.set_weight("w", np.full((64, 64), 3, np.float32))
        assert not called_meanwhile or runner.forward(FEEDS)["y"][0, 0] == 192
    assert [runner.forward(FEEDS)["y"][0, 0] for _ in range(3)] == [192] * 3


def test_a_call_never_mixes_a_weight_with_its_successor(backend):
    text = """g (float[2] x, bool c) => (float[2] y, float[2] w) <float[2] w = {1, 1}> {
        h = Add(x, w)
        y = If(c) <then_branch = t () => (float[2] u) { u = Sub(h, w) }, else_branch = e () => (float[2] h) {}>
    }"""
    graph = ax.load_onnx(parse(text))
    runner = ax.Scheduler(graph, backend)
    with held_up(
        lambda: runner.forward({"x": np.float32([5, 6]), "c": np.array(True)}), executor, "Executable"
    ) as call:
        graph.set_weight("w", np.float32([9, 9]))
    assert [output.tolist() for output in call.result().values()] == [[5, 6], [1, 1]]


def test_one_refilled_buffer_gives_new_weights_each_time(graph, backend):
    runner, buffer = ax.Scheduler(graph, backend), np.empty((64, 64), np.float32)
    for number in 1, 2, 3:
        buffer[...] = number
        graph.set_weight("w", np.broadcast_to(buffer, buffer.shape))
        assert runner.forward(FEEDS)["y"][0, 0] == 64 * number


def holds_in_a_child(check):
    if (child := os.fork()) == 0:
        held = False
        try:
            signal.alarm(120)  # only so that a failure ends
            held = check()
        finally:
            os._exit(not held)
    return os.waitpid(child, 0)[1] == 0


@forks
@pytest.mark.parametrize(
    "place", [(cache, "compile"), (steps, "libraries"), (ledger.Ledger, "_settle")], ids=lambda place: place[1]
)
def test_a_child_runs_whatever_lock_was_held_at_the_fork(graph, place):
    runner = ax.Scheduler(graph)
    with held_up(lambda: (runner.forward(FEEDS), runner.consumed(graph.nodes[0])), *place):
        assert holds_in_a_child(lambda: runner.forward(FEEDS)["y"][0, 0] == 64)


@forks
def test_a_fork_keeps_other_threads_out_of_llvm_and_lets_them_in_again():
    events = []
    callbacks = (lambda: events.append("acquired")), (lambda: events.append("released"))
    llvm.ffi.register_lock_callback(*callbacks)
    try:
        assert holds_in_a_child(lambda: ThreadPoolExecutor(1).submit(llvm.get_process_triple).result())
    finally:
        llvm.ffi.unregister_lock_callback(*callbacks)
    assert events[:2] == ["acquired", "released"]
