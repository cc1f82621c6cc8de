import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from aidge_onnx.quantization.float16 import halve
from tests.support.models import assert_same, parse, run, run_ort

RANDOM = np.random.default_rng(0)
FEEDS = {"x": RANDOM.normal(size=(4, 64)).astype(np.float32)}
W = RANDOM.normal(size=(64, 64)).astype(np.float32) / 8


def model_of(body, **numbers):
    weights = {name: np.float32(x) for name, x in numbers.items()}
    return parse(f"g (float[n,64] x) => (float[n,64] y) {{ [first] a = MatMul(x, w) {body} }}", 17, 8, w=W, **weights)


@pytest.mark.parametrize(
    ("body", "numbers", "kept"),
    [
        ("y = Relu(a)", {}, {}),
        (
            """b = Mul(a, big) [square] s = Mul(b, b) [mean] m = ReduceMean<axes = [1]>(s) [root] r = Sqrt(m)
            y = Div(b, r)""",
            {"big": 1000},
            dict.fromkeys(["square", "mean", "root"], "overflows"),
        ),
        (
            "t = Tanh(a) [up] u = Add(t, big) [down] d = Sub(u, big) y = Relu(d)",
            {"big": 1000},
            dict.fromkeys(["up", "down"], "spoil"),
        ),
        ("m = Add(a, mask) y = Softmax(m)", {"mask": [0, -3e38] * 32}, {}),
        (
            "s = Abs(a) [add] e = Add(s, tiny) [root] y = Sqrt(e)",
            {"tiny": 1e-12},
            dict.fromkeys(["add", "root"], "would be 0"),
        ),
    ],
)
def test_only_the_nodes_that_need_it_stay_in_float32(body, numbers, kept):
    model = model_of(body, **numbers)
    halved = halve(ax.load_onnx(model), [FEEDS])
    assert halved.kept.keys() == kept.keys() and all(kept[label] in why for label, why in halved.kept.items())
    exported = ax.export_onnx(halved.graph)
    onnx.checker.check_model(exported, full_check=True)
    assert exported.ByteSize() < 0.56 * model.ByteSize() and halved.graph.value("a").dtype == "float16"
    expected = run(model, FEEDS)
    for actual in run(exported, FEEDS), run_ort(exported, FEEDS):
        assert_same(actual, expected, atol=1e-2 * np.abs(expected[0]).max())


def test_arithmetic_on_sizes_stays_exact_at_other_sizes():
    body = (
        "s = Shape<end = 1>(a) f = Cast<to = 1>(s) h = Mul(f, one) i = Cast<to = 7>(h) z = Sub(i, i) y = Slice(a, z, i)"
    )
    halved = ax.to_float16(ax.load_onnx(model_of(body, one=1)), [FEEDS])
    assert len(run(halved, {"x": np.zeros((2049, 64), np.float32)})[0]) == 2049


def test_the_command_goes_both_ways(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("[grow] b = Mul(a, big) [shrink] y = Div(b, big)", big=1e6), "model.onnx")
    assert cli.invoke(["convert", "model.onnx", "-o", "half.onnx", "--dtype", "float16", "--must-verify"]) == 0
    assert "grow: its result overflows float16" in capsys.readouterr().out
    assert cli.invoke(["convert", "half.onnx", "-o", "full.onnx", "--dtype", "float32", "--must-verify"]) == 0
    full = ax.load_onnx("full.onnx")
    assert [node.op_type for node in full.nodes] == ["MatMul", "Mul", "Div"] and full.weights["w"].dtype == "float32"


def test_float32_keeps_the_inputs_and_outputs_and_reaches_into_branches(tmp_path):
    text = """g (float16[2] x, bool c) => (float16[2] y) { y = If(c) <
        then_branch = a () => (float16[2] p) { p = Mul(x, k) },
        else_branch = b () => (float16[2] q) { q = ConstantOfShape<value = float16[1] {15360}>(two) }> }"""
    onnx.save(parse(text, k=np.float16([2, 3]), two=[2]), tmp_path / "model.onnx")
    assert ax.convert_onnx(tmp_path / "model.onnx", tmp_path / "out.onnx", dtype="float32", must_verify=True).ok
    graph = ax.load_onnx(tmp_path / "out.onnx")
    assert [v.name for part in graph.graphs() for v in part.values if v.dtype == "float16"] == ["x", "y"]


def test_int64_is_narrowed_only_where_that_is_safe(tmp_path):
    text = """g (uint8[3] small, int64[3] any, float[600] table) => (float[3] y, int64[3] z, int64[3] big) {
        i = Cast<to = 7>(small) j = Mul(i, two) t = Gather(table, j) y = Reshape(t, shape)
        z = Add(any, two) big = Mul(i, huge) }"""
    onnx.save(parse(text, two=[2], huge=[2**30], shape=[3]), tmp_path / "model.onnx")
    assert ax.convert_onnx(tmp_path / "model.onnx", tmp_path / "out.onnx", int32=True, must_verify=True).ok
    graph = ax.load_onnx(tmp_path / "out.onnx")
    assert [graph.value(name).dtype.name for name in ("j", "shape", "z", "big")] == ["int32", "int64", "int64", "int64"]
    assert graph.value("t").producer.inputs[1].dtype == "int32"


@pytest.mark.parametrize(
    ("dtype", "body"),
    [
        ("float", "n = Add(x, one) i = Cast<to = 7>(n) rows = Gather(table, i)"),
        ("int64", "c = Cast<to = 1>(x) p = Unsqueeze(c, axis) angles = MatMul(p, rates) rows = Sin(angles)"),
    ],
)
def test_whole_numbers_beyond_those_of_the_samples_stay_exact(dtype, body):
    table = np.random.default_rng(0).normal(size=(5000, 4)).astype(np.float32)
    weights = {"one": np.float32(1), "table": table, "axis": [1], "rates": table[:1], "w": table[1:5]}
    model = parse(f"g ({dtype}[3] x) => (float[3,4] y) {{ {body} y = MatMul(rows, w) }}", 17, **weights)
    small, large = ({"x": np.array(x, dtype.replace("float", "float32"))} for x in ([0, 1, 2], [2223, 4001, 4003]))
    half = ax.to_float16(ax.load_onnx(model), [small])
    assert half.weights["w"].dtype == "float16"
    np.testing.assert_allclose(run_ort(ax.export_onnx(half), large)[0], run_ort(model, large)[0], atol=0.01)


def test_layers_that_lead_to_whole_numbers_are_still_halved():
    body = 'a = Einsum<equation = "ij,jk->ik">(x, w) best = ArgMax<axis = 1>(a) y = Cast<to = 6>(best)'
    graph = ax.load_onnx(parse(f"g (float[4,64] x) => (int32[4,1] y) {{ {body} }}", 17, w=W))
    assert ax.to_float16(graph, [FEEDS]).weights["w"].dtype == "float16"
