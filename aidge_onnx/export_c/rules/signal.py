import numpy as np

from aidge_onnx import ops
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.export_c.builder import Builder, rule
from aidge_onnx.export_c.calls import Out, Struct, walk
from aidge_onnx.export_c.syntax import Refused
from aidge_onnx.export_c.tensors import Tensor
from aidge_onnx.ops.axes import axis_of


@rule(ops.DFT)
def dft(b: Builder, op: ops.DFT, x: Tensor, given: Tensor | None = None, along: Tensor | None = None) -> Tensor:
    axis, is_mirrored = axis_of(along.array.item() if along else -2, x.rank), op.inverse and op.onesided
    length = given.array.item() if given else 2 * (x.shape[axis] - 1) if is_mirrored else x.shape[axis]
    if axis == x.rank - 1 or (op.onesided and (x.shape[-1] == 2) != op.inverse):
        raise ValueError("its axis or the parts of its numbers do not fit the transform")
    x = x.part(axis, 0, length // 2 + 1 if is_mirrored else length)
    weights = np.full(x.shape[axis], 1 / length if op.inverse else 1)
    if is_mirrored:
        weights[1 : (length + 1) // 2] *= 2  # each stands for its mirror image too
    return _transform(b, x, axis, length, b.constant(weights, "weights", FLOAT32), op.inverse)


@rule(ops.STFT)
def stft(
    b: Builder, op: ops.STFT, x: Tensor, step: Tensor, window: Tensor | None = None, given: Tensor | None = None
) -> Tensor:
    x = x.viewed(*x.shape, 1) if x.rank == 2 else x
    length = given.array.item() if given else window.size if window else x.shape[1]
    batch, time, part = x.strides
    frames = x.window((*b.shape[:2], length, x.shape[2]), (batch, time * step.array.item(), time, part))
    if window and window.shape != (length,):
        raise ValueError(f"its window must have the shape [{length}], not {list(window.shape)}")
    return _transform(b, frames, 2, length, b.packed(window or b.constant(np.ones(length, FLOAT32)), role="window"))


def _transform(b: Builder, x: Tensor, axis: int, length: int, weights: Tensor, is_inverse: bool = False) -> Tensor:
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis must hold 1 or 2 parts of a number, not {x.shape[-1]}")
    if not x.size:
        raise Refused("its input is empty")
    y, angles = b.result(), (1 if is_inverse else -1) * 2 * np.pi * np.arange(length) / length
    roots = b.constant(np.stack([np.cos(angles), np.sin(angles)], axis=1).round(12), "roots", FLOAT32)
    fields = {"length": length}
    for name, tensor in ("x", x), ("y", y):
        fields |= {f"{name}_count": tensor.shape[axis], f"{name}_step": tensor.strides[axis]}
        fields |= {f"{name}_is_complex": tensor.shape[-1] == 2, f"{name}_imaginary": tensor.strides[-1]}
    rows = walk(*(each.part(axis, 0).part(x.rank - 1, 0) for each in (y, x)))
    b.call("fourier_f32", rows, Struct("fourier_params", fields), roots, weights, x, Out(y))
    b.count(y.size * x.shape[axis] * x.shape[-1])
    return y
