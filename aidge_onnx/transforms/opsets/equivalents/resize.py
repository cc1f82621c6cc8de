"""Resize, and Upsample, which it replaced at opset 10."""

from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.elementwise import Max, Min
from aidge_onnx.ops.indexing import Gather
from aidge_onnx.ops.resize import Resize, Upsample, samplings
from aidge_onnx.transforms.opsets.rewrites import Draft, rewrite


@rewrite(Upsample)
def upsample_as_resize(op: Upsample, node: Node, b: Draft) -> Value | None:
    x, scales = node.inputs
    if b.opset < 10:
        return None
    # Opset 10 rounds up where it shrinks, which Upsample never does.
    return b(op.as_resize.replace(ceil_when_shrinking=b.opset == 10), x, None, scales)


@rewrite(Resize)
def resize_as_upsample(op: Resize, node: Node, b: Draft) -> Value | None:
    x, _, scales = operands(node.inputs, 3)
    data = b.data(scales)
    if b.opset >= 10 or op.mode == "cubic" or op.axes or data is None or not data.size or (data < 1).any():
        return None
    fits = op.coordinate_transformation_mode == "asymmetric" and (op.mode == "linear" or op.nearest_mode == "floor")
    return b(Upsample(op.mode), x, data) if fits else None


@rewrite(Resize)
def shrink_then_enlarge(op: Resize, node: Node, b: Draft) -> Value | None:
    x, _, scales = operands(node.inputs, 3)
    if not op.ceil_when_shrinking or b.opset <= 10:
        return None
    op = op.replace(ceil_when_shrinking=False)
    for rounding, bound in (op.replace(nearest_mode="ceil"), Min()), (op, Max()):
        part = b(bound, scales, 1)
        if (data := b.data(part)) is None or (data != 1).any():
            x = b(rounding, x, None, part)
    return x


@rewrite(Resize)
def nearest_by_gathering(op: Resize, node: Node, b: Draft) -> Value | None:
    x, *settings = operands(node.inputs, 4)
    shape = x and x.shape
    if op.mode != "nearest" or not shape:
        return None
    # An open dimension is given two sizes: it must not be resized at either.
    tables = [samplings(op, [d if isinstance(d, int) else n for d in shape], *b.settings(settings)) for n in (2, 3)]
    if any(not isinstance(shape[axis], int) or t.outside.any() for table in tables for axis, t in table.items()):
        return None
    for axis, table in tables[0].items():
        x = b(Gather(axis), x, table.indices[:, 0])
    return x
