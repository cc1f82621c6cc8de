import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.layers import (
    assert_planned_like_ort,
    assert_refused,
    counting,
    fixed_node,
    floats,
    normal,
    seeds,
)
from tests.support.models import assert_same, one_node, run


@pytest.mark.parametrize("length", [None, np.array(3), np.array(8)])
@pytest.mark.parametrize(("parts", "attributes"), [(1, {}), (1, {"onesided": 1}), (2, {}), (2, {"inverse": 1})])
@pytest.mark.parametrize("opset", [17, 20])
def test_dft(backend, opset, parts, attributes, length):
    x = normal(np.random.default_rng(0), 2, 5, 6, parts)
    assert_planned_like_ort(*fixed_node("DFT", [x, length], opset, **attributes), backend, atol=1e-4)


@pytest.mark.parametrize("length", [4, 7, 12])
def test_the_inverse_of_a_one_sided_spectrum(backend, length):
    x = counting(2, length, 1)
    (spectrum,) = run(*one_node("DFT", [x], onesided=1), backend)
    assert_same(run(*fixed_node("DFT", [spectrum, np.array(length)], onesided=1, inverse=1), backend), [x], 1e-5)


@given(st.integers(1, 8), st.integers(1, 4), st.integers(1, 2), st.integers(0, 1), st.booleans(), seeds)
def test_stft(backend, length, step, parts, onesided, windowed, rng):
    framing = [normal(rng, length)] if windowed else [None, np.array(length)]
    inputs = [normal(rng, 2, 17, parts), np.array(step), *framing]
    assert_planned_like_ort(*fixed_node("STFT", inputs, onesided=onesided), backend, atol=1e-4)


@pytest.mark.parametrize(("bands", "length"), [(20, 16), (40, 400)])
def test_mel_weight_matrix(backend, bands, length):
    inputs = [*map(np.array, (bands, length, 16000)), floats(20), floats(8000)]
    assert_planned_like_ort(*one_node("MelWeightMatrix", inputs, constants=range(5)), backend)


@pytest.mark.parametrize(("opset", "edge"), [(17, 4 / 46), (29, 0.08)])
def test_the_hamming_window_changed_its_coefficients(backend, opset, edge):
    assert_same(run(*one_node("HammingWindow", [np.array(2)], opset), backend), [floats([edge, 1])], rtol=1e-5)


def test_refusals(backend):
    x = counting(1, 4, 2)
    assert_refused(*one_node("DFT", [x, None, np.array(-1)]), backend, "axis")
    assert_refused(*one_node("DFT", [x], onesided=1), backend, "(?i)real")
    assert_refused(*one_node("STFT", [x, np.array(0)]), backend, "steps of 0")
    assert_refused(*one_node("HannWindow", [np.array(2**40)]), backend, "limit")
