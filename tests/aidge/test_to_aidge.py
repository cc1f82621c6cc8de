"""Our graphs give onnxruntime's outputs on Aidge's own scheduler, and again once they are back."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.aidge.spellings import SPELLINGS
from benchmarks.corpus import manifest
from tests.support.eclipse import back_in_onnxruntime, forward, needs_aidge
from tests.support.models import assert_close, assert_same, one_node, parse, run, run_ort
from tests.support.shared import corpus_model, data_sets, trap_cases

RNG = np.random.default_rng(0)
DTYPES = ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
LOWEST = -(2**63)


def floats(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def there(model, feeds):
    """Twice, since some of Aidge's kernels add to the result of the call before."""
    graph = ax.load_onnx(model)
    inputs = {value.name: feeds[value.name] for value in graph.required_inputs}
    view = ax.to_aidge(graph, {name: x.shape for name, x in inputs.items()})
    return view, forward(view, inputs.values(), calls=2)


IMAGE = floats(2, 4, 7, 8)
NODES = [
    ("Conv", [IMAGE, floats(3, 4, 3, 3), floats(3)], {"pads": [0, 1, 2, 1], "strides": [1, 2]}),
    ("Conv", [IMAGE, floats(3, 4, 2, 2)], {"dilations": [2, 2]}),
    ("Conv", [IMAGE, floats(4, 1, 3, 2), floats(4)], {"dilations": [1, 2], "group": 4}),
    ("Conv", [IMAGE, floats(8, 1, 2, 3), floats(8)], {"group": 4, "auto_pad": "SAME_LOWER"}),
    ("Conv", [IMAGE, floats(6, 2, 1, 1), floats(6)], {"group": 2, "strides": [2, 3]}),
    ("Conv", [floats(2, 3, 9), floats(3, 1, 3)], {"group": 3, "dilations": [2]}),
    ("Conv", [floats(1, 2, 4, 4, 5), floats(3, 2, 2, 1, 2)], {}),
    ("ConvTranspose", [IMAGE, floats(4, 3, 2, 3)], {"strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}),
    (
        "ConvTranspose",
        [IMAGE, floats(4, 3, 2, 2), floats(6)],
        {"strides": [3, 2], "output_padding": [2, 1], "group": 2},
    ),
    ("ConvTranspose", [floats(2, 2, 5), floats(2, 3, 3)], {"strides": [2], "dilations": [2]}),
    ("MaxPool", [IMAGE - 9], {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 0], "ceil_mode": 1}),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "dilations": [3, 2], "strides": [2, 1]}),
    ("MaxPool", [RNG.integers(0, 256, (1, 2, 9), np.uint8)], {"kernel_shape": [3], "pads": [1, 1]}),
    ("AveragePool", [IMAGE], {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 1, 0, 1], "ceil_mode": 1}),
    ("AveragePool", [IMAGE], {"kernel_shape": [2, 3], "dilations": [3, 2], "strides": [1, 2]}),
    ("AveragePool", [floats(2, 2, 9)], {"kernel_shape": [3], "pads": [2, 0], "count_include_pad": 1}),
    ("GlobalMaxPool", [IMAGE], {}),
    ("BatchNormalization", [IMAGE, floats(4), floats(4), floats(4), floats(4) ** 2], {}),
    ("BatchNormalization", [floats(3, 4), floats(4), floats(4), floats(4), floats(4) ** 2], {}),
    ("InstanceNormalization", [IMAGE, floats(4), floats(4)], {}),
    ("LayerNormalization", [IMAGE + 100, floats(8), floats(8)], {}),
    ("LRN", [IMAGE], {"size": 3, "alpha": 0.5}),
    ("Softmax", [IMAGE], {"axis": -3}),
    ("Gemm", [floats(3, 2), floats(3, 4), floats(2, 1)], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
    ("Gemm", [floats(2, 3), floats(3, 4), floats(4)], {}),
    ("MatMul", [floats(2, 1, 3, 4), floats(5, 4, 2)], {}),
    ("MatMul", [floats(2, 3, 4), floats(4)], {}),
    ("MatMul", [floats(4), floats(4)], {}),
    ("Resize", [IMAGE, None, np.float32([1, 1, 1.7, 0.6])], {"mode": "cubic"}),
    ("Resize", [IMAGE, None, None, ints(2, 4, 10, 3)], {}),
    ("Pad", [IMAGE, ints(0, 1, -1, 2, 0, 0, 3, -2)], {"mode": "reflect"}),
    ("Pad", [np.uint8([1, 2]), ints(1, 2), np.array(200, np.uint8)], {}),
    ("Expand", [floats(3, 1), ints(2, 1, 4)], {}),
    ("Tile", [floats(3, 2), ints(2, 3)], {}),
    ("Gather", [IMAGE, np.array(-1)], {"axis": -2}),
    ("GatherND", [IMAGE, ints([1, 2], [0, -1])], {}),
    ("ScatterND", [floats(4, 2), ints([3], [1]), floats(2, 2)], {}),
    ("DepthToSpace", [IMAGE], {"blocksize": 2}),
    ("Reshape", [floats(1, 1), ints()], {}),
    ("ReduceMax", [IMAGE], {"keepdims": 0}),
    ("ReduceMax", [np.zeros((2, 0), np.float32), ints(1)], {}),
    ("ReduceL2", [np.int32([50000, 50000])], {}),
    ("ReduceL2", [np.float64([1e30, 2e30])], {"keepdims": 0}),
    ("ReduceLogSumExp", [IMAGE * 1000, ints(-1)], {}),
    ("ArgMax", [np.float32([[-np.inf, -np.inf], [1, 2]])], {"axis": 1, "keepdims": 0}),
    ("ArgMin", [np.float32([3, 1, 1])], {"select_last_index": 1, "keepdims": 0}),
    ("CumSum", [ints(1, 2, 3, 4, 5), np.array(0)], {"exclusive": 1, "reverse": 1}),
    ("Softplus", [np.float32([-100, 0, 100])], {}),
    ("Gelu", [IMAGE], {}),
    ("Round", [np.float32([0.5, 1.5, -2.5])], {}),
    ("Sqrt", [np.array(1e200)], {}),
    ("Max", [floats(), floats()], {}),
    ("Clip", [ints(2**40, 2**40 + 2), np.array(2**40 + 1)], {}),
    ("Add", [np.int8([127]), np.int8([1])], {}),
    ("GRU", [floats(3, 2, 4), floats(2, 6, 4), floats(2, 6, 2), floats(2, 12)], {"direction": "bidirectional"}),
    ("LSTM", [floats(3, 2, 4), floats(1, 8, 4), floats(1, 8, 2), floats(1, 16), *[None] * 3, floats(1, 6)], {}),
]


@needs_aidge
@pytest.mark.parametrize(("op_type", "inputs", "attributes"), NODES, ids=[case[0] for case in NODES])
def test_a_node_there_and_back(op_type, inputs, attributes):
    sizes = {"hidden_size": 2} if op_type in ("GRU", "LSTM") else {}
    model, feeds = one_node(op_type, inputs, constants=range(1, len(inputs)), **attributes, **sizes)
    view, outputs = there(model, feeds)
    assert_same(outputs, run_ort(model, feeds), 1e-4, 1e-4)
    assert_same(back_in_onnxruntime(view, feeds), outputs, 1e-4, 1e-4)


@needs_aidge
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_four_operators_over_aidges_dtypes(dtype):
    x = np.array([[-3, 0, 1, 100], [7, -1, 2, 5]]).astype(dtype)
    casts = [ax.Cast(to) for to in DTYPES if (x.dtype.kind, np.dtype(to).kind) not in (("f", "u"), ("u", "f"))]
    bounds = [(-9, 3, 2), (-1, LOWEST, -1), (2, 1, 1), (3, 0, -2), (0, 2**63 - 1, 1)]
    slices = [ax.Slice([start], [end], [-1], [step]) for start, end, step in bounds]
    activations = {"f": [ax.ReLU(), ax.LeakyReLU(0.25)], "i": [ax.ReLU()]}.get(x.dtype.kind, [])
    for op in *casts, *slices, *activations:
        graph = ax.sequential([op], dtype, x.shape)
        view = ax.to_aidge(graph)
        assert_same(forward(view, [x]), run(graph, {"input": x}))
        assert_same(run(ax.from_aidge(view), {"input": x}), run(graph, {"input": x}))


ELEMENTWISE = [row for row in SPELLINGS if row.dtypes and row.op.__module__ == ax.ReLU.__module__]


@needs_aidge
@pytest.mark.parametrize("row", ELEMENTWISE, ids=lambda row: row.name)
def test_a_row_of_the_table_holds_both_ways_for_each_of_its_dtypes(row):
    for dtype in row.dtypes:
        x = np.array([0.1, 0.3, 0.9] if dtype.kind == "f" else [-7, 2, 100]).astype(dtype)
        op_type = row.op().op_type
        inputs = [x, x[::-1].copy()][: onnx.defs.get_schema(op_type).max_input]
        inputs = {ax.ops.Where: [x > x[1], *inputs], ax.ops.Clip: [x]}.get(row.op, inputs)
        model, feeds = one_node(op_type, inputs)
        view, outputs = there(model, feeds)
        assert row.name in {node.type() for node in view.get_nodes()}
        assert_same(outputs, run(model, feeds), 1e-12 if dtype == np.float64 else 1e-6)
        assert_same(run(ax.from_aidge(view), feeds), run(model, feeds))


REFUSED = "bfloat16|float8|int4|string|runtime_indices"
DIFFERENT = {"cast_float16_overflow", "relu_nan_and_inf"}


@needs_aidge
@pytest.mark.parametrize("folder", trap_cases(("slice_", "cast_", "relu_", "leakyrelu_")))
def test_a_trap_case_is_right_refused_or_listed(folder):
    for inputs, expected in data_sets(folder):
        if re.search(REFUSED, folder.name):
            with pytest.raises(ax.UnsupportedError, match="no exact form"):
                there(folder / "model.onnx", inputs)
            continue
        view, outputs = there(folder / "model.onnx", inputs)
        if folder.name in DIFFERENT:  # the view still means the right thing
            outputs = back_in_onnxruntime(view, inputs)
        wanted = [expected[value.name] for value in ax.load_onnx(folder / "model.onnx").outputs]
        assert_same(outputs, wanted, 1e-4, 1e-6)


@needs_aidge
@pytest.mark.parametrize(
    ("op", "x", "y"),
    [
        (ax.ReLU(), [np.nan], np.float32([0])),
        (ax.Cast("float16"), [65520, 2051], np.float16([65504, 2050])),
        (ax.ops.ReduceMax(), [1, np.nan], np.float32([1])),
        (ax.ops.ReduceSum(), np.full(2_000_000, 0.1), np.float32([197024.78])),
        (ax.ops.ReduceMean(), [np.inf, 1], np.float32([np.nan])),
    ],
)
def test_the_differences_that_the_manual_lists(op, x, y):
    assert_same(forward(ax.to_aidge(ax.sequential([op], "float32", [len(x)])), [np.float32(x)]), [y])


@needs_aidge
@pytest.mark.parametrize("name", ["mnist_cntk", "dtln_2", "fastestdet", "basic_pitch", "yunet_n_dynamic"])
def test_a_real_model_there_and_back(name):
    path, feeds = corpus_model(name)
    view, outputs = there(path, feeds)
    for actual, back, wanted in zip(outputs, back_in_onnxruntime(view, feeds), run_ort(path, feeds), strict=True):
        assert_close(actual, wanted, manifest()[name]["tolerance"])
        assert_close(back, wanted, manifest()[name]["tolerance"])


@needs_aidge
def test_names_and_order_survive():
    text = """g (float[2] b, float[2] unused, float[2] a) => (float[2] z, float[2] y, float[2] a, float[2] w) {
        [first] y = Sub(a, b)
        [second] z = Softsign(y)
    }"""
    view = ax.to_aidge(ax.load_onnx(parse(text, w=floats(2))))
    assert view.get_node("first").type() == "Sub"
    back = ax.from_aidge(view)
    assert [value.name for value in (*back.inputs, *back.outputs)] == ["b", "unused", "a", "z", "y", "a", "w"]
    assert {"first", "second"} <= {node.name for node in back.nodes}


@needs_aidge
def test_indices_that_are_data_change_from_call_to_call():
    table = floats(4, 2)
    model = parse("g (int32[2] i) => (float[2,2] y) { t = Gather(w, i)  y = Neg(t) }", w=table)
    view = ax.to_aidge(ax.load_onnx(model))
    for indices in np.int32([[0, 1], [-1, 2]]):
        assert_same(forward(view, [indices]), [-table[indices]])


@needs_aidge
def test_aidges_own_tools_take_the_view_further():
    import aidge_core

    text = """g (float[2,4,7,8] x) => (float[2,3,7,8] y) {
        c = Conv<pads=[1,1,1,1]>(x, w, b)
        y = BatchNormalization(c, s, b, s, v)
    }"""
    model = parse(text, w=floats(3, 4, 3, 3), b=floats(3), s=floats(3), v=floats(3) ** 2 + 1)
    view = ax.to_aidge(ax.load_onnx(model))
    view.set_backend("cpu")
    aidge_core.fuse_batchnorm(view)
    back = ax.from_aidge(view)
    assert [node.op_type for node in back.nodes] == ["Conv"]
    assert_same(run(back, {"x": IMAGE}), run_ort(model, {"x": IMAGE}), 1e-4, 1e-4)


@needs_aidge
def test_every_node_without_a_form_is_named_at_once():
    text = """g (float[3] x) => (float[3] a, int64[1,n] b, float[1,n] c, float[1] d) {
        [arc] a = Acosh(x)
        [where] b = NonZero(a)
        [cast] f = Cast<to=1>(b)
        [behind] c = Acos(f)
        [beside] d = ReduceProd(x)
    }"""
    with pytest.raises(ax.UnsupportedError) as refusal:
        ax.to_aidge(ax.load_onnx(parse(text)))
    assert set(re.findall(r"node '(\w+)'", str(refusal.value))) == {"arc", "where", "behind", "beside"}


@needs_aidge
def test_a_fraction_is_not_cast_to_the_integers_that_it_is_added_to():
    with pytest.raises(ax.UnsupportedError, match="Shrink"):
        ax.to_aidge(ax.sequential([ax.ops.Shrink(bias=1.5)], "int8", [2]))


@needs_aidge
def test_open_dimensions_are_named():
    graph = ax.sequential([ax.ReLU()], "float32", ["batch", 3])
    with pytest.raises(ax.AidgeError, match=r"open dimensions in input: float32\[batch,3\].*shapes="):
        ax.to_aidge(graph)
    assert ax.from_aidge(ax.to_aidge(graph, {"batch": 2})).inputs[0].shape == (2, 3)


@pytest.mark.parametrize("call", ["to_aidge(graph)", "from_aidge(None)", "Scheduler(graph, 'aidge')"])
def test_without_the_extra_the_error_says_how_to_install_it(call):
    code = "import sys; sys.modules['aidge_core'] = None; import aidge_onnx as ax; graph = ax.Graph(); ax." + call
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "UnsupportedError" in error and "pip install 'aidge-onnx-bridge[aidge]'" in error
