import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.support.models import assert_same, run, run_ort

SETTINGS = [(45, -8), (127, -7), (-128, -3), (0, -4), (1, 0), (3, 2), (-77, 20), (127, 40), (100, -31), (100, -200)]
CASES = [("int8", *s) for s in SETTINGS] + [("int16", *s) for s in [*SETTINGS, (32767, -15), (-32768, 31), (3277, -17)]]


def formula(xs, alpha, exponent, limits):
    """In Python's integers, which neither overflow nor truncate."""
    products = xs.astype(object) * alpha
    shifted = products << exponent if exponent > 0 else products >> -exponent
    return np.where(xs >= 0, xs, shifted.clip(limits.min, limits.max)).astype(xs.dtype)


@pytest.mark.parametrize(("dtype", "alpha", "exponent"), CASES)
def test_it_equals_the_formula_on_every_input_here_and_in_onnxruntime(dtype, alpha, exponent, backend):
    limits = np.iinfo(dtype)
    x = np.arange(limits.min, limits.max + 1).astype(dtype)
    graph, expected = (
        ax.sequential([ax.QuantizedLeakyReLU(alpha, exponent)], dtype, x.shape),
        formula(x, alpha, exponent, limits),
    )
    assert_same(run(graph, {"input": x}, backend), [expected])
    assert_same(run_ort(ax.export_onnx(graph), {"input": x}), [expected])


def test_it_floors_keeps_the_exponent_and_works_in_place():
    graph = ax.sequential([ax.QuantizedLeakyReLU(45, -8)] * 2, "int8", [1])
    graph.inputs[0].exponent = -5
    assert graph.outputs[0].exponent == graph.clone().outputs[0].exponent == -5
    assert_same(run(graph, {"input": np.int8([-1])}), [np.int8([-1])])
    assert ax.Scheduler(graph, "reference").memory_plan().steps[1].placement == "in place"


@pytest.mark.parametrize("opset", [None, 15, 19])
def test_it_exports_as_one_call_and_loads_back(opset):
    ops, feeds = [ax.QuantizedLeakyReLU(45, -8), ax.QuantizedLeakyReLU(3, 1)], {"input": np.int16([-300, 2])}
    model = ax.export_onnx(ax.sequential(ops, "int16", [2]), opset=opset)
    onnx.checker.check_model(model, full_check=True)
    (function,) = model.functions
    assert [node.op_type for node in model.graph.node] == [function.name] * 2
    assert {node.domain for node in function.node} == {""}
    loaded = ax.load_onnx(model)
    assert [node.op for node in loaded.nodes] == ops
    assert_same(run_ort(ax.export_onnx(loaded, opset=21), feeds), [np.int16([-318, 2])])


def test_what_it_refuses():
    with pytest.raises(ax.AidgeError, match="alpha 40000 does not fit int16"):
        ax.QuantizedLeakyReLU(40000, -8)
    with pytest.raises(ax.AidgeError, match="alpha"):
        ax.QuantizedLeakyReLU(0.1, -8)
    for dtype, message in [("int8", "alpha 200 does not fit int8"), ("float32", "int8 or int16, not on float32")]:
        graph = ax.sequential([ax.QuantizedLeakyReLU(200, -8)], dtype, [2])
        with pytest.raises(ax.AidgeError, match=message):
            run(graph, {"input": np.ones(2, dtype)})
        with pytest.raises(ax.AidgeError):
            ax.export_onnx(graph)
    with pytest.raises(ax.AidgeError, match="15 or later"):
        ax.export_onnx(ax.sequential([ax.QuantizedLeakyReLU(1, 0)], "int8", [2]), opset=13)
