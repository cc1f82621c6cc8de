import numpy as np

from aidge_onnx.ops.matrix import Gemm
from aidge_onnx.protos.changes import Allowed, Change, Form, Inexpressible, history


class _AlwaysBroadcasts(Change):
    """C was broadcast only on request. A file that did not ask has a C of the full shape, so nothing differs."""

    def up(self, form: Form) -> None:
        form.ignored["broadcast"] = form.attributes.pop("broadcast")

    def down(self, form: Form, version: int) -> None:
        form.attributes["broadcast"] = 1


class _OptionalC(Change):
    def down(self, form: Form, version: int) -> None:
        if form.input(2) is None:
            dtype = next((value.dtype for value in form.inputs if value and value.dtype is not None), None)
            if dtype is None:
                raise Inexpressible("it needs a C, whose dtype is not known")
            form.set_input(2, form.literal(np.zeros(1, dtype), "C"))


def _is_not_a_matrix(form: Form) -> bool:
    a = form.input(0)
    if a is None or a.shape is None:
        return form.source_opset is not None  # a graph built in Python gets the benefit of the doubt
    return len(a.shape) != 2


history(
    Gemm, {7: [_AlwaysBroadcasts()], 11: [_OptionalC()], 29: [Allowed("an A that may be no matrix", _is_not_a_matrix)]}
)
