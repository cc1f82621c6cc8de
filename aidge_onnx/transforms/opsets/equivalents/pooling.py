"""Pools."""

from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.node import Node
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.indexing import TopK
from aidge_onnx.ops.pooling import AveragePool, MaxPool, Pool, pool_window
from aidge_onnx.transforms.opsets.equivalents.elementwise import NARROW, in_wider
from aidge_onnx.transforms.opsets.rewrites import Draft, Results, dtype_of, rewrite, shape_of


@rewrite(MaxPool, TopK)
def narrow_search(op: Operator, node: Node, b: Draft) -> Results | None:
    return in_wider(node, b, FLOAT32, 1) if dtype_of(node.inputs[0]) in NARROW else None


@rewrite(*Pool.__subclasses__())
def padding_for_ceil_mode(op: Pool, node: Node, b: Draft) -> Results | None:
    """Pad the end by as much as the last window reaches."""
    sizes = [size for size in shape_of(node.inputs[0])[2:] if isinstance(size, int)]
    if not op.ceil_mode or len(sizes) != len(op.kernel_shape):
        return None
    window = pool_window(op, [1, 1, *sizes])
    reach = zip(window.reach(window.output), window.before, sizes, strict=True)
    after = [max(end - head - size, 0) for end, head, size in reach]
    counts_padding = isinstance(op, AveragePool) and op.count_include_pad
    limits = window.after if counts_padding else [size - 1 for size in window.kernel]
    if any(pad > limit for pad, limit in zip(after, limits, strict=True)):
        return None
    return b.again(node, ceil_mode=False, auto_pad="NOTSET", pads=(*window.before, *after))
