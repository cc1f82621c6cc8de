import json
from pathlib import Path

import pytest

import aidge_onnx as ax
from aidge_onnx.bench import benchmark, stream, timing
from aidge_onnx.cli import invoke

MODEL = str(Path(__file__).parents[2] / "models" / "digits_cnn.onnx")


@pytest.fixture(autouse=True)
def no_rest(monkeypatch):
    monkeypatch.setattr(timing, "REST", 0)
    monkeypatch.setattr(stream, "REST", 0)


def test_it_reports_times_startups_and_layers(capsys, tmp_path):
    assert (
        invoke(["bench", MODEL, "--json", "--threads", "1", "--seconds", "0", "--trace", str(tmp_path / "t.json")]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    ours, theirs = result["seconds"]["aidge-onnx"], result["seconds"]["onnxruntime"]
    assert (result["version"], result["threads"], result["fallbacks"]) == (1, 1, {})
    assert result["ratio"] == theirs["median"] / ours["median"]
    assert 0 < ours["low"] <= ours["median"] <= ours["high"]
    assert list(result["first_result"]) == ["cold", "cached", "onnxruntime"]
    assert result["layers"][0]["kernel"] == "Conv+BatchNormalization+LeakyRelu"
    assert len(json.loads((tmp_path / "t.json").read_text())["traceEvents"]) == len(result["layers"])


def test_the_table_names_what_fell_back(capsys, monkeypatch, scratch_registry):
    monkeypatch.setattr(benchmark, "startups", lambda *arguments: {})
    ax.register_forward(ax.ops.Flatten, "mine")(lambda op, x: x.reshape(len(x), -1))
    assert invoke(["bench", MODEL, "--backend", "mine", "--seconds", "0", "--layers"]) == 0
    text = capsys.readouterr().out
    assert "Not on mine: 2 Conv" in text and "conv1" in text


def test_a_wrong_result_is_not_timed(capsys, scratch_registry):
    ax.register_forward(ax.LeakyReLU, "cpu")(lambda op, x: abs(x))
    assert invoke(["bench", MODEL]) == 1
    output = capsys.readouterr()
    assert not output.out and "first at 'act1'" in output.err


def test_it_prints_the_code_of_a_step(capsys):
    assert invoke(["bench", MODEL, "--code", "1"]) == 0
    assert "entry" in capsys.readouterr().out
    assert invoke(["bench", MODEL, "--code", "99"]) == 2


def test_it_times_a_stream_of_shapes(capsys):
    assert invoke(["bench", MODEL, "--json", "--threads", "1", "--shape", "2..20:2,1,8,8"]) == 0
    result = json.loads(capsys.readouterr().out)
    ours, theirs = result["calls"]["aidge-onnx"], result["calls"]["onnxruntime"]
    assert len(ours) == len(theirs) == 10
    assert result["ratio"] == pytest.approx(sum(theirs[3:]) / sum(ours[3:]))
    assert invoke(["bench", MODEL, "--shape", "2..5,1,8,8"]) == 0
    assert "Calls: 4." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("sizes", "complaint"), [("2..3", "more than 3 calls"), ("9..2", "Cannot read"), ("2..9:0", "Cannot read")]
)
def test_a_stream_that_cannot_be_timed_is_refused(sizes, complaint, capsys):
    assert invoke(["bench", MODEL, "--shape", f"{sizes},1,8,8"]) == 2
    assert complaint in capsys.readouterr().err
