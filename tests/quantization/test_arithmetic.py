import numpy as np
import pytest

from aidge_onnx.core.dtypes import INT8
from aidge_onnx.quantization.calibration import covering_exponent
from aidge_onnx.quantization.selection import fewest


def test_the_covering_exponent_is_the_finest_that_does_not_saturate():
    peaks = [127 / 128, 1, 127, 127.5, 0, 1e30, np.inf, np.nan]
    assert [covering_exponent(peak, INT8) for peak in peaks] == [-7, -6, 0, 1, -60, None, None, None]


@pytest.mark.parametrize("needed", ["", "a", "b", "c", "ae", "bdf", "g", "abcdefg"])
def test_only_the_suspects_that_are_needed_are_kept(needed):
    assert fewest("abcdefg", set(needed).issubset) == list(needed)
