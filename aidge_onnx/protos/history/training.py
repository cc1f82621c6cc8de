import numpy as np

from aidge_onnx.ops.training import Dropout
from aidge_onnx.protos.changes import Allowed, BecameInput, Change, Form, Inexpressible, history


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
    Dropout,
    {
        7: [_NeverTrains()],
        10: [_BooleanMask()],
        12: [BecameInput("ratio", 1, "float32", scalar=True), _GainedTrainingMode(), _DEFINED_MASK],
    },
)
