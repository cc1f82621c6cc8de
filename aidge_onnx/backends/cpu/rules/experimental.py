import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.cpu.builder import Builder, Declined
from aidge_onnx.backends.cpu.loops.tensor import Tensor
from aidge_onnx.backends.cpu.rulebook import MOVABLE, SINGLES, rule
from aidge_onnx.backends.cpu.rules.elementwise import formula
from aidge_onnx.backends.cpu.rules.movement import sliced
from aidge_onnx.backends.cpu.rules.normalization import per_channel
from aidge_onnx.core.dtypes import FLOAT32, FLOATS


@rule(ops.ImageScaler, dtypes=SINGLES, elementwise=True)
def image_scaler(b: Builder, op: ops.ImageScaler, x: Tensor) -> Tensor:
    if x.rank != 4:
        raise Declined
    return x * float(op.scale) + per_channel(b, x, Tensor.of(np.array(op.bias or [0] * x.shape[1], FLOAT32)))


@rule(ops.Crop, dtypes=MOVABLE)
def crop(b: Builder, op: ops.Crop, x: Tensor) -> Tensor:
    return sliced(b, x, dict(enumerate(op.box(*x.shape[2:]), 2)))


formula(ops.Affine, FLOATS, lambda op, x: op.alpha * x + op.beta)
