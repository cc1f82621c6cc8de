"""Every backward kernel against central differences in float64."""

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.backends.backward import BACKWARD


def positive(*shape):
    return np.random.default_rng(1).uniform(0.5, 2, shape)


def ints(*values):
    return np.array(values, np.int64)


M, IMAGE = (3, 4), (2, 4, 5, 6)
SMOOTH = "ReLU Elu Sigmoid HardSigmoid HardSwish Softplus Gelu Tanh Neg Abs Exp Erf Identity Flatten Dropout"
CROP = ops.Resize(mode="linear", coordinate_transformation_mode="tf_crop_and_resize")
# An operator, then its inputs: a shape stands for random numbers, and arrays that are not float64 become constants.
CASES = [
    *((getattr(ops, name)(), M) for name in SMOOTH.split()),
    *((op, positive(*M)) for op in (ops.Log(), ops.Sqrt(), ops.Reciprocal())),
    *((op, (2, 1, 4), (3, 1)) for op in (ops.Add(), ops.Sub(), ops.Mul(), ops.Max(), ops.Min())),
    *((op, M, (), (4,)) for op in (ops.Sum(), ops.Mean())),
    (ops.LeakyReLU(0.3), M),
    (ops.LeakyReLU(-2), ()),
    (ops.Gelu(approximate="tanh"), M),
    (ops.Clip(), M, np.array(-0.4), np.array(0.7)),
    (ops.Clip(), M, None, np.array(0.7)),
    (ops.Clip(), M, np.array(1.0), np.array(0.2)),
    (ops.Add(axis=1), (2, 3, 4), (3,)),
    (ops.Div(), (3, 1), positive(4)),
    (ops.Pow(), positive(*M), (4,)),
    (ops.Pow(), M, ints(3)),
    (ops.PRelu(), (2, 3, 4), (3, 1)),
    (ops.Where(), np.array([True, False, True, True]), M, (1,)),
    (ops.Dropout(seed=3, training_mode=True), M, np.array(0.4)),
    (ops.Cast("float64"), M),
    (ops.CastLike(), M, (2,)),
    (ax.Convert("float64"), M),
    (ops.Reshape(), M, ints(2, -1)),
    (ops.Squeeze(), (3, 1, 4)),
    (ops.Unsqueeze(), M, ints(0, -1)),
    (ops.Expand(), (3, 1), ints(2, 1, 4)),
    (ops.Transpose(), (2, 3, 4)),
    (ops.Transpose(perm=[1, 2, 0]), (2, 3, 4)),
    (ops.Slice([1], [3], [1]), M),
    (ops.Slice([-1, 0], [-9, 9], [1, 0], [-2, 2]), M),
    (ops.Slice([2], [1]), M),
    (ops.Concat(axis=-1), M, (3, 0), (3, 2)),
    (ops.Split(axis=1), M, ints(1, 3)),
    (ops.Gather(axis=1), M, ints(0, -1, 3, 0)),
    (ops.Tile(), M, ints(2, 1)),
    (ops.DepthToSpace(blocksize=2), (1, 8, 2, 1)),
    (ops.SpaceToDepth(blocksize=2), (1, 2, 2, 4)),
    (ops.Pad(), M, ints(1, -1, 0, 2), ()),
    (ops.Pad(mode="reflect"), M, ints(1, 2, 2, 0)),
    *((ops.MatMul(), a, b) for a, b in [(M, (4, 2)), ((4,), (4,)), ((4,), (2, 4, 3)), ((2, *M), (4,))]),
    (ops.MatMul(), (2, 1, 3, 4), (3, 4, 2)),
    (ops.Gemm(), M, (4, 2)),
    (ops.Gemm(alpha=0.5, beta=2, transA=True), M, (3, 2), (4, 1)),
    (ops.Gemm(transB=True), M, (2, 4), (2,)),
    (ops.Conv(), (2, 2, 5), (3, 2, 2)),
    (ops.Conv(strides=[2, 1], pads=[1, 0, 2, 1], dilations=[1, 2], group=2), IMAGE, (6, 2, 3, 2), (6,)),
    (ops.Conv(auto_pad="SAME_LOWER", strides=[2, 3], group=4), IMAGE, (4, 1, 2, 2)),
    (ops.Conv(strides=[3, 1, 1]), (1, 1, 4, 2, 3), (2, 1, 2, 2, 2), (2,)),
    (ops.ConvTranspose(strides=[2, 3], pads=[1, 0, 2, 1], output_padding=[1, 2], group=2), IMAGE, (4, 3, 3, 2), (6,)),
    (ops.ConvTranspose(auto_pad="SAME_UPPER", strides=[3], dilations=[2]), (1, 2, 4), (2, 3, 1)),
    (ops.MaxPool([3, 2], strides=[2, 1], pads=[1, 0, 1, 1]), IMAGE),
    (ops.MaxPool([2, 2], strides=[2, 2], dilations=[1, 2], ceil_mode=True, storage_order=True), IMAGE),
    (ops.AveragePool([3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=True), IMAGE),
    (ops.AveragePool([3], pads=[1, 2], count_include_pad=True), (1, 2, 4)),
    (ops.GlobalAveragePool(), IMAGE),
    (ops.GlobalMaxPool(), IMAGE),
    (ops.ReduceSum(), M),
    (ops.ReduceSum(noop_with_empty_axes=True), M),
    (ops.ReduceMean(axes=[0, -1], keepdims=False), (2, 3, 4)),
    (ops.ReduceMax(axes=[1], keepdims=False), M),
    (ops.ReduceMin(), M),
    (ops.InstanceNormalization(), (2, 3, 4), (3,), (3,)),
    (ops.Resize(), IMAGE, None, None, ints(2, 4, 7, 4)),
    (ops.Resize(mode="cubic", antialias=True), IMAGE, None, None, ints(2, 4, 9, 3)),
    (CROP, M, np.float32([0.2, -0.3, 1.2, 0.8]), None, ints(4, 5)),
    (ops.Upsample(mode="linear"), M, np.float32([2, 1.5])),
    (ops.Softmax(axis=0), M),
    (ops.Softmax(axis=1, flatten=True), (2, 3, 2)),
    (ops.LogSoftmax(), M),
    (ops.BatchNormalization(), (2, 3, 4), (3,), (3,), (3,), positive(3)),
    (ops.BatchNormalization(spatial=False), (2, *M), M, M, M, positive(*M)),
    (ops.BatchNormalization(training_mode=True), (2, 3, 4), (3,), (3,), (3,), positive(3)),
    (ops.LayerNormalization(axis=1, stash_type="float64"), (2, *M), M, (4,)),
]


def assert_gradients(graph, feeds, rng):
    """Along a few random directions for each input, which any wrong element would show in."""
    trainer, scheduler = ax.Scheduler(graph, training=True), ax.Scheduler(graph, "reference")
    seeds = {name: rng.normal(size=y.shape) for name, y in trainer.forward(feeds).items()}
    gradients = trainer.backward(seeds)

    def loss(name, step):
        outputs = scheduler.forward(feeds | {name: np.asarray(feeds[name] + step)})
        return sum((outputs[output] * seed).sum() for output, seed in seeds.items())

    assert list(gradients) == list(feeds)
    for name, x in feeds.items():
        assert (gradients[name].shape, gradients[name].dtype) == (x.shape, x.dtype)
        for direction in rng.normal(size=(3, *x.shape)):
            slope = (loss(name, 1e-6 * direction) - loss(name, -1e-6 * direction)) / 2e-6
            assert (gradients[name] * direction).sum() == pytest.approx(slope, rel=1e-6, abs=1e-7), name


@pytest.mark.parametrize("case", CASES, ids=lambda case: repr(case[0]))
def test_it_agrees_with_finite_differences(case):
    (op, *specs), rng, graph, feeds, inputs = case, np.random.default_rng(0), ax.Graph(), {}, []
    for position, spec in enumerate(specs):
        x = rng.normal(0, 2, spec) if isinstance(spec, tuple) else spec
        if x is not None and x.dtype == np.float64:
            feeds[f"x{position}"] = x
            x = graph.add_input(f"x{position}", x.dtype, x.shape)
        inputs.append(x)
    graph.outputs = graph.add_node(op, inputs, 2 if isinstance(op, ops.Split) else 1).results
    assert_gradients(graph, feeds, rng)


def test_every_kernel_has_a_case():
    assert {type(case[0]) for case in CASES} == set(BACKWARD.kernels)
