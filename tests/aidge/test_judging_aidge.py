"""Aidge's kernels as a backend of our scheduler, and as a runtime that is judged."""

import subprocess
import sys

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.check.reduce import reduce
from tests.support.eclipse import needs_aidge
from tests.support.models import assert_same, parse, run, run_ort

pytestmark = needs_aidge
TEXT = """g (float[n] x) => (float[n] y) {
    [scale] s = Mul(x, x)
    [rectify] r = Relu(s)
    [arc] y = Asinh(r)
}"""


def test_a_pinned_node_runs_on_aidges_kernel():
    graph, feeds = ax.load_onnx(parse(TEXT)), {"x": np.float32([np.nan, 0])}
    assert_same(run(graph, feeds), [np.float32([np.nan, 0])])
    graph.nodes[1].backend = "aidge"
    assert_same(run(graph, feeds), [np.float32([0, 0])])


def test_what_aidge_lacks_falls_back_and_results_outlive_the_next_call():
    scheduler = ax.Scheduler(ax.load_onnx(parse(TEXT)), "aidge")
    calls = [{"x": np.float32(x)} for x in ([1, 2], [3, 4], [5], [])]
    for outputs, feeds in zip([scheduler.forward(feeds) for feeds in calls], calls, strict=True):
        assert_same([outputs["y"]], run_ort(parse(TEXT), feeds), 1e-6)


def test_an_index_out_of_range_is_an_error_and_not_the_end_of_the_process():
    model = parse("g (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
    with pytest.raises(ax.AidgeError, match="Gather"):
        run(model, {"x": np.float32([1, 2]), "i": np.int64([1 << 40])}, "aidge")


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_a_constant_divisor_does_not_end_the_process(dtype):
    text, feeds = (
        f"g ({dtype}[2] x) => ({dtype}[2] y) {{ y = Div(x, w) }}",
        {"x": np.array([np.iinfo(dtype).min, 2], dtype)},
    )
    overflows, by_zero = (parse(text, w=np.array([divisor, 2], dtype)) for divisor in (-1, 0))
    assert_same(run(overflows, feeds, "aidge"), run(overflows, feeds))
    with pytest.raises(ax.AidgeError, match="divided by zero"):
        run(by_zero, feeds, "aidge")
    with pytest.raises(ax.UnsupportedError, match="by 0"):
        ax.to_aidge(ax.load_onnx(by_zero))


def test_the_check_finds_the_kernel_that_differs():
    model = parse(TEXT.replace("Asinh", "Neg"))
    assert ax.compare(model, {"x": np.float32([1, 2])}, runtime="aidge").ok
    report = ax.compare(model, {"x": np.float32([np.nan, 2])}, runtime="aidge")
    assert not report.ok and "rectify" in str(report)


def test_a_reduced_case_fails_and_says_that_it_needs_this_package(tmp_path):
    model = parse(TEXT.replace("Asinh", "Neg"))
    reduce(model, {"x": np.float32([np.nan, 2])}, runtime="aidge").save(tmp_path)
    script = tmp_path / "reproduce.py"
    assert "It needs that runtime and aidge-onnx-bridge." in script.read_text()
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 1 and "0.0, expected nan" in done.stdout
