"""The kernel cache, the worker threads, and code for other processors."""

import ctypes
import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu import compiler
from aidge_onnx.backends.cpu.loops.structure import structure
from aidge_onnx.backends.cpu.native import assembler, assembling, cache, jit
from aidge_onnx.backends.cpu.native.target import Target, current
from aidge_onnx.backends.cpu.steps import NativeStep
from aidge_onnx.backends.lowering import Options
from aidge_onnx.compile.program import compile
from aidge_onnx.runtime import frame
from aidge_onnx.runtime.scheduler import watched
from tests.support.models import assert_same, run
from tests.support.random_graphs import RandomGraph

TEXT = "define i64 @entry() {\nret i64 42\n}"
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs fork and file modes")


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The texts that are compiled, in a process that remembers none and has an empty cache."""
    texts, optimised = [], assembler.optimised
    monkeypatch.setenv("AIDGE_ONNX_CACHE", str(tmp_path))
    monkeypatch.setattr(jit, "_alive", {})
    monkeypatch.setattr(assembler, "optimised", lambda text, target: texts.append(text) or optimised(text, target))
    return texts


def load_anew():
    jit._alive.clear()
    library = jit.library(TEXT, current())
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(library.address)() == 42


def test_object_code_is_kept_on_disk(compilations):
    load_anew()
    load_anew()
    assert compilations == [TEXT]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]]
)
def test_a_damaged_entry_is_rebuilt(damage, compilations):
    load_anew()
    (entry,) = cache.folder().iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    load_anew()
    load_anew()
    assert len(compilations) == 2


def test_a_cache_that_cannot_be_written_is_bypassed(compilations, tmp_path):
    (tmp_path / "kernels").write_text("a file is in the way")
    load_anew()
    load_anew()
    assert len(compilations) == 2


@posix
def test_a_cache_that_others_can_write_is_not_read(compilations):
    load_anew()
    folder = cache.folder()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    load_anew()
    assert len(compilations) == 2


def test_the_cache_drops_what_was_used_longest_ago(compilations):
    for age, key in enumerate("abc"):
        cache.write(key, bytes(10_000))
        os.utime(cache.folder() / key, (age, age))
    assert cache.read("a")
    cache.trim(cache.folder(), 25_000)
    assert sorted(path.name for path in cache.folder().iterdir()) == ["a", "c"]


def test_a_few_large_entries_do_not_outgrow_the_cache(compilations, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 20 << 20)
    for key in "abcde":
        cache.write(key, bytes(8 << 20))
    assert len(list(cache.folder().iterdir())) == 2


@pytest.mark.parametrize("command", [None, "exit()", "print(flush=True); input()", "import time; time.sleep(99)"])
def test_other_processes_share_the_assembling_and_may_fail_at_it(command, compilations, monkeypatch):
    texts = [TEXT.replace("42", str(number)) for number in range(6)]
    assemble, pipe = assembler.assemble, subprocess.PIPE
    monkeypatch.setattr(assembling, "_TEXT_WORTH_A_PROCESS", 1)
    monkeypatch.setattr(assembling, "usable_cores", lambda: 2)
    if command:
        monkeypatch.setattr(
            assembling, "_start", lambda: subprocess.Popen([sys.executable, "-c", command], stdin=pipe, stdout=pipe)
        )
    else:  # this process waits until the other has taken all the rest

        def after_the_other(*arguments):
            for thread in set(threading.enumerate()) - before:
                thread.join()
            return assemble(*arguments)

        before = set(threading.enumerate())
        monkeypatch.setattr(assembler, "assemble", after_the_other)
    loaded = jit.libraries(texts, current())
    assert [ctypes.CFUNCTYPE(ctypes.c_int64)(library.address)() for library in loaded] == list(range(6))
    assert len(compilations) == 6 if command else len(compilations) <= 1


@pytest.mark.parametrize("seed", range(6))
def test_launches_of_one_structure_have_one_text(seed):
    drawn, texts = RandomGraph(seed, length=14), {}
    steps = [step for _ in range(2) for step in steps_of(drawn)]
    launches = [launch for step in steps if isinstance(step, NativeStep) for launch in step.launches]
    for launch in launches:
        assert texts.setdefault(structure(launch.tiled_nests, launch.recurrence), launch.text()) == launch.text()
    assert len(texts) < len(launches)


def steps_of(drawn):
    return compile(drawn.graph, {value: value.type for value in drawn.graph.inputs}, Options("cpu")).steps


def product(rows):
    graph = ax.Graph()
    w = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    graph.add_output(
        graph.add(ax.ops.Tanh(), graph.add(ax.ops.MatMul(), graph.add_input("x", "float32", [rows, 256]), w)), "y"
    )
    return graph


def test_lengths_that_keep_changing_share_one_kernel(compilations):
    scheduler = ax.Scheduler(product("length"), threads=1)
    for length in range(20, 50):
        scheduler.forward({"x": np.ones((length, 256), np.float32)})
    assert len([text for text in compilations if "%arguments" in text]) == 2
    assert scheduler.profile({"x": np.ones((49, 256), np.float32)}).steps[0].backend == "cpu"


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's memory-deny-write-execute")
def test_without_executable_memory_it_says_so_and_runs_on_reference():
    code = """
import ctypes, sys, numpy as np, aidge_onnx as ax
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0):
    sys.exit(77)
scheduler = ax.Scheduler(ax.sequential([ax.ReLU()], shape=[2]))
feeds = {"input": np.float32([-1, 2])}
print(scheduler.forward(feeds)["output"], scheduler.profile(feeds).steps[0].backend)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[3])
    if done.returncode == 77:
        pytest.skip("denying executable memory needs Linux 6.3")
    assert done.stdout == "[0. 2.] reference\n"
    assert done.stderr.count("denies executable memory") == 1


def test_many_threads_call_one_scheduler():
    scheduler, random = ax.Scheduler(product(200), threads=3), np.random.default_rng(1)
    feeds = [{"x": random.standard_normal((200, 256), np.float32)} for _ in range(8)]
    expected = [ax.Scheduler(scheduler.graph, threads=1).forward(feed) for feed in feeds]
    with ThreadPoolExecutor(4) as pool:
        for result, wanted in zip(pool.map(scheduler.forward, feeds * 10), expected * 10, strict=True):
            assert_same(result, wanted)


def test_watched_calls_each_use_their_own_inputs_and_outputs():
    scheduler = ax.Scheduler(product(200), threads=1)
    feeds = [{"x": np.full((200, 256), number, np.float32)} for number in (0.01, -0.02)]
    results = [watched(scheduler, feed, lambda step, results: None) for feed in feeds]
    assert_same(results, [scheduler.forward(feed) for feed in feeds])


def test_idle_workers_sleep():
    run(product(200), {"x": np.ones((200, 256), np.float32)}, "cpu", threads=4)
    start = time.process_time()
    while (before := time.process_time()) < start + 30:  # they may spin for a while, however long that takes here
        time.sleep(0.1)
        if time.process_time() - before < 0.005:
            return
    pytest.fail("The workers never went to sleep.")


@posix
def test_workers_survive_a_fork_and_do_not_delay_exit():
    code = f"""
import os, runpy, threading, numpy as np, aidge_onnx as ax
scheduler = ax.Scheduler(runpy.run_path({__file__!r})["product"](200), threads=2)
x = np.ones((200, 256), np.float32)
y = scheduler.forward({{"x": x}})["y"]
if os.fork() == 0:
    os._exit(0 if (scheduler.forward({{"x": x}})["y"] == y).all() and threading.active_count() == 2 else 1)
assert os.wait()[1] == 0
scheduler.forward({{"x": x}})
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120, cwd=Path(__file__).parents[3])


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("other", "multiply_add"),
    [
        (Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32, True, True), r"vfmadd\d+ps.*zmm"),
        (Target("x86_64-unknown-linux-gnu", "haswell", "", 32, 16, True, True), r"vfmadd\d+ps.*ymm"),
        (Target("aarch64-unknown-linux-gnu", "cortex-a76", "", 16, 32, True, True), r"fmla\s+v\d+\.4s"),
    ],
    ids=["avx512", "avx2", "neon"],
)
def test_code_for_other_processors_is_vectorised_and_calls_nothing(other, multiply_add, monkeypatch):
    listings = []
    monkeypatch.setattr(compiler, "current", lambda: other)
    monkeypatch.setattr(
        NativeStep, "bind", lambda steps, memory: lambda: listings.extend(map(NativeStep.listing, steps))
    )
    for drawn in map(RandomGraph, range(4)):
        ax.Scheduler(drawn.graph).forward(drawn.feeds)
    run(*saturated_and_selected(3, "int8"), "cpu")
    run(product(20), {"x": np.ones((20, 256), np.float32)}, "cpu")
    assert re.search(multiply_add, listings[-1])
    assert not re.search(r"^\s+(callq?|bl)\s", "".join(listings), re.MULTILINE)


def saturated_and_selected(size, dtype):
    limits, graph = np.iinfo(dtype), ax.Graph()
    x, y = graph.add_input("x", "int32", [size]), graph.add_input("y", dtype, [size])
    narrow = graph.add(ax.Cast(dtype), graph.add(ax.ops.Clip(limits.min, limits.max), x))
    graph.add_output(graph.add(ax.ops.Where(), graph.add(ax.ops.Less(), y, 3), narrow, y))
    graph.add_output(graph.add(ax.QuantizedLeakyReLU(45, -8), y) if limits.min else y)
    numbers = np.random.default_rng(size).integers(-40_000, 40_000, size)
    return graph, {"x": numbers.astype(np.int32), "y": (numbers % 200 - 100).astype(dtype)}


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("size", [2, 3, 8, 17])
def test_short_vectors_of_narrow_integers(size, dtype, target):
    model = saturated_and_selected(size, dtype)
    assert_same(run(*model, "cpu"), run(*model))


def test_a_target_that_the_machine_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("AIDGE_ONNX_TARGET", "vax")
    with pytest.raises(ax.AidgeError, match="this machine runs only"):
        ax.Scheduler(product(1)).forward({"x": np.ones((1, 256), np.float32)})


def test_a_huge_output_is_reused_only_once_the_caller_has_dropped_every_view_of_it(monkeypatch):
    monkeypatch.setattr(frame, "_WORTH_REUSING", 0)
    scheduler = ax.Scheduler(ax.sequential([ax.ReLU()], shape=[100, 100]))

    def forward(number):
        return scheduler.forward({"input": np.full((100, 100), number, np.float32)})["output"]

    kept = [forward(1), forward(2)[5:].T, memoryview(forward(3)), forward(4)]
    assert [np.unique(x).tolist() for x in kept] == [[1], [2], [3], [4]]
    address = kept.pop().ctypes.data
    assert forward(5).ctypes.data == address
    assert [np.unique(x).tolist() for x in kept] == [[1], [2], [3]]


@pytest.mark.parametrize("side", [3, 300])
def test_outputs_that_are_views_of_each_other_are_the_caller_s_own_on_every_call(side):
    graph = ax.Graph()
    y = graph.add_output(graph.add(ax.ReLU(), graph.add_input("x", "float32", [side, side])))
    graph.add_output(graph.add(ax.ops.Reshape([-1]), y))
    scheduler = ax.Scheduler(graph)
    for _ in range(3):
        first, second = scheduler.forward({"x": np.ones((side, side), np.float32)}).values()
        assert first.flags.writeable and second.flags.writeable and not np.shares_memory(first, second)
