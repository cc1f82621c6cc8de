"""Functions of registers. NaN and infinity come out as they do in NumPy.

The transcendental ones take float32. Their coefficients are minimax fits, good to 6 units in the last place.
"""

import math
from collections.abc import Sequence

from aidge_onnx.backends.cpu.native.code import Operand, Reg, where
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, INT32, INT64

_LN2_HIGH, _LN2_LOW = 0.693145751953125, math.log(2) - 0.693145751953125
_ROUNDER = 1.5 * 2**23
_WIDE_ROUNDER = 1.5 * 2**52
_PI = 3.141592502593994, 1.5099578831723193e-07, 1.0780605716316238e-14
"""The first two have 24 bits, so that their multiples are exact."""
_LARGEST_ANGLE = 2.0**28
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
_EXP = 1, 1, 0.5, 0.16666578, 0.04166685, 0.008363155, 0.0013901787
_TANH = (
    (1, 0.13381027, 0.0034955896, 2.0609106e-05, 1.3354692e-08),
    (1, 0.46714342, 0.025876988, 0.00032856374, 7.7765714e-07),
)
_ERF = 0.070523694, 0.042275425, 0.009290532, 0.00013432084, 0.0002650463, 7.073192e-05, -1.5327736e-05, 2.752369e-06


def multiply_add(x: Reg, y: Operand, z: Operand) -> Reg:
    """x * y + z, rounded once where the processor can."""
    return x.intrinsic("fmuladd", y, z) if x.dtype.kind == "f" else x * y + z


def is_nan(x: Reg) -> Reg:
    return ~x.equals(x)


def finite(x: Reg) -> Reg:
    """`x`, in a kernel that fails on NaN and infinity."""
    x.code.require(abs(x) < math.inf)
    return x


def at_least(x: Reg, low: Operand) -> Reg:
    """NaN in `x` stays; NaN in `low` is ignored."""
    return where(x < low, low, x)


def at_most(x: Reg, high: Operand) -> Reg:
    return where(x > high, high, x)


def clip(x: Reg, low: Operand, high: Operand) -> Reg:
    return at_most(at_least(x, low), high)


def maximum(x: Reg, y: Reg) -> Reg:
    return where(is_nan(y), y, at_least(x, y))


def minimum(x: Reg, y: Reg) -> Reg:
    return where(is_nan(y), y, at_most(x, y))


def sqrt(x: Reg) -> Reg:
    return x.intrinsic("sqrt")


def rint(x: Reg) -> Reg:
    return x.intrinsic("rint")


def polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result


def exp(x: Reg) -> Reg:
    vanishes = x < -104  # computing that zero by underflow is very slow on some processors
    fraction, power = _exp_apart(where(vanishes, 0, at_most(x, 89)))
    half = power >> 1  # two factors reach the subnormals and infinity
    return where(vanishes, 0, fraction * _two_to(half) * _two_to(power - half))


def exp_of_negative(x: Reg, subnormals: bool = False) -> Reg:
    """For `x` up to 0, or NaN, in fewer steps. The least power of two has the bits of 0, and so makes the result 0.

    To reach the subnormals, the power is raised and the polynomial lowered.
    """
    lift = 24 if subnormals else 0
    rest, power = _reduced(at_least(x, -(127 + lift) * math.log(2)), [math.log(2)], 127 + lift)
    return polynomial(rest, [c * 2.0**-lift for c in _EXP]) * (power << 23).convert("bitcast", FLOAT32)


def _exp_apart(x: Reg) -> tuple[Reg, Reg]:
    """exp(x) as a number near 1 and a power of two."""
    rest, power = _reduced(x, [_LN2_HIGH, _LN2_LOW])
    return polynomial(rest, _EXP), power


def _reduced(x: Reg, parts_of_log_2: Sequence[float], bias: int = 0) -> tuple[Reg, Reg]:
    """What is left of `x` after the nearest multiple of log(2), and which multiple that is, plus `bias`."""
    shifted = multiply_add(x, 1 / math.log(2), _ROUNDER + bias)
    whole = shifted - (_ROUNDER + bias)
    for part in parts_of_log_2:
        x = multiply_add(whole, -part, x)
    return x, shifted.convert("bitcast", INT32) - 0x4B400000  # the bits of _ROUNDER


def _two_to(power: Reg) -> Reg:
    return (power + 127 << 23).convert("bitcast", FLOAT32)


def log(x: Reg) -> Reg:
    subnormal = x < 2.0**-126
    bits = where(subnormal, x * 2.0**23, x).convert("bitcast", INT32)
    power = bits - 0x3F3504F3 >> 23  # leaves a fraction between the square roots of 1/2 and 2
    fraction = (bits - (power << 23)).convert("bitcast", FLOAT32)
    whole = where(subnormal, power - 23, power).convert("sitofp", FLOAT32)
    ratio = (fraction - 1) / (fraction + 1)
    series = ratio * polynomial(ratio * ratio, [2 / n for n in (1, 3, 5, 7, 9)])
    result = multiply_add(whole, _LN2_HIGH, multiply_add(whole, _LN2_LOW, series))
    return where(x > 0, where(x < math.inf, result, x), where(x.equals(0), x.like(-math.inf), math.nan))


def tanh(x: Reg) -> Reg:
    inner = clip(x, -9, 9)
    square = inner * inner
    ratio = inner * polynomial(square, _TANH[0]) / polynomial(square, _TANH[1])
    return clip(where(abs(x) >= 9, x, ratio), -1, 1)


def erf(x: Reg) -> Reg:
    """By way of the odds erf / erfc = (1 + t)**16 - 1, which keep the last bits both near 0 and in Gelu's tail."""
    size = at_most(abs(x), 4.5)
    odds = size * polynomial(size, _ERF)
    for _ in range(4):
        odds = multiply_add(odds, odds, odds + odds)
    return (odds / (odds + 1)).intrinsic("copysign", x)


def sine(x: Reg, quarters: int = 0) -> Reg:
    """Of `x` plus that many quarter turns. The half turns are taken off in float64; a huge angle fails the kernel."""
    x.code.require(~(abs(x) > _LARGEST_ANGLE) | abs(x).equals(math.inf))
    rest = x.convert("fpext", FLOAT64)
    shifted = multiply_add(rest, 1 / math.pi, quarters / 2) + _WIDE_ROUNDER
    halves = shifted - _WIDE_ROUNDER - quarters / 2
    for part in _PI:
        rest = multiply_add(halves, -part, rest)
    size = (rest * polynomial(rest * rest, _SINE)).convert("bitcast", INT64)
    return (size ^ shifted.convert("bitcast", INT64) << 63).convert("bitcast", FLOAT64).convert("fptrunc", FLOAT32)


def sigmoid(x: Reg) -> Reg:
    """What would be subnormal may be 0."""
    fraction, power = _exp_apart(clip(-x, -87, 89))
    return 1 / multiply_add(fraction, _two_to(power), 1)


def log1p(x: Reg) -> Reg:
    """For finite `x`."""
    rounded = x + 1
    return where(rounded.equals(1), x, log(rounded) * (x / (rounded - 1)))


def softplus(x: Reg) -> Reg:
    return at_least(x, 0) + log1p(exp(-abs(x)))


def expm1_of_negative(x: Reg) -> Reg:
    half = tanh(x * 0.5)
    return (half + half) / (1 - half)
