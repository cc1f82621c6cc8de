"""Slice, and the arithmetic of its bounds."""

from collections.abc import Sequence

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.fields import constant_input
from aidge_onnx.core.operator import Operator, operator


@operator()
class Slice(Operator):
    """Every `steps`-th element from `starts` to before `ends`, along `axes`."""

    exact = True
    starts: Sequence[int] | None = constant_input(1, default=None)
    ends: Sequence[int] | None = constant_input(2, default=None)
    axes: Sequence[int] | None = constant_input(3, default=None)
    steps: Sequence[int] | None = constant_input(4, default=None)


def slices(
    shape: Sequence[int], starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> tuple[slice, ...]:
    """The Python slice of each axis that selects what ONNX's bounds do."""
    if any(bound is not None and bound.shape != (starts.size,) for bound in (starts, ends, axes, steps)):
        raise ValueError("starts, ends, axes and steps must be vectors of one length")
    chosen: dict[int, slice] = {}
    for position, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = position if axes is None else int(axes[position])
        step = 1 if steps is None else int(steps[position])
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"axis {axis} does not exist in a tensor of rank {len(shape)}")
        if step == 0 or axis % len(shape) in chosen:
            raise ValueError("a step is 0" if step == 0 else f"axis {axis} is given twice")
        chosen[axis % len(shape)] = _clamped(start, end, step, shape[axis])
    return tuple(chosen.get(axis, slice(None)) for axis in range(len(shape)))


def _clamped(start: int, end: int, step: int, size: int) -> slice:
    start, end = start + size if start < 0 else start, end + size if end < 0 else end
    # A longer step selects the same, and would overflow as a stride.
    step = max(-size - 1, min(step, size + 1))
    if step > 0:
        return slice(max(start, 0), max(end, 0), step)
    # Unlike Python, ONNX raises a start that is below the range to 0, so the first element is selected.
    return slice(max(start, 0), end if end >= 0 else None, step)
