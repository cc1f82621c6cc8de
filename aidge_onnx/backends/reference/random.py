import numpy as np

from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import FLOAT64, FLOATS, Array, DType
from aidge_onnx.core.limits import check_size
from aidge_onnx.ops.random import (
    Bernoulli,
    Multinomial,
    RandomNormal,
    RandomNormalLike,
    RandomUniform,
    RandomUniformLike,
)


def _generator(seed: float | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else int(np.float32(seed).view(np.uint32)))


def _dtype(op: RandomNormalLike | RandomUniformLike | Bernoulli, x: Array) -> DType:
    return x.dtype if op.dtype is None else op.dtype


@register_forward(RandomNormal, "reference")
def random_normal(op: RandomNormal) -> Array:
    check_size(op.shape, FLOAT64.itemsize)
    return np.asarray(op.mean + op.scale * _generator(op.seed).standard_normal(op.shape)).astype(op.dtype)


@register_forward(RandomNormalLike, "reference")
def random_normal_like(op: RandomNormalLike, x: Array) -> Array:
    return random_normal(RandomNormal(x.shape, _dtype(op, x), op.mean, op.scale, op.seed))


@register_forward(RandomUniform, "reference")
def random_uniform(op: RandomUniform) -> Array:
    check_size(op.shape, FLOAT64.itemsize)
    return _generator(op.seed).uniform(op.low, op.high, op.shape).astype(op.dtype)


@register_forward(RandomUniformLike, "reference")
def random_uniform_like(op: RandomUniformLike, x: Array) -> Array:
    return random_uniform(RandomUniform(x.shape, _dtype(op, x), op.low, op.high, op.seed))


@register_forward(Bernoulli, "reference", FLOATS)
def bernoulli(op: Bernoulli, x: Array) -> Array:
    chance = x.astype(FLOAT64)
    if not ((chance >= 0) & (chance <= 1)).all():
        raise ValueError("a probability is not between 0 and 1")
    return np.asarray(_generator(op.seed).random(x.shape) < chance).astype(_dtype(op, x))


@register_forward(Multinomial, "reference", FLOATS)
def multinomial(op: Multinomial, x: Array) -> Array:
    logits, (batch, classes) = x.astype(FLOAT64), x.shape
    largest = logits.max(1, keepdims=True)
    if not np.isfinite(largest).all():
        raise ValueError("a row of log-probabilities has no finite largest element")
    check_size([batch, op.sample_size], FLOAT64.itemsize)
    weights, generator = np.exp(logits - largest), _generator(op.seed)
    counts = generator.multinomial(op.sample_size, weights / weights.sum(1, keepdims=True))
    drawn = np.tile(np.arange(classes, dtype=op.dtype), batch).repeat(counts.ravel())
    return generator.permuted(drawn.reshape(batch, op.sample_size), axis=1)
