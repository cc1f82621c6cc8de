import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from aidge_onnx.cli import invoke
from tests.support.models import parse

MODELS = Path(__file__).parents[2] / "models"


@pytest.fixture
def inspect(capsys, tmp_path):
    def call(model, *options):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, tmp_path / "model.onnx")
            model = tmp_path / "model.onnx"
        assert invoke(["inspect", str(model), *options]) == 0
        text = capsys.readouterr().out
        return json.loads(text) if "--json" in options else text

    return call


def test_it_describes_a_model(inspect):
    path = MODELS / "digits_cnn.onnx"
    summary = inspect(path, "--json", "--backend", "reference")
    assert (summary["version"], summary["opsets"], summary["unsupported"]) == (1, {"ai.onnx": 21}, [])
    assert [(x["name"], x["dtype"], x["shape"]) for x in summary["inputs"]] == [
        ("image", "float32", ["batch", 1, 8, 8])
    ]
    assert [y["type"] for y in summary["outputs"]] == ["float32[batch,10]"]
    assert summary["parameters"] == sum(np.prod(w.dims) for w in onnx.load(path).graph.initializer)
    assert {"operator": "Conv", "backend": "reference", "count": 2} in summary["operators"]
    assert "image  float32[batch,1,8,8]" in inspect(path)


def test_it_counts_the_nodes_of_subgraphs(inspect):
    rows = inspect(MODELS / "looped_transformer.onnx", "--json")["operators"]
    assert sum(row["count"] for row in rows if row["operator"] == "MatMul") == 8


def test_it_lists_all_that_is_unsupported_at_once(inspect):
    model = parse(
        """g (float[2] x, bool c, complex64[2] z) => (y, r) {
            [one] a = custom.Strange(x)
            [two] b = custom.Strange(a)
            [bad] d = Relu<beta = 1>(b)
            [cast] r = Cast<to = 1>(z)
            y = If(c) <then_branch = t () => (p) { [deep] p = custom.Odd(d) }, else_branch = e () => (q) { q = Abs(x) }>
        }""",
        domains={"custom": 1},
    )
    found = {item["operator"]: item["nodes"] for item in inspect(model, "--json")["unsupported"]}
    assert found == {"custom.Strange": ["one", "two"], "Relu": ["bad"], "Cast": ["cast"], "custom.Odd": ["deep"]}
    assert "no attribute 'beta', in bad" in inspect(model)


def test_names_cannot_steer_the_terminal(inspect):
    model = parse("g (float[2] x) => (y) { y = custom.Strange(x) }", domains={"custom": 1})
    model.graph.name = model.graph.node[0].name = model.graph.node[0].op_type = "\x1b[2J[red]"
    text = inspect(model)
    assert "\x1b" not in text and "\\x1b[2J[red]" in text
