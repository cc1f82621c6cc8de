from aidge_onnx.ops.pooling import AveragePool, GlobalLpPool, LpPool, MaxPool
from aidge_onnx.protos.changes import Allowed, Change, Form, Inexpressible, history
from aidge_onnx.protos.history.axes import shape_of


class _WholeOrder(Change):
    def since(self, form: Form, version: int) -> None:
        if not form.attributes["p"].is_integer():
            raise Inexpressible("its p must be a whole number")
        form.attributes["p"] = int(form.attributes["p"])


class _GainedDilations(Change):
    def down(self, form: Form, version: int) -> None:
        if set(form.attributes.get("dilations", ())) <= {1}:
            form.attributes.pop("dilations", None)


def _drops_a_window(form: Form) -> bool:
    """Whether rounding up gives a last window that starts in the padding, which older opsets count."""
    attributes, shape = form.attributes, shape_of(form)
    rank = len(kernel := attributes["kernel_shape"])
    strides, dilations = (attributes.get(name) or (1,) * rank for name in ("strides", "dilations"))
    pads = attributes.get("pads") or (0,) * 2 * rank
    axes = zip((shape or ())[2:], kernel, strides, dilations, pads, pads[rank:], strict=False)
    return bool(attributes["ceil_mode"]) and any(
        isinstance(size, int)
        and stride > 0
        and -((d * (k - 1) + 1 - head - size - tail) // stride) * stride >= head + size
        for size, k, stride, d, head, tail in axes
    )


_LAST_WINDOW = Allowed("a last window that ceil_mode leaves out", _drops_a_window)
history(MaxPool, {10: [_GainedDilations()], 22: [_LAST_WINDOW]})
history(AveragePool, {19: [_GainedDilations()], 22: [_LAST_WINDOW]})
history(LpPool, {2: [_WholeOrder()], 18: [_GainedDilations()], 22: [_LAST_WINDOW]})
history(GlobalLpPool, {2: [_WholeOrder()]})
