import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, NUMBERS, Array, DType
from aidge_onnx.core.limits import check_size
from aidge_onnx.core.operator import UndefinedInput
from aidge_onnx.ops.axes import sizes


@register_forward(ops.ConstantOfShape, "reference")
def constant_of_shape(op: ops.ConstantOfShape, shape: Array) -> Array:
    dims, value = sizes(shape, "shape"), np.zeros((), FLOAT32) if op.value is None else op.value.reshape(())
    check_size(dims, value.itemsize)
    return np.full(dims, value)


@register_forward(ops.EyeLike, "reference")
def eye_like(op: ops.EyeLike, x: Array) -> Array:
    rows, columns = x.shape
    return np.eye(rows, columns, op.k, x.dtype if op.dtype is None else op.dtype)


@register_forward(ops.Range, "reference", NUMBERS)
def range_(op: ops.Range, start: Array, limit: Array, delta: Array) -> Array:
    length, dtype = op.length(start, limit, delta), op.working_dtype(start.dtype)
    check_size([length], INT64.itemsize)
    steps = np.arange(length).astype(dtype) * delta.astype(dtype).ravel()
    return np.asarray(start.astype(dtype).ravel() + steps, start.dtype)


def _generator(seed: float | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else int(np.float32(seed).view(np.uint32)))


def _dtype(op: ops.RandomNormalLike | ops.RandomUniformLike | ops.Bernoulli, x: Array) -> DType:
    return x.dtype if op.dtype is None else op.dtype


@register_forward(ops.RandomNormal, "reference")
def random_normal(op: ops.RandomNormal) -> Array:
    check_size(op.shape, FLOAT64.itemsize)
    return np.asarray(op.mean + op.scale * _generator(op.seed).standard_normal(op.shape)).astype(op.dtype)


@register_forward(ops.RandomNormalLike, "reference")
def random_normal_like(op: ops.RandomNormalLike, x: Array) -> Array:
    return random_normal(ops.RandomNormal(x.shape, _dtype(op, x), op.mean, op.scale, op.seed))


@register_forward(ops.RandomUniform, "reference")
def random_uniform(op: ops.RandomUniform) -> Array:
    check_size(op.shape, FLOAT64.itemsize)
    return _generator(op.seed).uniform(op.low, op.high, op.shape).astype(op.dtype)


@register_forward(ops.RandomUniformLike, "reference")
def random_uniform_like(op: ops.RandomUniformLike, x: Array) -> Array:
    return random_uniform(ops.RandomUniform(x.shape, _dtype(op, x), op.low, op.high, op.seed))


@register_forward(ops.Bernoulli, "reference", FLOATS)
def bernoulli(op: ops.Bernoulli, x: Array) -> Array:
    chance = x.astype(FLOAT64)
    if not ((chance >= 0) & (chance <= 1)).all():
        raise UndefinedInput("a probability is not between 0 and 1")
    return np.asarray(_generator(op.seed).random(x.shape) < chance).astype(_dtype(op, x))


@register_forward(ops.Multinomial, "reference", FLOATS)
def multinomial(op: ops.Multinomial, x: Array) -> Array:
    logits, (batch, classes) = x.astype(FLOAT64), x.shape
    largest = logits.max(1, keepdims=True)
    if not np.isfinite(largest).all():
        raise UndefinedInput("a row of log-probabilities has no finite largest element")
    check_size([batch, op.sample_size], FLOAT64.itemsize)
    weights, generator = np.exp(logits - largest), _generator(op.seed)
    counts = generator.multinomial(op.sample_size, weights / weights.sum(1, keepdims=True))
    drawn = np.tile(np.arange(classes, dtype=op.dtype), batch).repeat(counts.ravel())
    return generator.permuted(drawn.reshape(batch, op.sample_size), axis=1)
