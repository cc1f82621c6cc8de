"""Each rewrite, judged by onnxruntime on the source."""

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.support.models import assert_same, one_node, parse, run, run_ort
from tests.support.shared import corpus_model, data_sets, trap_cases

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


X, IMAGE = floats(2, 6, 4), floats(2, 8, 6, 6)
BYTES, LONGS = np.int8([-128, -3, 0, 100]), ints(-(2**60) - 1, 3, 2**60 + 1)
SCALES, CODES = np.float32([0.02, 0.01, 0.5, 0.003]), np.int8(X * 40)
CASES = [
    # operator, inputs, source opset, target opset, options of one_node
    *[(kind, [X], 13, 11, {"axis": axis}) for kind in ("Softmax", "LogSoftmax", "Hardmax") for axis in (0, -2)],
    *[(kind, [X], 11, to, {"axis": 1}) for kind in ("Softmax", "LogSoftmax", "Hardmax") for to in (13, 21)],
    ("LayerNormalization", [X + 100, floats(6, 4), floats(4)], 17, 11, {"axis": 1, "outputs": 3}),
    ("LayerNormalization", [X, floats(4)], 17, 7, {}),
    ("RMSNormalization", [X, floats(4)], 23, 13, {}),
    ("GroupNormalization", [IMAGE, floats(8), floats(8)], 21, 11, {"num_groups": 2}),
    *[("Gelu", [X], 20, 11, {"approximate": mode}) for mode in ("none", "tanh")],
    *[(kind, [X], 24, 9, {}) for kind in ("HardSwish", "Mish", "Swish", "Celu")],
    ("GreaterOrEqual", [X.round(), X[0].round()], 16, 11, {}),
    ("CastLike", [X * 9, ints(1)], 19, 11, {}),
    *[("Shape", [X], 15, 11, bounds) for bounds in ({"start": 1}, {"end": -1}, {"start": -9, "end": 9})],
    *[("Reshape", [floats(0, 3, 4), ints(*s)], 14, 11, {"allowzero": 1}) for s in ((3, 4, 0), (3, 0, 4), (0, 0))],
    ("Reshape", [X, ints(8, -1)], 14, 11, {"allowzero": 1}),
    ("Split", [X], 18, 11, {"axis": 2, "num_outputs": 2, "outputs": 2}),
    ("Split", [floats(7)], 18, 13, {"num_outputs": 3, "outputs": 3}),
    ("Split", [X, ints(1, 5)], 13, 11, {"axis": 1, "outputs": 2}),
    ("Pad", [X, ints(1, 2), None, ints(-2)], 18, 13, {"constants": [3]}),
    ("Pad", [X > 0, ints(0, 1, 0, 0, 0, 2)], 13, 11, {}),
    *[("Trilu", [x, np.int64(k)], 14, 11, {"upper": up}) for x, k, up in ((X, 1, 1), (X, -1, 0), (X > 0, 0, 0))],
    ("ReduceL1", [X], 18, 11, {"noop_with_empty_axes": 1}),
    *[(kind, [X > 1, ints(1)], 20, 11, {"constants": [1]}) for kind in ("ReduceMax", "ReduceMin")],
    ("ArgMax", [X.round()], 13, 11, {"axis": -1, "select_last_index": 1, "keepdims": 0}),
    ("Mul", [BYTES, BYTES[::-1]], 14, 11, {}),
    ("Relu", [BYTES], 14, 11, {}),
    ("Clip", [LONGS, np.int64(-(2**60)), np.int64(2**60)], 13, 11, {}),
    ("Clip", [X, np.float32(0)], 13, 9, {}),
    ("Clip", [X, np.float32(1), np.float32(0)], 13, 9, {"constants": [1, 2]}),
    ("Pow", [X, ints(3)], 15, 11, {"constants": [1]}),
    ("Pow", [X, ints(3)], 15, 11, {}),
    ("Sum", [X, X[0], X[0, 0]], 13, 7, {}),
    ("Scatter", [X[0], ints([1, 0, 2, 5]), floats(1, 4)], 9, 13, {}),
    ("ScatterElements", [X[0], ints([1, 0, -2, 5]), floats(1, 4)], 13, 9, {}),
    ("Dropout", [X], 13, 11, {"outputs": 2}),
    *[("Upsample", [IMAGE, np.float32([1, 1, 1.5, 2])], 9, to, {"mode": "nearest"}) for to in (10, 11, 19)],
    ("Resize", [IMAGE, np.float32([1, 1, 0.7, 1.5])], 10, 13, {}),
    ("Resize", [IMAGE, np.float32([1, 1, 2, 1.5])], 10, 7, {"mode": "linear", "constants": [1]}),
    ("DequantizeLinear", [CODES, SCALES, BYTES], 13, 11, {"axis": -1}),
    ("QuantizeLinear", [X, SCALES, BYTES], 13, 11, {"axis": 2}),
    ("Affine", [X], 7, 13, {"alpha": 2.0, "beta": 1.0}),
    ("ImageScaler", [IMAGE[:, :2]], 7, 13, {"scale": 2.0, "bias": [1.0, 2.0]}),
    ("Crop", [IMAGE], 7, 13, {"border": [1, 2, 0, 1]}),
    ("ScaledTanh", [X], 7, 13, {"alpha": 2.0, "beta": 0.5}),
]
NEED_SIZES = [
    ("Slice", [X, ints(-1), ints(-9), ints(1), ints(-2)], 13, 9, {"constants": [1, 2, 3, 4]}),
    ("Pad", [X, ints(0, 2, 1, 0, 1, 3)], 19, 11, {"mode": "wrap", "constants": [1]}),
    ("DepthToSpace", [IMAGE], 13, 9, {"blocksize": 2, "mode": "CRD"}),
    ("MaxPool", [IMAGE], 12, 9, {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("Resize", [IMAGE, None, None, ints(2, 8, 9, 4)], 13, 9, {"constants": [3]}),
    ("QuantizeLinear", [X, SCALES], 21, 13, {"axis": 2, "output_dtype": 3}),
]
# onnxruntime does not run these sources, so the reference backend stands in.
UNRUNNABLE = [
    ("Log1p", [np.float32([1e-9, -0.3, 0, 5, -1, np.inf])], 29, 13, {}),
    ("Expm1", [np.float32([1e-9, -0.3, 0, 5, -99, np.inf])], 29, 13, {}),
    ("SpaceToDepth", [IMAGE], 28, 13, {"blocksize": 2, "mode": "CRD"}),
    ("MeanVarianceNormalization", [np.float32([[1, 2], [1, 3]])], 29, 13, {"axes": [0]}),
    ("GroupNormalization", [IMAGE, floats(2), floats(2)], 18, 21, {"num_groups": 2}),
    ("BatchNormalization", [X, *np.abs(floats(4, 6, 4))], 7, 13, {"spatial": 0}),
    ("OneHot", [ints(1, -1), np.int64(3), np.float32([0, 1])], 9, 13, {}),
    ("Add", [X, floats(6)], 6, 13, {"broadcast": 1, "axis": 1}),
]


def convert(case, *, open_dims=False, judge=run_ort, rtol=1e-4, atol=3e-5):
    kind, inputs, source, target, options = case
    model, feeds = one_node(kind, inputs, source, **options)
    for position, dim in enumerate(model.graph.input[0].type.tensor_type.shape.dim if open_dims else ()):
        dim.dim_param = f"d{position}"
    result = ax.export_onnx(ax.load_onnx(model), opset=target)
    assert result.opset_import[0].version == target
    onnx.shape_inference.infer_shapes(result, check_type=True, strict_mode=True)
    assert_same(run_ort(result, feeds), judge(model, feeds), rtol, atol)


def label(case):
    return f"{case[0]}-{case[2]}-{case[3]}"


@pytest.mark.parametrize("open_dims", [False, True])
@pytest.mark.parametrize("case", CASES, ids=label)
def test_equivalent(case, open_dims):
    convert(case, open_dims=open_dims)


@pytest.mark.parametrize("case", NEED_SIZES, ids=label)
def test_equivalent_for_known_sizes(case):
    convert(case)


@pytest.mark.parametrize("case", UNRUNNABLE, ids=label)
def test_equivalent_by_the_specification(case):
    convert(case, judge=run, atol=0 if case[0] in ("Log1p", "Expm1") else 1e-5)


@pytest.mark.parametrize(
    "x", [np.int32([50000, 50000]), ints(2**25 + 1, 0), np.float64([1e30, 2e30]), np.float64([0.1, 0.7]), X]
)
def test_a_norm_over_axes_from_data_keeps_its_range_and_precision(x):
    model, feeds = one_node("ReduceL2", [x, ints(-1)], opset=18, keepdims=0)
    result = ax.export_onnx(ax.load_onnx(model), opset=13)
    assert_same(run_ort(result, feeds), run_ort(model, feeds), 1e-6 if x is X else 1e-14)


def test_a_shape_that_cannot_hold_a_harmful_zero_needs_no_more_nodes():
    model = parse(
        """g (float[N, 6] x) => (float[N, 2, 3] y) {
            n = Shape <end = 1> (x)  s = Concat <axis = 0> (n, rest)  y = Reshape <allowzero = 1> (x, s)
        }""",
        rest=ints(2, 3),
    )
    result = ax.export_onnx(ax.load_onnx(model), opset=13)
    assert [node.op_type for node in result.graph.node] == ["Shape", "Slice", "Concat", "Reshape"]


@pytest.mark.parametrize("folder", trap_cases("opset_"))
def test_trap_case(folder):
    graph = ax.load_onnx(folder / "model.onnx")
    for opset in (17, 21) if folder.name.endswith("align_16") else (11, 13, 17, 21):
        result = ax.export_onnx(graph, opset=opset)
        onnx.checker.check_model(result, full_check=True)
        for inputs, expected in data_sets(folder):
            assert_same(run_ort(result, inputs), [expected[value.name] for value in graph.outputs], 1e-4, 1e-6)


@pytest.mark.parametrize(("name", "opset"), [("nanodet_m", None), ("resnet18", 13), ("silero_vad", 11)])
def test_a_real_model_gives_identical_outputs(name, opset, tmp_path):
    path, feeds = corpus_model(name)
    assert ax.convert_onnx(path, tmp_path / "out.onnx", opset=opset, verify=False).ok
    assert_same(run_ort(tmp_path / "out.onnx", feeds), run_ort(path, feeds))
