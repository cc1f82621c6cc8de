"""Wrong kernels. Use them with the `scratch_registry` fixture."""

from types import SimpleNamespace

import numpy as np

import aidge_onnx as ax
from aidge_onnx.backends.registry import BACKENDS, FORWARD
from aidge_onnx.backends.steps import KernelStep
from tests.support.models import parse

WRONG_SLOPE = """
import numpy as np
import aidge_onnx as ax

@ax.register_forward(ax.LeakyReLU, backend={backend!r}, dtypes=["float32"])
def wrong_slope(op, x):
    return np.where(x < 0, x * np.float32(op.negative_slope * 1.01), x)
"""
ENDLESS = """g (float x) => (float y) { y = Loop("", yes, x) <body = b (int64 i, bool c, float a) => (bool d, float z)
    { d = Identity(c)  z = Neg(a) }> }"""
CHAIN = """g (uint8[n,64] x) => (float16[n,30] y) {
    [cast] a = Cast<to=1>(x)  [centre] b = Sub(a, mean)  [slice] c = Slice(b, start, end, axis)
    [leaky] d = LeakyRelu<alpha=0.1>(c)  [tanh] e = Tanh(d)  [narrow] y = Cast<to=10>(e) }"""


def chain():
    return parse(CHAIN, mean=np.float32(127.5), start=[2], end=[32], axis=[1])


def spoil(op_class, backend, change):
    """Register the reference kernel, with `change(result, *inputs)` in place of its result."""
    right = next(iter(FORWARD.kernels[op_class]["reference"].values()))

    @ax.register_forward(op_class, backend)
    def spoilt(op, *inputs):
        y = right.function(op, *inputs, **{key: {"outputs": 1}.get(key) for key in right.keywords})
        y = np.array(y[0] if isinstance(y, tuple) else y)
        return np.asarray(change(y, *inputs), y.dtype)


def scaled(factor):
    return lambda y, *inputs: y * factor


def next_float(y, *inputs):
    return np.nextafter(y, np.inf)


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def fuse_all(monkeypatch, change, spoils=lambda step: True):
    """Make the backend "fusing" run a whole graph as one step, whose result goes through `change` if it is fused.

    `spoils` picks among the steps, where the graph is compiled in parts.
    """

    class Fused(KernelStep):
        def run(self, inputs, memory):
            data = dict(zip(self.inputs, inputs, strict=True))
            for node in self.nodes:
                kernel = FORWARD.find(node, "fusing")
                data |= zip(
                    node.outputs, kernel.run(node, [v and data.get(v, v.constant) for v in node.inputs]), strict=True
                )
            wrong = len(self.nodes) > 1 and spoils(self)
            return [change(data[value]) if wrong else data[value] for value in self.outputs]

    class Compiler:
        def claims(self, node):
            return False

        def lower(self, lowering, backend):
            graph = lowering.graph
            lowering.steps.append(Fused(graph.nodes, graph.inputs, graph.outputs, backend, "fused", kernel=None))

    BACKENDS.add("fusing")
    monkeypatch.setattr(
        "aidge_onnx.backends.lowering.load_backend", {"fusing": SimpleNamespace(COMPILER=Compiler())}.get
    )
