import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.protos.changes import Inexpressible
from aidge_onnx.protos.operators import spell
from aidge_onnx.protos.writer import write_model
from tests.support.layers import (
    counting,
    fixed_node,
    floats,
    normal,
)
from tests.support.models import assert_same, run, run_ort

X = normal(np.random.default_rng(0), 2, 2, 4, 6)
STATISTICS = [X, *counting(4, 2)]
BOXES = [X, floats([[0, 1, 3, 3]]), np.array([1])]
GRU = [X[0], counting(1, 3, 6) / 20, counting(1, 3, 1)]
ASYMMETRIC = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
TWICE = floats([1, 1, 2, 2])

# Operator, inputs, attributes, the source's opset, and other opsets that can say the same.
SPELLINGS = [
    ("Resize", [X, TWICE], {"mode": "linear"}, 10, [11, 13, 19]),
    ("Resize", [X, floats([1, 1, 0.7, 0.6])], {}, 10, [11, 18]),
    ("Resize", [X, None, None, np.array([2, 2, 8, 9])], ASYMMETRIC, 13, [10, 11, 19]),
    ("Resize", [X, None, floats([2, 1.5])], {"axes": [-1, 2], "mode": "cubic"}, 18, [11, 13]),
    ("Resize", [X, None, None, np.array([5])], {"axes": [3]}, 19, [11, 17]),
    ("Upsample", [X, TWICE], {"mode": "linear"}, 9, [1, 7]),
    ("Gemm", [X[0, 0], X[0, 1]], {"transB": 1, "beta": 3.0}, 13, [1, 6, 7, 9, 29]),
    ("BatchNormalization", STATISTICS, {}, 15, [1, 6, 7, 9, 14]),
    ("BatchNormalization", STATISTICS, {"spatial": 1}, 7, [6, 9, 15]),
    ("Dropout", [X], {"ratio": 0.2}, 7, [1, 6, 10, 13]),
    ("Dropout", [X, floats(0.2), np.array(False)], {"seed": 3}, 13, [6, 7, 10]),
    ("RoiAlign", BOXES, {"output_height": 2}, 10, [16, 21]),
    ("GridSample", [X, X[..., :2]], {"mode": "bicubic"}, 16, [20]),
    ("GridSample", [X, X[..., :2]], {}, 20, [16]),
    ("DFT", [X[..., :2]], {}, 17, [20]),
    ("DFT", [X[..., :2]], {}, 20, [17]),
    ("HammingWindow", [np.array(5)], {}, 17, [29]),
    ("GRU", GRU, {"hidden_size": 1, "outputs": 2}, 14, [1, 3, 7]),
    ("LpPool", [X], {"kernel_shape": [2, 2], "p": 3}, 18, [1, 2]),
]


def before_opset_7(graph, opset):
    """Export does not go that far down, but files of that age must be written back."""
    graph = graph.clone()
    graph.model.opsets[""] = opset
    return write_model(graph)


@pytest.mark.parametrize(("op_type", "inputs", "attributes", "source", "targets"), SPELLINGS)
def test_other_opsets_say_the_same(op_type, inputs, attributes, source, targets):
    model, feeds = fixed_node(op_type, inputs, source, **attributes)
    graph, expected = ax.load_onnx(model), run_ort(model, feeds)
    assert ax.export_onnx(graph).graph.node == model.graph.node
    for target in targets:
        written = ax.export_onnx(graph, opset=target) if target >= 7 else before_opset_7(graph, target)
        (node,) = (node for node in written.graph.node if node.op_type != "Constant")
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = written.ir_version, {"": target}
        onnx.checker.check_node(node, context)
        assert_same(run(written, feeds), expected, 1e-4, 1e-5)
        if 7 <= target <= 22:  # what onnxruntime runs
            assert_same(run_ort(written, feeds), expected, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "source", "target"),
    [
        ("Resize", [X, None, TWICE], {}, 13, 10),
        ("Resize", [X, None, TWICE / 2], ASYMMETRIC, 13, 10),
        ("Resize", [X, floats([1, 1, 2, 0.6])], {}, 10, 11),
        ("Resize", [X, floats([]), TWICE], {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}, 11, 13),
        ("Resize", [X, None, TWICE], {"coordinate_transformation_mode": "half_pixel_symmetric"}, 19, 18),
        ("Resize", [X, None, TWICE], {"antialias": 1}, 18, 17),
        ("Gemm", [X, counting(6, 2)], {}, 29, 13),
        ("BatchNormalization", STATISTICS, {"training_mode": 1}, 15, 9),
        ("BatchNormalization", STATISTICS, {"training_mode": 1, "outputs": 3}, 15, 9),
        ("GroupNormalization", [X, floats([1]), floats([0])], {"num_groups": 1}, 18, 21),
        ("Dropout", [X, None, np.array(True)], {}, 13, 10),
        ("Dropout", [X], {}, 6, 7),
        ("Dropout", [X], {"outputs": 2}, 10, 7),
        ("RoiAlign", BOXES, {}, 16, 10),
        ("GridSample", [X[None], X[None, ..., :3]], {}, 20, 16),
        ("HammingWindow", [np.array(5)], {}, 29, 17),
        ("GRU", GRU, {"hidden_size": 1, "layout": 1}, 14, 7),
        ("LpPool", [X], {"kernel_shape": [2, 2], "p": 1.5}, 1, 2),
        ("GlobalLpPool", [X], {"p": 1.5}, 1, 22),
    ],
)
def test_what_another_opset_cannot_say(op_type, inputs, attributes, source, target):
    (node,) = ax.load_onnx(fixed_node(op_type, inputs, source, **attributes)[0]).nodes
    spell(node, source)
    with pytest.raises(Inexpressible):
        spell(node, target)
