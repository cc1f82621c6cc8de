import numpy as np

from aidge_onnx.ops.signal import DFT, HammingWindow
from aidge_onnx.protos.changes import Added, BecameInput, Change, Form, history


class _DefaultAxisMoved(Change):
    """It was the first signal axis, and became the last."""

    def down(self, form: Form, version: int) -> None:
        if form.input(2) is None:
            form.attributes["axis"] = -2


history(DFT, {20: [BecameInput("axis", 2, scalar=True), _DefaultAxisMoved()]})
history(HammingWindow, {29: [Added("alpha", float(np.float32(25 / 46))), Added("beta", float(np.float32(21 / 46)))]})
