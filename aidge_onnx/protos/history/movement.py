import numpy as np

from aidge_onnx.core.dtypes import INT64
from aidge_onnx.ops.movement import Concat, Flatten, Pad, Reshape, Slice, Split, Squeeze, Unsqueeze, margins
from aidge_onnx.protos.changes import Allowed, BecameInput, Change, Form, Inexpressible, Renamed, history
from aidge_onnx.protos.history.axes import OWN_FORM, CountedFromEnd, shape_of, was_older


class _GainedAllowZero(Change):
    """`allowzero` says nothing about a shape without zeros."""

    def down(self, form: Form, version: int) -> None:
        if (shape := form.input(1)) and shape.fixed is not None and shape.fixed.all():
            del form.attributes["allowzero"]


history(Reshape, {5: [BecameInput("shape", 1)], 14: [_GainedAllowZero()]})
history(Flatten, {11: [CountedFromEnd()]})
history(Squeeze, {11: [CountedFromEnd("axes")], 13: [BecameInput("axes", 1)]})
history(Unsqueeze, {11: [CountedFromEnd("axes", inserted=True)], 13: [BecameInput("axes", 1)]})


class _GainedSteps(Change):
    def down(self, form: Form, version: int) -> None:
        steps = form.constant(4, "its steps")
        if steps is not None and (steps != 1).any():
            raise Inexpressible("its steps must be 1")
        form.set_input(4, None)


def _has_negative_axes(form: Form) -> bool:
    axes = form.input(3)
    return axes is not None and axes.fixed is not None and bool((axes.fixed < 0).any())


history(
    Slice,
    {
        10: [BecameInput("starts", 1), BecameInput("ends", 2), BecameInput("axes", 3), _GainedSteps()],
        11: [Allowed("negative axes", _has_negative_axes)],
    },
)


class _AxisBecameRequired(Change):
    """The schema gives the old default in words only."""

    def up(self, form: Form) -> None:
        form.attributes.setdefault("axis", 1)

    def down(self, form: Form, version: int) -> None:
        if form.attributes["axis"] == 1 and was_older(form, version) and "axis" not in form.explicit:
            del form.attributes["axis"]


class _EqualPartsAreOurs(Change):
    """ONNX now wants `split` or `num_outputs`."""

    def down(self, form: Form, version: int) -> None:
        if form.input(1) is None:
            form.attributes.setdefault("num_outputs", len(form.outputs))


class _LastPartMayBeShorter(Change):
    def down(self, form: Form, version: int) -> None:
        count, shape, axis = form.attributes.pop("num_outputs", None), shape_of(form), form.attributes["axis"]
        if count in (None, 1) or was_older(form, version):
            return
        size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
        if not isinstance(size, int):
            raise Inexpressible("its parts must be equal, and the size of its axis is unknown")
        if size % count:
            lengths = Split(num_outputs=count).lengths(size, None, count)
            form.set_input(1, form.literal(np.array(lengths, INT64), "split"))


class _PadGainedAxes(Change):
    def down(self, form: Form, version: int) -> None:
        if (axes := form.constant(3, "its axes")) is None:
            return
        pads, shape = form.constant(1, "its pads"), shape_of(form)
        if pads is None or shape is None:
            raise Inexpressible("it pads every axis, and the rank of its input is unknown")
        form.set_input(1, form.literal(np.array(margins(len(shape), pads, axes), INT64).T.ravel(), "pads"))
        form.set_input(3, None)


history(Concat, {4: [_AxisBecameRequired()], 11: [CountedFromEnd()]})
history(
    Split,
    {
        11: [CountedFromEnd()],
        13: [BecameInput("split", 1)],
        18: [_LastPartMayBeShorter()],
        OWN_FORM: [_EqualPartsAreOurs()],
    },
)
history(
    Pad,
    {
        2: [Renamed("paddings", "pads")],
        11: [BecameInput("pads", 1), BecameInput("value", 2, None, scalar=True)],
        18: [_PadGainedAxes()],
        19: [Allowed("the mode 'wrap'", lambda form: form.attributes["mode"] == "wrap")],
    },
)
