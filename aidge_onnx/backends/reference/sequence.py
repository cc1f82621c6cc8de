import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from aidge_onnx import ops
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import INT64, Array, dtype_name
from aidge_onnx.core.types import Data, type_of


@register_forward(ops.SequenceEmpty, "reference")
def sequence_empty(op: ops.SequenceEmpty) -> list[Array]:
    return []


@register_forward(ops.SequenceConstruct, "reference")
def sequence_construct(op: ops.SequenceConstruct, *tensors: Array) -> list[Array]:
    return list(tensors)


@register_forward(ops.SequenceInsert, "reference")
def sequence_insert(op: ops.SequenceInsert, items: list[Array], x: Array, position: Array | None = None) -> list[Array]:
    if items and x.dtype != items[0].dtype:
        raise ValueError(f"a sequence of {dtype_name(items[0].dtype)} cannot take {type_of(x)}")
    at = len(items) if position is None else _index(position, len(items), last=len(items))
    return [*items[:at], x, *items[at:]]


@register_forward(ops.SequenceErase, "reference")
def sequence_erase(op: ops.SequenceErase, items: list[Array], position: Array | None = None) -> list[Array]:
    at = _index(np.array(-1) if position is None else position, len(items), last=len(items) - 1)
    return [*items[:at], *items[at + 1 :]]


@register_forward(ops.SequenceAt, "reference")
def sequence_at(op: ops.SequenceAt, items: list[Array], position: Array) -> Array:
    return items[_index(position, len(items), last=len(items) - 1)]


def _index(position: Array, length: int, last: int) -> int:
    if position.size != 1 or not -length <= position.item() <= last:
        raise ValueError(f"a sequence of {length} tensors has no position {position.tolist()!s:.40}")
    return int(position.item()) + (length if position.item() < 0 else 0)


@register_forward(ops.SequenceLength, "reference")
def sequence_length(op: ops.SequenceLength, items: list[Array]) -> Array:
    return np.array(len(items), INT64)


@register_forward(ops.SplitToSequence, "reference")
def split_to_sequence(op: ops.SplitToSequence, x: Array, split: Array | None = None) -> list[Array]:
    size = x.shape[normalize_axis_index(op.axis, x.ndim)]
    if split is not None and split.dtype.kind != "i":
        raise ValueError(f"split must hold integers, not {dtype_name(split.dtype)}")
    if split is None or split.ndim == 0:
        if (length := 1 if split is None else int(split)) < 1:
            raise ValueError(f"the length of a piece must be positive, not {length}")
        ends = np.arange(0, size, length) + length
    elif split.ndim == 1 and (split >= 0).all() and split.sum() == size:
        ends = split.cumsum()
    else:
        raise ValueError(f"the lengths {split.tolist()!s:.60} do not add up to {size}")
    pieces = np.split(x, ends, op.axis)[:-1]
    return pieces if op.keepdims or split is not None else [piece.squeeze(op.axis) for piece in pieces]


@register_forward(ops.ConcatFromSequence, "reference")
def concat_from_sequence(op: ops.ConcatFromSequence, items: list[Array]) -> Array:
    if not items:
        raise ValueError("the sequence is empty")
    return np.stack(items, op.axis) if op.new_axis else np.concatenate(items, op.axis)


@register_forward(ops.Optional, "reference")
def optional(op: ops.Optional, x: Data = None) -> Data:
    return x


@register_forward(ops.OptionalHasElement, "reference")
def optional_has_element(op: ops.OptionalHasElement, x: Data = None) -> Array:
    return np.array(x is not None)


@register_forward(ops.OptionalGetElement, "reference")
def optional_get_element(op: ops.OptionalGetElement, x: Data) -> Data:
    if x is None:
        raise ValueError("the optional is empty")
    return x
