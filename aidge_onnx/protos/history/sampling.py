from aidge_onnx.ops.sampling import GridSample
from aidge_onnx.protos.changes import Allowed, Change, Form, history

_OLD_MODES = {"linear": "bilinear", "cubic": "bicubic"}


class _ModesRenamed(Change):
    def up(self, form: Form) -> None:
        if form.attributes["mode"] in _OLD_MODES.values():
            form.attributes["mode"] = form.attributes["mode"].removeprefix("bi")

    def down(self, form: Form, version: int) -> None:
        form.attributes["mode"] = _OLD_MODES.get(form.attributes["mode"], "nearest")


def _may_be_no_image(form: Form) -> bool:
    return not any(value and value.shape is not None and len(value.shape) == 4 for value in form.inputs)


history(GridSample, {20: [_ModesRenamed(), Allowed("an input that may not have rank 4", _may_be_no_image)]})
