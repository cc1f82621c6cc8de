"""One scheduler serves calls of any shapes, and keeps only a few programs."""

import gc

import numpy as np

import aidge_onnx as ax
from aidge_onnx.compile.program import Program
from aidge_onnx.runtime.cache import CACHED_PROGRAMS
from tests.support.models import assert_same, parse

POSITIVES = """g (float[?] x) => (float[?] y) {
    zero = Constant<value = float {0}>()
    positive = Greater(x, zero)
    kept = Compress(x, positive)
    shape = Shape(kept)
    count = Cast<to = 1>(shape)
    y = Mul(kept, count)
}"""


def test_shapes_follow_the_inputs_and_their_data(backend):
    scheduler = ax.Scheduler(ax.load_onnx(parse(POSITIVES)), backend)
    for numbers in ([1, -2, 3], [1, 2, 3], [-1, -1, -1], [], [5], [1, -2, 3]):
        x = np.float32(numbers)
        assert_same(scheduler.forward({"x": x})["y"], x[x > 0] * len(x[x > 0]))


def test_a_shape_may_be_an_input(backend):
    scheduler = ax.Scheduler(
        ax.load_onnx(parse("g (float[6] x, int64[2] s) => (y) { r = Reshape(x, s) y = Neg(r) }")), backend
    )
    x = np.arange(6, dtype=np.float32)
    for shape in ([2, 3], [3, 2], [-1, 6], [2, 3]):
        assert_same(scheduler.forward({"x": x, "s": np.array(shape)})["y"], -x.reshape(shape))


def programs():
    gc.collect()
    return {id(item): item for item in gc.get_objects() if type(item) is Program}


def test_programs_are_reused_and_their_number_is_bounded():
    before = programs()
    scheduler = ax.Scheduler(ax.load_onnx(parse(POSITIVES)), "reference")
    for size in range(1, 2 * CACHED_PROGRAMS):
        scheduler.forward({"x": np.ones(size, np.float32)})
    kept = programs()
    assert len(kept.keys() - before.keys()) == 2 * CACHED_PROGRAMS  # before Compress, and after it
    scheduler.forward({"x": np.ones(size - 1, np.float32)})
    assert programs().keys() == kept.keys()
