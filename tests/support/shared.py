"""The trap cases, and the real models, which are not part of the repository: their tests skip without them."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

CASES = Path(__file__).parents[1] / "cases"
SHARED = Path(__file__).parents[3] / "shared"
CORPUS = Path(os.environ.get("AIDGE_ONNX_CORPUS") or "~/.cache/aidge-onnx-corpus").expanduser()


def _or_skip(parameters, why):
    return parameters or [pytest.param(None, marks=pytest.mark.skip(reason=why))]


def trap_cases(prefix=""):
    folders = sorted(path.parent for path in CASES.rglob("model.onnx"))
    return [pytest.param(folder, id=folder.name) for folder in folders if folder.name.startswith(prefix)]


def data_sets(folder):
    """Each data set of a trap case, as its inputs and its outputs by name."""
    for data in sorted(folder.glob("test_data_set_*")):
        tensors = [[onnx.load_tensor(path) for path in data.glob(f"{role}_*.pb")] for role in ("input", "output")]
        yield [{tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in group} for group in tensors]


def manifest():
    path = SHARED / "corpus" / "manifest.json"
    return json.loads(path.read_text(encoding="utf-8"))["models"] if path.exists() else {}


def corpus_names():
    return _or_skip(list(manifest()), "../shared/corpus is absent")


def corpus_model(name):
    """A real model's path and its inputs."""
    path = CORPUS / name / "model.onnx"
    if not path.exists():
        pytest.skip(f"{name} is not in $AIDGE_ONNX_CORPUS; ../shared/corpus/corpus.py fetches it")
    with np.load(path.with_name("inputs.npz")) as inputs:
        return path, dict(inputs)
