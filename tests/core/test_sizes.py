"""Sizes behave as ints do, wherever their guards hold."""

import operator
import random

import pytest

from aidge_onnx.backends.binding import Binder
from aidge_onnx.core.sizes import Pinned, Span, Symbols, alike, larger

ARITHMETIC = operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, larger, min
COMPARISONS = operator.eq, operator.ne, operator.lt, operator.ge


def drawn_results(seed, *numbers):
    draw, numbers = random.Random(seed), [*numbers, 1, 2, 3, -4, 16]
    for _ in range(6):
        function = draw.choice(ARITHMETIC + COMPARISONS[: draw.choice([0, 4])])
        a, b = draw.choice(numbers[:3] + numbers[7:]), draw.choice(numbers)
        numbers.append(0 if function in (operator.floordiv, operator.mod) and not b else function(a, b))
    return numbers


def test_random_formulas_agree_with_ints():
    draw, passed = random.Random(0), 0
    for seed in range(400):
        symbols = Symbols()
        results = drawn_results(seed, *(symbols.symbol(draw.randint(2, 12)) for _ in range(2)))
        binder = Binder(symbols, results)
        for _ in range(20):
            given = draw.randint(0, 20), draw.randint(0, 20)
            if binding := binder.bind(given):
                assert list(binding.shape(results)) == drawn_results(seed, *given)
                passed += 1
    assert passed > 2000


def test_equal_sizes_have_one_spelling():
    symbols = Symbols()
    a, b = symbols.symbol(8), symbols.symbol(5)
    assert alike((a + b) * a * 6 // (2 * a + 2 * b), 3 * a)
    assert alike(((a - 1) // 2 + 1 - 1) // 2 + 1, -(-a // 4))
    assert a - a == 0
    assert not symbols.guards


@pytest.mark.parametrize("part", [slice(None), slice(2, 99, 3), slice(99, None, -2), slice(3, 1), slice(4, 0, -1)])
def test_a_span_selects_what_a_slice_does(part):
    for size in range(1, 8):
        span, selected = Span.of(part, size), range(size)[part]
        assert (list(range(*span)), span.length) == (list(selected), len(selected))


def test_asking_for_a_plain_number_pins_a_size():
    symbols = Symbols()
    size = symbols.symbol(7)
    with pytest.raises(Pinned), symbols.unpinned():
        range(size)
    assert Binder(symbols, []).bind([9])
    assert len(range(size)) == 7
    assert [bool(Binder(symbols, []).bind([n])) for n in (6, 7, 8)] == [False, True, False]


def test_equality_with_a_float_is_guarded_too():
    symbols = Symbols()
    size = symbols.symbol(7)
    assert (size == 7.0, size != 7.0, size == 7.5) == (True, False, False)
    assert not Binder(symbols, []).bind([8])
