"""What the releases of onnxruntime do differently."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import aidge_onnx as ax
from aidge_onnx.check.oracle.session import Oracle, OrtOptions
from tests.support.models import one_node, parse, run

TEXT = "g (float[512] x) => (float[512] y) { y = Add(x, w) }"


def test_external_data_is_read_from_the_models_folder_and_not_from_the_working_directory(tmp_path, monkeypatch):
    for number, name in enumerate(["elsewhere", "own"]):
        (tmp_path / name / "data").mkdir(parents=True)
        model = parse(TEXT, w=np.full(512, number, np.float32))
        onnx.save(model, tmp_path / name / "model.onnx", save_as_external_data=True, location="data/w.bin")
    monkeypatch.chdir(tmp_path / "elsewhere")
    path = tmp_path / "own" / "model.onnx"
    oracle = Oracle(onnx.load(path, load_external_data=False), base_dir=path.parent)
    assert oracle.run({"x": np.zeros(512, np.float32)})["y"].tolist() == [1] * 512
    assert ax.compare(path).passes(strict=True)


def test_a_provider_that_does_not_start_is_not_replaced_by_the_cpu(monkeypatch):
    start = ort.InferenceSession
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["BrokenExecutionProvider"])
    monkeypatch.setattr(ort, "InferenceSession", lambda model, *_, **__: start(model))
    with pytest.raises(ax.AidgeError, match="could not start BrokenExecutionProvider"):
        Oracle(parse(TEXT, w=np.ones(512, np.float32)), OrtOptions("broken"))


def test_the_backend_tells_when_onnxruntime_is_too_old(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("Opset 21 is under development and support for this is limited.")

    monkeypatch.setattr(ort, "InferenceSession", refuse)
    with pytest.raises(ax.AidgeError, match=r"too old for opset 21\. Upgrade it"):
        run(*one_node("FromTheFuture", [np.ones(2, np.float32)]), "onnxruntime")
