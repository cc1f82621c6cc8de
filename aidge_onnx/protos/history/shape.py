from aidge_onnx.ops.shape import Flatten, Reshape, Squeeze, Unsqueeze
from aidge_onnx.protos.changes import BecameInput, Change, Form, history
from aidge_onnx.protos.history.axes import CountedFromEnd


class _GainedAllowZero(Change):
    """`allowzero` says nothing about a shape without zeros."""

    def down(self, form: Form, version: int) -> None:
        if (shape := form.input(1)) and shape.fixed is not None and shape.fixed.all():
            del form.attributes["allowzero"]


history(Reshape, {5: [BecameInput("shape", 1)], 14: [_GainedAllowZero()]})
history(Flatten, {11: [CountedFromEnd()]})
history(Squeeze, {11: [CountedFromEnd("axes")], 13: [BecameInput("axes", 1)]})
history(Unsqueeze, {11: [CountedFromEnd("axes", inserted=True)], 13: [BecameInput("axes", 1)]})
