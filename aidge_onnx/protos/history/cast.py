from onnx import TensorProto

from aidge_onnx.core.dtypes import as_dtype, onnx_code
from aidge_onnx.ops.cast import Cast, CastLike
from aidge_onnx.protos.changes import Change, Form, Inexpressible, history

_FNUZ = {as_dtype("float8_e4m3fnuz"), as_dtype("float8_e5m2fnuz")}


class _TypeBecameCode(Change):
    """`to` was the name of the type."""

    def down(self, form: Form, version: int) -> None:
        form.attributes["to"] = TensorProto.DataType.Name(onnx_code(form.attributes["to"]))


class _InfinitySaturates(Change):
    """Infinity used to become NaN in the FNUZ types, even when saturating."""

    def up(self, form: Form) -> None:
        if self._may_matter(form):
            form.attributes["infinity_to_nan"] = True

    def down(self, form: Form, version: int) -> None:
        had_float8 = form.source_opset is None or form.source_opset >= 19
        if not form.attributes.pop("infinity_to_nan") and had_float8 and self._may_matter(form):
            raise Inexpressible("infinity becomes NaN in a FNUZ type")

    def _may_matter(self, form: Form) -> bool:
        like = form.input(1)
        to = like.dtype if like else form.attributes.get("to")
        return bool(form.attributes.get("saturate")) and (to is None or as_dtype(to) in _FNUZ)


class _OnlyForFloat8(Change):
    """An attribute appeared together with the types that it applies to, so for the older types it says nothing."""

    def __init__(self, name: str) -> None:
        self.name = name

    def down(self, form: Form, version: int) -> None:
        form.attributes.pop(self.name, None)


_FLOAT8: dict[int, list[Change]] = {
    19: [_OnlyForFloat8("saturate")],
    24: [_OnlyForFloat8("round_mode"), _InfinitySaturates()],
}
history(Cast, {6: [_TypeBecameCode()], **_FLOAT8})
history(CastLike, _FLOAT8)
