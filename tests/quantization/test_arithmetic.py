from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aidge_onnx.backends.reference.fixed_point import divide, rescale, saturate, total
from aidge_onnx.core.dtypes import INT8, INT16
from aidge_onnx.quantization.calibration import covering_exponent

TWO = Fraction(2)


@pytest.mark.parametrize("shift", [-200, -62, -9, -2, -1, 0, 3, 47, 200])
def test_rescaling_rounds_ties_to_even_and_never_wraps(shift):
    xs = [*range(-1030, 1030), 2**52, -(2**52)]
    expected = [max(-32768, min(32767, round(x * TWO**shift))) for x in xs]
    assert saturate(rescale(np.array(xs), shift, 0), INT16).tolist() == expected


@pytest.mark.parametrize("divisor", [1, 2, 6, 9])
def test_division_rounds_ties_to_even(divisor):
    assert divide(np.arange(-40, 40), divisor).tolist() == [round(Fraction(x, divisor)) for x in range(-40, 40)]


@given(st.lists(st.tuples(st.integers(-32768, 32767), st.integers(-30, 8)), min_size=2, max_size=2))
def test_a_sum_is_rounded_once(terms):
    assert total([(np.array(x), own) for x, own in terms], 0) == round(sum(x * TWO**own for x, own in terms))


def test_the_covering_exponent_is_the_finest_that_does_not_saturate():
    peaks = [127 / 128, 1, 127, 127.5, 0, 1e30, np.inf, np.nan]
    assert [covering_exponent(peak, INT8) for peak in peaks] == [-7, -6, 0, 1, -60, None, None, None]
