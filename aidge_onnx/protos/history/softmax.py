from aidge_onnx.ops.softmax import Hardmax, LogSoftmax, Softmax
from aidge_onnx.protos.changes import Change, Form, Inexpressible, history
from aidge_onnx.protos.history.axes import OWN_FORM, CountedFromEnd, shape_of


def _flattening_is_moot(form: Form) -> bool:
    axis, shape = form.attributes["axis"], shape_of(form)
    return axis == -1 or (shape is not None and set(shape[axis:][1:]) <= {1})


class _RowBecameOneAxis(Change):
    def up(self, form: Form) -> None:
        form.attributes["flatten"] = True

    def down(self, form: Form, version: int) -> None:
        if not form.attributes.pop("flatten") and not _flattening_is_moot(form):
            raise Inexpressible("it works on its axis and all the later ones together")


class _FlattenIsOurs(Change):
    def down(self, form: Form, version: int) -> None:
        form.attributes["flatten"] &= not _flattening_is_moot(form)


for _op_class in (Softmax, LogSoftmax, Hardmax):
    history(_op_class, {11: [CountedFromEnd()], 13: [_RowBecameOneAxis()], OWN_FORM: [_FlattenIsOurs()]})
