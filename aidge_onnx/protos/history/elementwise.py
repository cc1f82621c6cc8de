import math

import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT64, FLOATS
from aidge_onnx.core.types import Shape
from aidge_onnx.protos.changes import Allowed, BecameInput, Change, Form, Inexpressible, history
from aidge_onnx.protos.history.axes import shape_of, was_older


def _same(a: Shape | None, b: Shape | None) -> bool:
    return a is not None and a == b and None not in a


class _BroadcastsLikeNumPy(Change):
    """Only the second input broadcast, if asked to: as one element, or as a run of the first one's dimensions."""

    def up(self, form: Form) -> None:
        form.ignored["broadcast"] = form.attributes.pop("broadcast")
        if not form.ignored["broadcast"] and "axis" in form.attributes:
            form.ignored["axis"] = form.attributes.pop("axis")

    def down(self, form: Form, version: int) -> None:
        a, b = shape_of(form, 0), shape_of(form, 1)
        if "axis" not in form.attributes and not was_older(form, version):
            if _same(a, b):
                return
            if a is None or b is None or len(b) > len(a) or not (set(b) <= {1} or _same(a[len(a) - len(b) :], b)):
                raise Inexpressible("its second input must be one element, or have the last dimensions of the first")
        form.attributes["broadcast"] = 1


class _SlopeBroadcasts(Change):
    """A vector of slopes had one for each channel."""

    def up(self, form: Form) -> None:
        x, slope = shape_of(form, 0), shape_of(form, 1)
        if (slope is None or (len(slope) == 1 and slope != (1,))) and (x is None or len(x) > 2):
            form.attributes["axis"] = 1

    def down(self, form: Form, version: int) -> None:
        axis, x, slope = form.attributes.pop("axis", None), shape_of(form, 0), shape_of(form, 1)
        if was_older(form, version) or _same(x, slope) or (slope is not None and set(slope) <= {1}):
            return
        if slope is None or len(slope) != 1 or not (axis == 1 or (axis is None and x is not None and len(x) == 2)):
            raise Inexpressible("its slope must be one element, or a vector with one for each channel")


class _BoundsGainedDefaults(Change):
    """A bound that was left out was the last finite float32, which would clip a float64."""

    def down(self, form: Form, version: int) -> None:
        if (x := form.input(0)) and x.dtype is not None and x.dtype == FLOAT64 and not was_older(form, version):
            form.attributes = {"min": -math.inf, "max": math.inf} | form.attributes


def _shapes_may_differ(form: Form) -> bool:
    return not all(_same(shape_of(form), shape_of(form, position)) for position in range(1, len(form.inputs)))


def _bounds_cross(form: Form) -> bool:
    return bool(form.attributes.get("min", -math.inf) > form.attributes.get("max", math.inf))


def _floors_floats(form: Form) -> bool:
    return not form.attributes["fmod"] and any(value and value.dtype in FLOATS for value in form.inputs)


for _binary in (
    ops.Add,
    ops.Sub,
    ops.Mul,
    ops.Div,
    ops.Pow,
    ops.Equal,
    ops.Less,
    ops.Greater,
    ops.And,
    ops.Or,
    ops.Xor,
):
    history(_binary, {7: [_BroadcastsLikeNumPy()]})
for _variadic in (ops.Sum, ops.Mean, ops.Max, ops.Min):
    history(_variadic, {8: [Allowed("inputs whose shapes may differ", _shapes_may_differ)]})
history(ops.Mod, {28: [Allowed("floats without fmod", _floors_floats)]})
history(ops.PRelu, {7: [_SlopeBroadcasts()]})
history(
    ops.Clip,
    {
        11: [
            Allowed("a min above its max", _bounds_cross),
            _BoundsGainedDefaults(),
            BecameInput("min", 1, None, scalar=True),
            BecameInput("max", 2, None, scalar=True),
        ]
    },
)


class _NeverTrains(Change):
    """`is_test` went away, and with it the training mode, until that came back as an input."""

    def up(self, form: Form) -> None:
        if not form.attributes.pop("is_test"):
            form.set_input(2, form.literal(np.array(True), "training_mode"))

    def down(self, form: Form, version: int) -> None:
        form.attributes["is_test"] = int(form.input(2) is None)
        form.set_input(2, None)


class _BooleanMask(Change):
    def up(self, form: Form) -> None:
        form.attributes["float_mask"] = any(form.outputs[1:])

    def down(self, form: Form, version: int) -> None:
        if not form.attributes.pop("float_mask") and any(form.outputs[1:]):
            raise Inexpressible("its mask has the dtype of its data")


class _GainedTrainingMode(Change):
    def down(self, form: Form, version: int) -> None:
        training = form.constant(2, "its training_mode")
        if training is None or not training.any():
            form.set_input(2, None)
            form.attributes.pop("seed", None)


_DEFINED_MASK = Allowed("a mask that is sure to be all true", lambda form: any(form.outputs[1:]))

history(
    ops.Dropout,
    {
        7: [_NeverTrains()],
        10: [_BooleanMask()],
        12: [BecameInput("ratio", 1, "float32", scalar=True), _GainedTrainingMode(), _DEFINED_MASK],
    },
)
