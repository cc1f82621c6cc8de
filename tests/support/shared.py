"""The trap cases, and other projects' models, which are not part of the repository: their tests skip without them."""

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
        how = "copies" if manifest()[name]["source"]["kind"] == "file" else "downloads"
        pytest.skip(f"{name} is not in $AIDGE_ONNX_CORPUS; ../shared/corpus/corpus.py {how} it")
    return path, inputs_beside(path)


def suite_models():
    """Those under $AIDGE_ONNX_SUITES, which has no default, since they take minutes."""
    folder = os.environ.get("AIDGE_ONNX_SUITES")
    paths = sorted(Path(folder).glob("*/*/model.onnx")) if folder else []
    parameters = [pytest.param(path, id=path.parent.relative_to(folder).as_posix()) for path in paths]
    return _or_skip(parameters, "$AIDGE_ONNX_SUITES is not a folder in which ../shared/suites/models.zip is unpacked")


def inputs_beside(model):
    if not (path := model.with_name("inputs.npz")).exists():
        return {}
    with np.load(path) as inputs:
        return dict(inputs)
