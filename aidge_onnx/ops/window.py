"""The geometry of a sliding window, which convolutions and pools share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, Protocol

from aidge_onnx.core.fields import Ints
from aidge_onnx.core.sizes import larger
from aidge_onnx.core.types import Dim, Shape

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]


class Sliding(Protocol):
    """The fields by which an operator places its window."""

    @property
    def strides(self) -> Sequence[int] | None: ...
    @property
    def dilations(self) -> Sequence[int] | None: ...
    @property
    def pads(self) -> Sequence[int] | None: ...


@dataclass(frozen=True)
class Window:
    """One entry per spatial axis. At position `p`, tap `k` meets the element `p * stride + k * dilation - before`.

    For a convolution or a pool, positions are those of the output and elements those of the input. For a transposed
    convolution it is the other way round, and a pad is negative where the output is longer than the taps reach.
    """

    kernel: Ints
    strides: Ints
    dilations: Ints
    before: Ints
    after: Ints
    """With `ceil_mode`, the last window may reach beyond this padding."""
    output: Ints
    ceil_mode: bool = False

    @property
    def extents(self) -> Ints:
        """How many elements one window spans."""
        return _extents(self.kernel, self.dilations)

    def reach(self, positions: Sequence[int]) -> Ints:
        """How many elements, padding included, the windows at that many positions span."""
        return tuple((n - 1) * s + e for n, s, e in zip(positions, self.strides, self.extents, strict=True))

    def taps(self, positions: Sequence[int]) -> Iterator[tuple[Ints, tuple[slice, ...]]]:
        """Each tap in row-major order, with the elements of the padded tensor that it meets."""
        for tap in product(*map(range, self.kernel)):
            axes = zip(tap, self.dilations, self.strides, positions, strict=True)
            yield tap, tuple(slice(k * d, k * d + n * s, s) for k, d, s, n in axes)


def sliding_window(
    op: Sliding, sizes: Sequence[int], kernel: Sequence[int], auto_pad: AutoPad = "NOTSET", ceil_mode: bool = False
) -> Window:
    """The window of `kernel` on the spatial `sizes`."""
    strides, dilations, before, after = _placement(op, len(sizes), kernel)
    extents = _extents(kernel, dilations)
    if auto_pad not in ("NOTSET", ""):
        totals = [
            0 if auto_pad == "VALID" else larger((-(-size // stride) - 1) * stride + extent - size, 0)
            for size, stride, extent in zip(sizes, strides, extents, strict=True)
        ]
        before, after = _automatic(op, totals, auto_pad)
        ceil_mode = False  # the specification's formulas for auto_pad give the same sizes with it and without
    output = []
    for size, stride, extent, head, tail in zip(sizes, strides, extents, before, after, strict=True):
        slack = head + size + tail - extent
        count = (-(-slack // stride) if ceil_mode else slack // stride) + 1
        if ceil_mode and (count - 1) * stride >= head + size:  # no window starts in the padding at the end
            count -= 1
        if count < 1:
            raise ValueError(f"a window of {extent} does not fit an axis of {head + size + tail}, padding included")
        output.append(count)
    return Window(tuple(kernel), strides, dilations, before, after, tuple(output), ceil_mode)


def transposed_window(
    op: Sliding,
    sizes: Sequence[int],
    kernel: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    output_padding: Sequence[int] | None = None,
    output_shape: Sequence[int] | None = None,
) -> Window:
    """The window by which each of the spatial `sizes` positions spreads over the output."""
    strides, dilations, before, after = _placement(op, len(sizes), kernel)
    extra = _per_axis("output_padding", output_padding, len(sizes), least=0)
    if any(e >= max(s, d) for e, s, d in zip(extra, strides, dilations, strict=True)):
        raise ValueError(f"output_padding {list(extra)} must be less than the stride or the dilation")
    axes = zip(sizes, strides, _extents(kernel, dilations), extra, strict=True)
    full = [(size - 1) * stride + extent + e for size, stride, extent, e in axes]
    if output_shape:
        wanted = _per_axis("output_shape", output_shape, len(sizes), least=1)
        before, _ = _split([max(f - w, 0) for f, w in zip(full, wanted, strict=True)], auto_pad)
    elif auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        wanted = tuple(size * stride for size, stride in zip(sizes, strides, strict=True))
        before, _ = _automatic(op, [max(f - w, 0) for f, w in zip(full, wanted, strict=True)], auto_pad)
    else:
        before, after = _automatic(op, [0] * len(sizes), auto_pad) if auto_pad == "VALID" else (before, after)
        wanted = tuple(f - head - tail for f, head, tail in zip(full, before, after, strict=True))
    if any(size < 1 for size in (*sizes, *wanted)):
        raise ValueError(f"the spatial sizes {list(sizes)} would become {list(wanted)}")
    after = tuple(f - e - head - w for f, e, head, w in zip(full, extra, before, wanted, strict=True))
    return Window(tuple(kernel), strides, dilations, before, after, wanted)


def spatial_sizes(shape: Sequence[int]) -> Ints:
    if len(shape) < 3:
        raise ValueError(f"its input needs a batch, a channel and a spatial axis, but has rank {len(shape)}")
    return tuple(shape[2:])


def windowed_shape(shape: Shape, channels: Dim, window: Callable[[Ints], Window]) -> Shape:
    """The output shape for an input shape that may have open dimensions; `window` is given stand-ins for those."""
    output = window(tuple(dim if isinstance(dim, int) else 1 << 30 for dim in shape)).output
    return shape[0], channels, *(n if isinstance(dim, int) else None for n, dim in zip(output, shape[2:], strict=True))


def _extents(kernel: Sequence[int], dilations: Sequence[int]) -> Ints:
    return tuple((k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True))


def _placement(op: Sliding, rank: int, kernel: Sequence[int]) -> tuple[Ints, Ints, Ints, Ints]:
    if len(kernel) != rank or min(kernel, default=0) < 1:
        raise ValueError(f"the kernel {list(kernel)} must have {rank} positive sizes")
    strides, dilations = _per_axis("strides", op.strides, rank, 1), _per_axis("dilations", op.dilations, rank, 1)
    pads = _per_axis("pads", op.pads, 2 * rank, least=0)
    return strides, dilations, pads[:rank], pads[rank:]


def _per_axis(name: str, values: Sequence[int] | None, count: int, least: int) -> Ints:
    if values and (len(values) != count or min(values) < least):
        raise ValueError(f"{name} must be {count} numbers of at least {least}, not {list(values)}")
    return tuple(values or (least,) * count)


def _split(totals: Sequence[int], auto_pad: AutoPad) -> tuple[Ints, Ints]:
    smaller, larger = tuple(total // 2 for total in totals), tuple(total - total // 2 for total in totals)
    return (smaller, larger) if auto_pad == "SAME_UPPER" else (larger, smaller)


def _automatic(op: Sliding, totals: Sequence[int], auto_pad: AutoPad) -> tuple[Ints, Ints]:
    before, after = _split(totals, auto_pad)
    if op.pads and any(op.pads) and tuple(op.pads) != before + after:
        raise ValueError(f"pads {list(op.pads)} contradict auto_pad {auto_pad}")
    return before, after
