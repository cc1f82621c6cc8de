from aidge_onnx.ops.slice import Slice
from aidge_onnx.protos.changes import Allowed, BecameInput, Change, Form, Inexpressible, history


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
