from aidge_onnx.ops.reduction import ArgMax, ArgMin, ReduceSum, Reduction
from aidge_onnx.protos.changes import BecameInput, Change, Form, history
from aidge_onnx.protos.history.axes import CountedFromEnd


class _GainedNoop(Change):
    """`noop_with_empty_axes` says nothing where there are axes."""

    def down(self, form: Form, version: int) -> None:
        if form.attributes.get("axes"):
            del form.attributes["noop_with_empty_axes"]
        elif "axes" not in form.explicit:
            form.attributes.pop("axes", None)


for _op_class in Reduction.__subclasses__():
    _version = 13 if _op_class is ReduceSum else 18
    history(_op_class, {11: [CountedFromEnd("axes")], _version: [_GainedNoop(), BecameInput("axes", 1)]})
history(ArgMax, {11: [CountedFromEnd()]})
history(ArgMin, {11: [CountedFromEnd()]})
