import numpy as np

from aidge_onnx.core.dtypes import Array
from aidge_onnx.core.node import Value
from aidge_onnx.ops.resize import GridSample, Resize, Upsample
from aidge_onnx.protos.changes import Allowed, BecameInput, Change, Form, Inexpressible, history

_OLD_MODES = {"linear": "bilinear", "cubic": "bicubic"}


class _AnyAxis(Change):
    """Upsample scaled only the height and the width, and called its linear mode bilinear."""

    def up(self, form: Form) -> None:
        attributes = form.attributes
        if not {"height_scale", "width_scale"} <= attributes.keys():
            raise ValueError("it needs height_scale and width_scale")
        attributes["scales"] = 1.0, 1.0, attributes.pop("height_scale"), attributes.pop("width_scale")
        attributes["mode"] = attributes["mode"].replace("bilinear", "linear")

    def down(self, form: Form, version: int) -> None:
        attributes, scales = form.attributes, form.attributes.pop("scales")
        if len(scales) != 4 or tuple(scales[:2]) != (1, 1):
            raise Inexpressible("it scales only the height and the width of images")
        attributes["height_scale"], attributes["width_scale"] = scales[2:]
        attributes["mode"] = attributes["mode"].replace("linear", "bilinear")


history(Upsample, {7: [_AnyAxis()], 9: [BecameInput("scales", 1, "float32")]})


def _old_nearest_mode(value: Value | None) -> str | None:
    """Opset 10 rounds down where it enlarges and up where it shrinks. None if it may do both."""
    if value is None or (scales := value.fixed) is None:
        return None
    return "floor" if (scales >= 1).all() else "ceil" if (scales <= 1).all() else None


class _GainedCoordinateModes(Change):
    """There was one way to place and round coordinates, and the scales were the second input."""

    def up(self, form: Form) -> None:
        scales = form.input(1)
        form.inputs = [form.input(0), None, scales]
        form.attributes["coordinate_transformation_mode"] = "asymmetric"
        if form.attributes["mode"] == "nearest":
            mode = _old_nearest_mode(scales)
            form.attributes |= {"nearest_mode": mode or "floor", "ceil_when_shrinking": mode is None}

    def down(self, form: Form, version: int) -> None:
        attributes, scales, sizes = form.attributes, form.input(2), form.input(3)
        if attributes.pop("coordinate_transformation_mode") != "asymmetric" or attributes["mode"] == "cubic":
            raise Inexpressible("it is asymmetric, and nearest or linear")
        rounding, both = attributes.pop("nearest_mode"), attributes.pop("ceil_when_shrinking")
        if sizes and sizes.shape != (0,):
            scales = form.literal(self._scales_for_sizes(form), "scales")
        as_before = rounding == ("floor" if both else _old_nearest_mode(scales))
        if attributes["mode"] == "nearest" and not as_before:
            raise Inexpressible("it rounds down where it enlarges and up where it shrinks")
        for unread in ("cubic_coeff_a", "extrapolation_value", "exclude_outside"):
            del attributes[unread]
        form.inputs = [form.input(0), scales]

    def _scales_for_sizes(self, form: Form) -> Array:
        x, sizes = form.input(0), form.constant(3, "its sizes")
        if x and x.is_static and sizes is not None and sizes.shape == (len(x.tensor.dims),) and x.tensor.size:
            dims = np.array(x.tensor.dims, np.float32)
            scales: Array = sizes.astype(np.float32) / dims
            if (np.floor(scales * dims) == sizes).all() and (np.floor(scales.astype(float) * dims) == sizes).all():
                return scales
        raise Inexpressible("it takes scales, and none are known to give these sizes")


class _OptionalRoiAndScales(Change):
    """An empty tensor stood for one that is left out."""

    def down(self, form: Form, version: int) -> None:
        for position, name in ((1, "roi"), (2, "scales")):
            if form.input(position) is None and form.source_opset not in (11, 12):
                form.set_input(position, form.literal(np.zeros(0, np.float32), name))


class _LostTensorFlowMode(Change):
    def since(self, form: Form, version: int) -> None:
        was_older = (form.source_opset or 0) < version
        if was_older and form.attributes["coordinate_transformation_mode"] == "tf_half_pixel_for_nn":
            raise Inexpressible("it has no tf_half_pixel_for_nn")


class _GainedAxes(Change):
    """The roi, the scales and the sizes had an entry for every axis."""

    def down(self, form: Form, version: int) -> None:
        axes, x = form.attributes.pop("axes", None), form.input(0)
        if not axes:
            return
        if not x or x.shape is None:
            raise Inexpressible("it has no axes, and the rank of its input is not known")
        rank = len(x.shape)
        for position, name, neutral in (
            (1, "roi", [[0] * rank, [1] * rank]),
            (2, "scales", [[1] * rank]),
            (3, "sizes", [[dim if isinstance(dim, int) else -1 for dim in x.shape]]),
        ):
            if (given := form.constant(position, f"its {name}")) is not None and given.size:
                full = np.array(neutral, given.dtype)
                if given.size != len(full) * len(axes) or not all(-rank <= axis < rank for axis in axes):
                    raise Inexpressible(f"its {name} must fit its axes")
                full[:, list(axes)] = given.reshape(len(full), -1)
                if name == "sizes" and (full < 0).any():
                    raise Inexpressible("it needs the size of every axis, and some are not known")
                form.set_input(position, form.literal(full.ravel(), name))


def _is_symmetric(form: Form) -> bool:
    return bool(form.attributes["coordinate_transformation_mode"] == "half_pixel_symmetric")


history(
    Resize,
    {
        11: [_GainedCoordinateModes()],
        13: [_OptionalRoiAndScales(), _LostTensorFlowMode()],
        18: [_GainedAxes()],
        19: [Allowed("half_pixel_symmetric", _is_symmetric)],
    },
)


class _ModesRenamed(Change):
    def up(self, form: Form) -> None:
        if form.attributes["mode"] in _OLD_MODES.values():
            form.attributes["mode"] = form.attributes["mode"].removeprefix("bi")

    def down(self, form: Form, version: int) -> None:
        form.attributes["mode"] = _OLD_MODES.get(form.attributes["mode"], "nearest")


def _may_be_no_image(form: Form) -> bool:
    return not any(value and value.shape is not None and len(value.shape) == 4 for value in form.inputs)


history(GridSample, {20: [_ModesRenamed(), Allowed("an input that may not have rank 4", _may_be_no_image)]})
