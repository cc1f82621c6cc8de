from aidge_onnx import ops
from aidge_onnx.protos.changes import Added, Allowed, Change, Form, Inexpressible, history
from aidge_onnx.protos.history.axes import OWN_FORM, CountedFromEnd, shape_of


class _ConsumedInputsWereRequired(Change):
    def down(self, form: Form, version: int) -> None:
        form.attributes["consumed_inputs"] = (0, 0, 0, 1, 1)


class _OutputsTellTheMode(Change):
    """`is_test` went away."""

    def up(self, form: Form) -> None:
        form.attributes["training_mode"] = not form.attributes.pop("is_test")

    def down(self, form: Form, version: int) -> None:
        form.attributes["is_test"] = int(not form.attributes.pop("training_mode", any(form.outputs[1:])))


class _GainedTrainingMode(Change):
    """Training used to be told by having all five outputs."""

    def up(self, form: Form) -> None:
        form.attributes.setdefault("training_mode", any(form.outputs[1:]))

    def down(self, form: Form, version: int) -> None:
        if form.attributes["training_mode"] == any(form.outputs[1:]):
            del form.attributes["training_mode"]
        if any(form.outputs[1:]) and len(form.outputs) != 5 and (form.source_opset or version) >= version:
            raise Inexpressible("training has five outputs")


class _DefaultAxesWork(Change):
    """ONNX's checker fails on an older MeanVarianceNormalization that leaves its axes out."""

    def down(self, form: Form, version: int) -> None:
        if (form.source_opset or version) >= version:
            form.explicit = [*form.explicit, "axes"]


def _mixed(*positions: int) -> Allowed:
    def uses(form: Form) -> bool:
        return len({value.dtype for i in positions if (value := form.input(i)) and value.dtype is not None}) > 1

    return Allowed("parameters of another dtype than its input", uses)


history(
    ops.BatchNormalization,
    {
        6: [_ConsumedInputsWereRequired()],
        7: [_OutputsTellTheMode()],
        14: [_GainedTrainingMode(), _mixed(0, 3, 4)],
        15: [_mixed(0, 1, 2)],
    },
)
# onnxruntime's older kernel leaves the epsilon out, so a file that was promised one gets the formula.
_EPSILON = Allowed("an epsilon", lambda form: form.source_opset is not None)
history(ops.MeanVarianceNormalization, {29: [_DefaultAxesWork(), _EPSILON]})
history(ops.GroupNormalization, {21: [Added("per_group", True)]})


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


for _op_class in (ops.Softmax, ops.LogSoftmax, ops.Hardmax):
    history(_op_class, {11: [CountedFromEnd()], 13: [_RowBecameOneAxis()], OWN_FORM: [_FlattenIsOurs()]})
