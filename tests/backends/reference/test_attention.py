import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.layers import (
    assert_planned_like_ort,
    assert_refused,
    counting,
    integers,
    normal,
    seeds,
)
from tests.support.models import one_node


@given(st.sampled_from([1, 2, 4]), st.integers(1, 3), st.integers(0, 2), integers(2, 0, 1), st.data(), seeds)
def test_attention(backend, groups, steps, past, flags, data, rng):
    keys, (causal, capped) = past + steps, flags
    mask = data.draw(st.sampled_from([None, normal(rng, steps, keys), normal(rng, 2, 1, steps, keys) > -0.5]))
    inputs = [normal(rng, 2, 4, steps, 4), normal(rng, 2, groups, steps, 4), normal(rng, 2, groups, steps, 3), mask]
    inputs += [normal(rng, 2, groups, past, 4), normal(rng, 2, groups, past, 3)] if past else []
    model, feeds = one_node("Attention", inputs, 23, outputs=3 if past else 1, is_causal=causal, softcap=2.0 * capped)
    assert_planned_like_ort(model, feeds, backend)


def test_refusals(backend):
    x = counting(1, 3, 2, 4)
    assert_refused(*one_node("Attention", [x, x[:, :2], x[:, :2]], 23), backend, "heads")
    assert_refused(*one_node("Attention", [x, x, x, counting(2, 5)], 23), backend, "mask")
    inputs = [x, counting(5, 2), counting(5, 2), np.array([[0, -1]])]
    assert_refused(*one_node("RotaryEmbedding", inputs, 23), backend, "position")
