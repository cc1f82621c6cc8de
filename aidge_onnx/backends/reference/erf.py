"""The error function, which NumPy lacks: a short Taylor series around the nearest point of a grid."""

import math
from functools import cache

import numpy as np
from numpy.polynomial.hermite import hermvander

from aidge_onnx.core.dtypes import FLOAT64, Array, DType

_END = 6  # from here on, erf rounds to 1
_POINTS_PER_UNIT = 256


@cache
def _coefficients(dtype: DType) -> Array:
    """A row for each power, from the highest, and a column for each point."""
    degree = 6 if dtype == FLOAT64 else 3
    grid = np.arange(_END * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    # The derivative n + 1 of erf is its first times (-1)^n times the Hermite polynomial n.
    slope, hermite = 2 / math.sqrt(math.pi) * np.exp(-(grid**2)), hermvander(grid, degree).T
    rows = [slope * (-1) ** n * hermite[n] / math.factorial(n + 1) for n in reversed(range(degree))]
    return np.array([*rows, [math.erf(point) for point in grid]], dtype)


def erf(x: Array) -> Array:
    """For float32 or float64."""
    magnitude = np.minimum(np.abs(x), _END)
    nearest = np.rint(np.fmin(magnitude, _END) * _POINTS_PER_UNIT)  # fmin drops NaN, which the offset keeps
    point, offset = nearest.astype(np.intp), magnitude - nearest / _POINTS_PER_UNIT
    total = np.zeros_like(x)
    for row in _coefficients(x.dtype):
        total *= offset
        total += row.take(point)
    return np.asarray(np.copysign(total, x))
