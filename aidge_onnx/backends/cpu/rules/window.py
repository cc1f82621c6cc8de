"""Sliding windows as views."""

from collections.abc import Sequence

from aidge_onnx.backends.cpu.builder import Builder
from aidge_onnx.backends.cpu.loops.expressions import Reducer
from aidge_onnx.backends.cpu.loops.reducing import SUM, reduce_last
from aidge_onnx.backends.cpu.loops.tensor import Axis, Part, Tensor, filled
from aidge_onnx.backends.cpu.rules.movement import Margins, padded
from aidge_onnx.core.sizes import Span, is_fixed, larger
from aidge_onnx.ops.window import Window


def channels_last(rank: int) -> tuple[int, ...]:
    return 0, *range(2, rank), 1


def innermost(x: Tensor) -> int:
    return next((axis for axis in reversed(x.order) if x.shape[axis] > 1), 0)


def whole_spans(count: int, span: int) -> int:
    """How many cover `count`. If that changes they are at least two, since one would need a program of its own."""
    return -(-count // span) if is_fixed(count) or span == 1 else larger(-(-count // span), 2)


def framed(
    b: Builder,
    x: Tensor,
    window: Window,
    order: Sequence[int] | None,
    fill: Tensor | float = 0,
    spans: Sequence[int] = (),
    channels: int = 0,
) -> Tensor:
    """`x`, staged with the padding that the windows reach into, if their positions are rounded up to `spans`."""
    spans = spans or [1] * len(window.output)
    reaches = window.reach([whole_spans(count, span) * span for count, span in zip(window.output, spans, strict=True)])
    margins, unused = [], {}
    for i, (size, reach, span) in enumerate(zip(x.shape[2:], reaches, spans, strict=True)):
        head, tail = window.before[i], reach - window.before[i] - size
        if not is_fixed(head, tail):  # it gets the most that any size needs
            most_head, most_tail = (n if is_fixed(n) else window.extents[i] // 2 for n in (head, window.after[i]))
            tail = most_tail + (window.strides[i] - 1) * window.ceil_mode + 2 * (span - 1) * window.strides[i]
            unused[i + 2], head = Span(most_head - head, most_head + size + tail), most_head
        margins.append((head, max(0, tail)))
    x = staged(b, x, margins, order, fill, channels)
    return x.sliced(unused) if unused else x


def staged(
    b: Builder, x: Tensor, spatial: Margins, order: Sequence[int] | None, fill: Tensor | float = 0, channels: int = 0
) -> Tensor:
    """`x` in memory, padded, with more `channels`, widened, and with the innermost axis of `order` if that is given."""
    suits = order is None or innermost(x) == next((axis for axis in reversed(order) if x.shape[axis] > 1), 0)
    dtype = x.widened().dtype
    if suits and dtype == x.dtype and not channels and not any(map(any, spatial)):
        return b.stored(x)
    x = x if suits else b.viewable(x)  # a transposing copy is quicker than an epilogue that scatters
    fill = fill if isinstance(fill, Tensor) else filled(fill, dtype)
    return padded(b, x, [(0, 0), (0, channels), *spatial], fill, order or x.order)


def patches(x: Tensor, window: Window) -> Tensor:
    """[batch, channel, *position, *tap] of a padded tensor."""
    positions = map(Axis, window.output, range(2, x.rank), window.strides)
    taps = map(Axis, window.kernel, range(2, x.rank), window.dilations)
    return x.view([Axis(x.shape[0], 0), Axis(x.shape[1], 1), *positions, *taps])


def correlation(windows: Tensor, w: Tensor, reducer: Reducer = SUM) -> Tensor:
    """[batch, group, out, *position] from [batch, channel, *position, *tap] and [group, out, in, *tap]."""
    groups, outputs, inputs, *kernel = w.shape
    rank = len(kernel)
    grouped = windows.reshaped(windows.shape[0], groups, 1, inputs, *windows.shape[2:])
    grouped = grouped.transposed([0, 1, 2, *range(4, 4 + rank), 3, *range(4 + rank, 4 + 2 * rank)])
    return reduce_last(1 + rank, reducer, grouped, w.reshaped(groups, outputs, *[1] * rank, inputs, *kernel))


def direct_convolution(x: Tensor, w: Tensor, window: Window, groups: int, reducer: Reducer = SUM) -> list[Part]:
    """Of a padded tensor, as the sums that define it."""
    sums = correlation(patches(x, window), w.reshaped(groups, w.shape[0] // groups, *w.shape[1:]), reducer)
    return [[(lambda y: y.reshaped(*sums.shape), sums)]]
