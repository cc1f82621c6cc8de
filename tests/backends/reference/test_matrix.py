import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.layers import (
    assert_planned_like_ort,
    assert_refused,
    counting,
    fixed_node,
    integers,
    normal,
    seeds,
)
from tests.support.models import one_node, run


@given(integers(3, 1, 9), integers(2, 0, 1), st.sampled_from([7, 9, 11, 13]), seeds, st.data())
def test_gemm(backend, sizes, transposed, opset, rng, data):
    (m, k, n), (trans_a, trans_b) = sizes, transposed
    c = data.draw(st.sampled_from([(), (1,), (n,), (m, 1), (m, n), *[None] * (opset >= 11)]))
    alpha, beta = (data.draw(st.sampled_from([1.0, 0.0, -0.5])) for _ in range(2))
    inputs = [normal(rng, *((k, m) if trans_a else (m, k))), normal(rng, *((n, k) if trans_b else (k, n)))]
    inputs += [] if c is None else [normal(rng, *c)]
    make = data.draw(st.sampled_from([one_node, fixed_node]))
    assert_planned_like_ort(
        *make("Gemm", inputs, opset, alpha=alpha, beta=beta, transA=trans_a, transB=trans_b), backend
    )


def test_gemm_keeps_large_integers_exact(backend):
    big = np.array([[2**60 + 1]])
    (y,) = run(*one_node("Gemm", [big, np.array([[1]]), np.array([3])], alpha=2.0, beta=-1.0), backend)
    assert y.tolist() == [[2**61 - 1]]


@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (3,)],
        [(3,), (2, 3, 4)],
        [(2, 4, 3), (3,)],
        [(2, 4, 3), (3, 5)],
        [(2, 1, 4, 3), (5, 3, 2)],
        [(2, 0), (0, 3)],
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_matmul(backend, shapes, dtype):
    assert_planned_like_ort(*one_node("MatMul", [counting(*shape).astype(dtype) for shape in shapes]), backend)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,ij->ij", [(1, 3), (2, 3)]),
        ("b i j, b j -> b i", [(2, 3, 4), (1, 4)]),
        ("ii", [(3, 3)]),
        ("ba", [(2, 3)]),
        (",i->i", [(), (3,)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
    ],
)
def test_einsum(backend, equation, shapes):
    assert_planned_like_ort(*one_node("Einsum", [counting(*shape) for shape in shapes], equation=equation), backend)


def test_refusals(backend):
    a = counting(2, 3)
    assert_refused(*one_node("Gemm", [a, a.T, counting(2, 2, 2)]), backend, "broadcast")
    assert_refused(*one_node("MatMul", [a, a]), backend, "cannot take")
    for equation, cause in {
        "ij,jk": "sizes",
        "i,jk": "ranks",
        "ij,ij->k": "new one",
        "i.j,ij": "not an equation",
    }.items():
        assert_refused(*one_node("Einsum", [a, a], equation=equation), backend, cause)
    inputs = [a, counting(2, 3, 1), np.array([[0], [-1]])]
    assert_refused(*one_node("GroupedMatMul", inputs, 29), backend, "not -1")
