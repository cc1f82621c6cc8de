import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aidge_onnx as ax
from aidge_onnx.core.dtypes import as_dtype
from tests.support.drawn import (
    COMMON_DTYPES,
    assert_refused,
    axis_lists,
    check_node,
    int64,
    opsets,
    result,
    shapes,
    tensor,
)
from tests.support.models import assert_same, run, run_ort

LOWEST, HIGHEST = -(2**63), 2**63 - 1
bounds = st.integers(-7, 7) | st.sampled_from([LOWEST, -(2**31), 2**31 - 1, HIGHEST])
steps = st.sampled_from([1, 2, 3, -1, -2, -3, 100, -100])


def drawn_bounds(data, count, step=steps):
    """Starts, ends and steps. onnxruntime misreads the largest end with a negative step, so that is left out."""
    triples = st.tuples(bounds, bounds, step).filter(lambda triple: triple[2] > 0 or triple[1] < 2**31 - 1)
    return list(zip(*(data.draw(triples) for _ in range(count)), strict=True))


@settings(max_examples=60)
@given(st.data(), opsets(), shapes(min_size=0), st.sampled_from([*COMMON_DTYPES, "uint8", "bool", "string"]))
def test_random_bounds_match_onnxruntime(backend, data, opset, shape, dtype):
    axes = data.draw(st.none() | axis_lists(len(shape), opset))
    starts, ends, by = drawn_bounds(data, len(axes or shape), steps if opset >= 10 else st.just(1))
    if opset < 10:
        check_node(data, backend, "Slice", [tensor(shape, dtype)], opset, starts=starts, ends=ends, axes=axes)
    else:
        inputs = [tensor(shape, dtype), int64(*starts), int64(*ends), axes and int64(*axes), int64(*by)]
        check_node(data, backend, "Slice", inputs, opset, since=11 if min(axes or [0]) < 0 else 7)


@given(st.data(), shapes(1, 3), st.lists(st.sampled_from(["ReLU", "LeakyReLU", "Slice", "Cast"]), max_size=8))
def test_random_chains_match_onnxruntime_node_after_node(backend, data, shape, kinds):
    """Each node has a session of its own, because onnxruntime keeps a chain of float16 in float32."""
    x = expected = tensor([3 * size for size in shape]) * 20
    chain = []
    for kind in kinds:
        if kind == "Slice":
            axis = data.draw(st.integers(0, x.ndim - 1))
            step = data.draw(st.sampled_from([1, 2, -1, -2]))
            op = ax.Slice(*(([1], [HIGHEST]) if step > 0 else ([-2], [LOWEST])), [axis], [step])
        elif kind == "Cast" or expected.dtype.name not in ("float16", "float32"):
            op = ax.Cast(data.draw(st.sampled_from([*COMMON_DTYPES, "int16", "bool"])))
        else:
            op = ax.ReLU() if kind == "ReLU" else ax.LeakyReLU(data.draw(st.sampled_from([0.01, 0.3, -1.1])))
        chain.append(op)
        (expected,) = run_ort(ax.export_onnx(ax.sequential([op], expected.dtype, [None] * x.ndim)), {"input": expected})
    assert_same(run(ax.sequential(chain, x.dtype, x.shape), {"input": x}, backend), [expected])


@pytest.mark.parametrize(
    ("start", "end", "step", "selected"),
    [
        (-100, LOWEST, -1, [0]),  # Python selects nothing
        (4, HIGHEST, -1, []),  # onnxruntime selects everything
        (4, 2**31 - 1, -1, []),
        (4, -1, -1, []),
        (HIGHEST, LOWEST, -1, [4, 3, 2, 1, 0]),
        (LOWEST, HIGHEST, HIGHEST, [0]),
        (HIGHEST, LOWEST, LOWEST, [4]),
    ],
)
def test_bounds_are_clamped_as_onnx_says(start, end, step, selected, backend):
    assert result(backend, "Slice", np.arange(5), int64(start), int64(end), None, int64(step)).tolist() == selected


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64", "uint64", "int8"])
def test_other_dtypes_with_int32_bounds(dtype, backend):
    x = np.arange(5).astype(as_dtype(dtype))
    assert_same(result(backend, "Slice", x, *np.int32([[3], [0], [0], [-2]])), x[[3, 1]])


def test_bounds_that_come_with_the_call_may_change(backend):
    graph = ax.Graph()
    x, end = graph.add_input("x", "int64", [5]), graph.add_input("end", "int64", [1])
    graph.add_output(graph.add(ax.Slice(), x, int64(0), end), "y")
    scheduler = ax.Scheduler(graph, backend)
    assert [scheduler.forward({"x": np.arange(5), "end": int64(n)})["y"].size for n in (2, 4, 0, 2)] == [2, 4, 0, 2]


@pytest.mark.parametrize(
    "operands", [[[0], [1], [0], [0]], [[0], [1], [2]], [[0, 0], [1, 1], [1, -1]], [[0, 0], [1]], [[0] * 3, [1] * 3]]
)
def test_impossible_bounds_are_refused(operands, backend):
    assert_refused(backend, "Slice", [tensor((2, 2)), *(int64(*operand) for operand in operands)])
