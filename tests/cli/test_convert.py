import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from aidge_onnx.convert.verification import Verification
from aidge_onnx.ops.normalization import Softmax
from aidge_onnx.transforms.opsets.rewrites import REWRITES
from tests.support.models import parse, run_ort

MODEL = """g (float[1, 3, 4] x) => (float[1, 12] y) {
    a = Softmax <axis = 1> (x)  b = Add (a, w)  y = Reshape (b, s)
}"""
WEIGHTS = {"w": np.float32([1, 2, 3, 4]), "s": np.int64([1, 12])}


@pytest.fixture
def convert(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(options="", model=None, status=0):
        onnx.save(model or parse(MODEL, **WEIGHTS), "in.onnx")
        assert cli.invoke(["convert", "in.onnx", "-o", "out.onnx", *options.split()]) == status
        return "".join(capsys.readouterr())

    return run


def interface():
    graph = ax.load_onnx("out.onnx")
    return [repr(value) for value in (*graph.inputs, *graph.outputs)]


def test_nothing_changes_unasked(convert, tmp_path):
    assert "Verified in onnxruntime: the largest difference is 0" in convert()
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "in.onnx").read_bytes()


def test_edits_combine(convert):
    assert "Verified" in convert("--opset 11 --shape x=batch,3,4 --rename x=image --rename y=scores --simplify")
    assert interface() == ["image: float32[batch,3,4]", "scores: float32[batch,12]"]
    assert run_ort("out.onnx", {"image": np.ones((5, 3, 4), np.float32)})[0].shape == (5, 12)


def test_a_part_is_verified_on_the_source_s_inner_values(convert):
    assert "Verified" in convert("--from a --to b --shape 8x3x4")
    assert interface() == ["a: float32[8,3,4]", "b: float32[8,3,4]"]


def test_frozen_weights_leave_the_inputs(convert):
    model = parse("g (float[4] x, float[4] w) => (float[4] y) { y = Add (x, w) }", 8, 3, w=WEIGHTS["w"])
    assert "Verified" in convert("--freeze-weights", model)
    onnx.checker.check_model("out.onnx")
    assert interface() == ["x: float32[4]", "y: float32[4]"]


def test_a_wrong_conversion_exits_1_and_leaves_the_earlier_file(convert, tmp_path, monkeypatch):
    monkeypatch.setitem(REWRITES, Softmax, [lambda op, node, b: b(Softmax(axis=1, flatten=True), *node.inputs)])
    assert "disagree" in convert("--opset 11 --external-data", status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]
    (tmp_path / "out.onnx").write_text("earlier")
    assert "The output 'y' differs by" in convert("--opset 11", status=1)
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    assert "Could not verify" in convert("--opset 11 --no-verify")


def test_a_batch_whose_samples_mix_is_caught(convert):
    model = parse("g (float[1, 4] x) => (float[1, 4] y) { y = Softmax <axis = 0> (x) }")
    assert "With 3 samples in a batch, the output 'y' differs" in convert("--shape x=batch,4", model, status=1)


@pytest.mark.parametrize(
    "options", ["--shape x=N,200,200", "--shape x=2,200,200 --inputs x.npy", "--shape x=batch,H,W"]
)
@pytest.mark.parametrize(
    ("dtype", "reduction"), [("float", "Max"), ("float", "Min"), ("float", "Mean"), ("uint8", "Max")]
)
def test_a_statistic_of_the_whole_batch_is_caught(convert, dtype, reduction, options):
    nodes = f"f = Cast <to = 1> (x)  s = Reduce{reduction} (f)  y = Sub (f, s)"
    model = parse(f"g ({dtype}[1, 200, 200] x) => (float[1, 200, 200] y) {{ {nodes} }}")
    np.save("x.npy", np.arange(40000).reshape(1, 200, 200).astype(dtype.replace("float", "float32")))
    assert "samples in a batch" in convert(options, model, status=1)


def test_equal_samples_prove_nothing_of_a_batch(convert):
    assert "samples of a batch stay apart" in convert("--shape x=batch,3,4 --range 1")


RECURRENT = "s = Shape (x)  t = Reshape (x, s)  y = RNN <hidden_size = 2> (t, w, r)"


@pytest.mark.parametrize(
    ("nodes", "shape", "is_batch"),
    [
        (RECURRENT, "N,1,2", False),
        (RECURRENT, "6,1,2 --simplify", False),
        (RECURRENT, "3,N,2", True),
        ("y = CumSum (x, zero)", "?,1,2", False),
        ("t = Transpose <perm = [1, 2, 0]> (x)  y = Conv (t, w)", "N,1,2", False),
        ("y = Softmax <axis = 0> (x)", "frames,1,2", False),
        ("y = Softmax <axis = 0> (x)", "3,batch,2", True),
    ],
)
def test_a_batch_is_told_from_a_time_axis(convert, nodes, shape, is_batch):
    weight = np.float32([[[0.5, -1], [1, 0.25]]])
    model = parse(f"g (float[3, 1, 2] x) => (y) {{ {nodes} }}", w=weight, r=weight, zero=np.int64(0))
    assert ("Could not verify the new sizes" not in convert(f"--shape x={shape}", model)) == is_batch


def test_what_another_opset_brings_in_is_simplified_too(convert):
    model = parse("g (float[1, 2, 3, 4] x) => (float[1, 2, 3, 4] y) { y = Attention <is_causal = 1> (x, x, x) }", 23)
    assert "Verified" in convert("--opset 17 --simplify", model)
    assert not {node.op_type for node in onnx.load("out.onnx").graph.node} & {"Identity", "Cast", "CastLike", "Shape"}
    assert interface() == ["x: float32[1,2,3,4]", "y: float32[1,2,3,4]"]


@pytest.mark.parametrize(
    ("options", "nodes", "opset", "message"),
    [
        ("--opset 29", "y = Neg (x)", 21, "the result: onnxruntime is too old"),
        ("--opset 21", "y = Neg (x)", 29, "the source does not run: onnxruntime is too old"),
        ("", "y = mine.Odd (x)", 21, "the source does not run: onnxruntime cannot load"),
        ("", "y = RandomNormalLike (x)", 21, "the output 'y': it is random"),
        ("--shape x=2,9", "y = Neg (x)", 21, "the new sizes of 'x'"),
    ],
)
def test_it_says_what_it_could_not_verify(convert, options, nodes, opset, message):
    said = convert(options, parse(f"g (float[2, 4] x) => (float[2, 4] y) {{ {nodes} }}", opset, domains={"mine": 1}))
    assert "Could not verify" in said and message in said and "Verified" not in said
    assert interface()


def test_must_verify_writes_nothing_that_it_could_not_verify(convert, tmp_path):
    assert "Could not verify the new sizes" in convert("--must-verify --shape x=1,5,4 --to a --external-data", status=2)
    assert "both required and turned off" in convert("--must-verify --no-verify", status=2)
    with pytest.raises(ax.AidgeError, match="Could not verify"):
        ax.convert_onnx("in.onnx", "out.onnx", opset=29, must_verify=True)
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]
    assert "Wrote" in convert("--must-verify --shape x=batch,3,4")


def test_nan_on_both_sides_proves_nothing(convert):
    model = parse("g (float[4] x) => (float[4] y) { y = Log (x) }")
    assert "NaN throughout" in convert("--must-verify --range x=-2,-1", model, status=2)
    assert "Verified" in convert("--must-verify --range x=1,2", model)


def test_given_inputs_are_used_and_must_fit(convert):
    model = parse("g (float[N] x) => (float[7] y) { y = Reshape (x, s) }", s=np.int64([7]))
    assert "with --inputs" in convert("", model)
    np.savez("good.npz", x=np.ones(7, np.float32))
    np.savez("bad.npz", x=np.ones(6, np.float32))
    assert "Verified" in convert("--inputs good.npz", model)
    assert "cannot run" in convert("--inputs bad.npz", model, status=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--opset 3", "from 7 to 29"),
        ("--shape x=1,,4", "like x=batch,3,224,224"),
        ("--rename x", "like input.1=image"),
        ("--to bb", "Did you mean 'b'"),
        ("--from a --to x", "also depend on 'x'"),
    ],
)
def test_bad_options_exit_2(convert, options, message, tmp_path):
    assert message in convert(options, status=2)
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("expected", "actual", "ok"),
    [
        (np.float32([np.nan, np.inf, 1]), np.float32([np.nan, np.inf, 1.00001]), True),
        (np.float32([np.inf, 1]), np.float32([np.inf, 1.01]), False),
        (np.float32([1, 1]), np.float32([1, np.nan]), False),
        (np.int64([2**60]), np.int64([2**60 + 1]), False),
        (np.float32([1]), np.float32([[1]]), False),
        (np.array(["a"], object), np.array(["b"], object), False),
        ([{1: 0.5}], [{1: 0.6}], False),
        ([np.float32([1])], [], False),
    ],
)
def test_what_counts_as_agreement(expected, actual, ok):
    report = Verification(tolerance=1e-4)
    report.compare({"y": expected}, {"y": actual})
    assert report.ok == ok


@pytest.mark.parametrize(
    ("source", "result", "nodes", "is_quantized"),
    [
        ("float", "uint8", "y = QuantizeLinear(x, s)", True),
        ("float", "uint8", "y, scale, zero = DynamicQuantizeLinear(x)", True),
        ("uint8", "uint8", "y = QLinearMatMul(x, s, z, x, s, z, s, z)", True),
        ("uint8", "float", "y = DequantizeLinear(x, s)", False),
    ],
)
def test_only_a_model_that_rounds_to_codes_is_allowed_a_step(source, result, nodes, is_quantized):
    model = parse(f"g ({source}[2, 2] x) => ({result}[2, 2] y) {{ {nodes} }}", s=np.float32(1), z=np.uint8(0))
    assert Verification.for_graph(ax.load_onnx(model)).is_quantized == is_quantized
