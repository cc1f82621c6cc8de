"""The fetcher of the corpus, with a folder in the place of GitHub."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from benchmarks.corpus import sources
from benchmarks.corpus.__main__ import main

MODEL = Path(__file__).parents[1] / "models" / "digits_cnn.onnx"


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    entry = {
        "source": {"kind": "github", "repo": "owner/name", "commit": "abc", "path": "net.onnx"},
        "sha256": hashlib.sha256(MODEL.read_bytes()).hexdigest(),
        "inputs": {"image": {"shape": [1, 1, 8, 8], "dtype": "float32", "uniform": [0, 1]}},
    }
    (tmp_path / "manifest.json").write_text(json.dumps({"models": {MODEL.stem: entry}}), encoding="utf-8")
    (tmp_path / "owner/name/abc").mkdir(parents=True)
    monkeypatch.setattr(sources, "GITHUB", tmp_path.as_uri())
    monkeypatch.chdir(tmp_path)
    return lambda *options: main(["--manifest", "manifest.json", "--into", "corpus", *options])


def test_a_model_comes_from_its_source_once(fetch):
    published = Path(shutil.copy(MODEL, "owner/name/abc/net.onnx"))
    assert fetch() == 0
    published.unlink()
    assert fetch() == 0
    assert Path("corpus/digits_cnn/model.onnx").read_bytes() == MODEL.read_bytes()
    with np.load("corpus/digits_cnn/inputs.npz") as inputs:
        assert (inputs["image"].dtype, inputs["image"].shape) == (np.float32, (1, 1, 8, 8))


def test_a_stored_model_needs_no_source(fetch):
    assert fetch() == 1
    assert fetch("--stored", str(MODEL.parent)) == 0
    assert Path("corpus/digits_cnn/model.onnx").read_bytes() == MODEL.read_bytes()


def test_a_changed_model_is_refused_and_leaves_nothing(fetch, capsys):
    Path("owner/name/abc/net.onnx").write_bytes(b"another model")
    assert fetch() == 1
    assert "sha256" in capsys.readouterr().err
    assert list(Path("corpus").iterdir()) == []
