"""A long sum is as accurate as a short one."""

import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.guard_pages import needs_guard_pages, run_fenced
from tests.support.models import assert_same, one_node, run

LENGTH = 200_003
SUMS = {
    "rows": ("ReduceMean", [(3, LENGTH)], {"axes": [1]}),
    "columns": ("ReduceMean", [(LENGTH, 9)], {"axes": [0]}),
    "short columns": ("ReduceSum", [(960, 40)], {"axes": [0]}),
    "matrices": ("MatMul", [(7, LENGTH), (LENGTH, 17)], {}),
    "vectors": ("MatMul", [(LENGTH,), (LENGTH,)], {}),
    "transposed": ("Gemm", [(3, LENGTH), (5, LENGTH)], {"transB": 1}),
    "channels": ("Conv", [(1, 5003, 4, 4), (9, 5003, 3, 3)], {}),
    "taps": ("Conv", [(1, 2, 301, 299), (2, 1, 300, 297)], {"group": 2}),
    "pool": ("AveragePool", [(1, 3, 301, 299)], {"kernel_shape": [300, 297]}),
    "global pool": ("GlobalAveragePool", [(1, 3, 501, 499)], {}),
}


@pytest.mark.parametrize("name", SUMS)
def test_equal_terms_do_not_drift(name, target):
    """They are the worst case, since they all round the same way."""
    op_type, shapes, attributes = SUMS[name]
    inputs = [np.full(shape, 0.1, np.float32) for shape in shapes]
    (exact,) = run(*one_node(op_type, [x.astype(np.float64) for x in inputs], 12, **attributes))
    (ours,) = run(*one_node(op_type, inputs, 12, **attributes), "cpu")
    assert_same(ours, exact.astype(np.float32), rtol=4e-6 if len(inputs) > 1 else 6e-7)


@needs_guard_pages
@pytest.mark.parametrize("name", SUMS)
def test_every_term_counts_once(name):
    op_type, shapes, attributes = SUMS[name]
    whole = [np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32) for shape in shapes]
    model, feeds = one_node(op_type, whole, 12, **attributes)
    assert_same([*run_fenced(ax.load_onnx(model), feeds, at_end=True).values()], run(model, feeds), rtol=2e-7)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("Softmax", {"axis": 0}), ("LogSoftmax", {"axis": 0}), ("Einsum", {"equation": "ij->j"})],
)
def test_a_sum_within_an_operator_does_not_drift(op_type, attributes, backend):
    x = np.full((LENGTH, 4), 0.1, np.float32)
    x[0] = 1
    (exact,) = run(*one_node(op_type, [x.astype(np.float64)], **attributes))
    assert_same(run(*one_node(op_type, [x], **attributes), backend), [exact.astype(np.float32)], rtol=1e-6)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes"),
    [("MatMul", [(1, LENGTH), (LENGTH, 3)], {}), ("LpPool", [(1, 2, 500, 500)], {"kernel_shape": [499, 499], "p": 1})],
)
def test_the_kernels_that_cpu_falls_back_on_do_not_drift(op_type, shapes, attributes):
    inputs = [np.full(shape, 0.1, np.float32) for shape in shapes]
    (exact,) = run(*one_node(op_type, [x.astype(np.float64) for x in inputs], **attributes))
    assert_same(run(*one_node(op_type, inputs, **attributes)), [exact.astype(np.float32)], rtol=3e-5)
