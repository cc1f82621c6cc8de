import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.core.node import NodeError
from aidge_onnx.errors import InputError, UnsupportedError
from tests.support.models import one_node, parse, run

pytestmark = pytest.mark.usefixtures("scratch_registry")
X = np.float32([-1, 2])


def test_an_operator_from_outside_loads_runs_and_exports(backend):
    @ax.operator(onnx="ScaleBy", domain="example")
    class Scale(ax.Operator):
        factor: float = ax.attribute("by", default=1.0)

        def infer(self, inputs, outputs):
            return [inputs[0].type]

    @ax.register_forward(Scale, "reference", dtypes=["float32"])
    def scale(op, x):
        return x * op.factor

    model, feeds = one_node("ScaleBy", [X], 1, domain="example", by=3.0)
    graph = ax.load_onnx(model)
    assert graph.nodes[0].op == Scale(factor=3)
    assert ax.export_onnx(graph).graph.node == model.graph.node
    assert run(graph, feeds, backend)[0].tolist() == [-3, 6]

    chain = ax.export_onnx(ax.sequential([ax.ReLU(), Scale(2), ax.ops.Neg()], shape=[2]))
    assert "example" in {entry.domain for entry in chain.opset_import}
    assert run(chain, {"input": X}, backend)[0].tolist() == [0, -4]


def test_kernels_are_chosen_by_dtypes_and_fall_back_to_reference():
    ax.register_forward(ax.Cast, "mine", [("float32", "int32")])(lambda op, x: np.full(x.shape, 7, op.to))
    results = [run(ax.sequential([ax.Cast(to)]), {"input": X}, "mine")[0].tolist() for to in ("int32", "int64")]
    assert results == [[7, 7], [-1, 2]]


def test_a_later_kernel_replaces_an_earlier_one(backend):
    ax.register_forward(ax.ReLU, backend, ["float32"])(lambda op, x: x + 1)
    assert run(ax.sequential([ax.ReLU(), ax.ReLU()]), {"input": X}, backend)[0].tolist() == [1, 4]


def test_a_missing_kernel_lists_those_that_exist():
    @ax.operator(domain="example")
    class Odd(ax.Operator):
        pass

    ax.register_forward(Odd, "mine", ["int8", ("int16", "bool")])(lambda op, x: x % 2 == 1)
    with pytest.raises(UnsupportedError, match=r"'Odd_0'.*float32.*mine has int16->bool, int8"):
        run(ax.sequential([Odd()]), {"input": X}, "mine")


def test_an_unknown_backend_is_an_error():
    with pytest.raises(InputError, match="Did you mean 'reference'"):
        ax.Scheduler(ax.sequential([ax.ReLU()]), "referense")


def test_a_kernel_is_registered_for_a_class():
    with pytest.raises(InputError, match="class"):
        ax.register_forward(ax.ReLU(), "mine")(lambda op, x: x)


@pytest.mark.parametrize(
    ("op", "name"), [(ax.Slice(starts=[0]), "ends"), (ax.ops.Add(), "B"), (ax.ops.Reshape(), "shape")]
)
def test_a_missing_input_is_named_with_its_node(op, name, backend):
    with pytest.raises(ax.AidgeError, match=rf"(?si)'{type(op).__name__}_0'.*\b{name}\b"):
        run(ax.sequential([op]), {"input": X}, backend)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda op, x: x.astype(np.float64), r"float64\[2\] where float32\[2\]"),
        (lambda op, x: x[:1], r"float32\[1\] where float32\[2\]"),
        (lambda op, x: x[5], "out of bounds"),
        (lambda op, x: None, "kernel gives"),
        (lambda op, x: np.negative(x, out=x), "read-only"),
    ],
)
def test_a_faulty_kernel_is_blamed_on_its_node(kernel, message):
    ax.register_forward(ax.ReLU, "mine")(kernel)
    with pytest.raises(NodeError, match=f"'ReLU_0'.*{message}"):
        run(ax.sequential([ax.ReLU()]), {"input": X.copy()}, "mine")


def test_a_kernel_for_a_composite_keeps_the_float32_outputs_of_a_float16_node():
    ax.register_forward(ax.ops.SimplifiedLayerNormalization, "mine")(lambda op, x, scale: (x, x[:, :1] / 3))
    model = parse("g (float16[1,2] x, float16[2] s) => (y, z) { y, z = SimplifiedLayerNormalization(x, s) }")
    y, z = run(model, {"x": np.ones((1, 2), np.float16), "s": np.ones(2, np.float16)}, "mine")
    assert y.dtype == np.float16 and z.dtype == np.float32 and z == np.float32(1 / 3)
