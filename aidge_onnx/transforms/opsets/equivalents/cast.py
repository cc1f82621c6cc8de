from aidge_onnx.core.node import Node, Value
from aidge_onnx.ops.cast import Cast, CastLike, Convert
from aidge_onnx.transforms.opsets.rewrites import Draft, dtype_of, rewrite


@rewrite(Convert)
def convert(op: Convert, node: Node, b: Draft) -> Value:
    (x,) = node.reads()
    if op.to is not None and op.to != x.dtype:
        return b(Cast(op.to), x)
    if x.producer and x.graph is b.graph and not x.is_output:
        b.graph.replace_uses(node.results[0], x)  # an output hands its name on, so that no Identity is needed
    return x


@rewrite(CastLike)
def cast_like(op: CastLike, node: Node, b: Draft) -> Value:
    x, like = node.inputs
    return b(Cast(dtype_of(like), **op.settings()), x)
