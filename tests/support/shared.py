"""The trap cases, and other projects' models, which are not part of the repository: their tests skip without them."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.corpus import CORPUS, manifest

CASES = Path(__file__).parents[1] / "cases"


def trap_cases(prefix=""):
    folders = sorted(path.parent for path in CASES.rglob("model.onnx"))
    return [pytest.param(folder, id=folder.name) for folder in folders if folder.name.startswith(prefix)]


def data_sets(folder):
    """Each data set of a trap case, as its inputs and its outputs by name."""
    for data in sorted(folder.glob("test_data_set_*")):
        tensors = [[onnx.load_tensor(path) for path in data.glob(f"{role}_*.pb")] for role in ("input", "output")]
        yield [{tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in group} for group in tensors]


def corpus_names():
    return list(manifest())


def corpus_model(name):
    """A real model's path and its inputs."""
    path = CORPUS / name / "model.onnx"
    if not path.exists():
        kind = manifest()[name]["source"]["kind"]
        pytest.skip(f"{name} is not in $AIDGE_ONNX_CORPUS; `python -m benchmarks.corpus` fetches it from {kind}")
    return path, inputs_beside(path)


def suite_models():
    """Those under $AIDGE_ONNX_SUITES, which has no default, since they take minutes."""
    folder = os.environ.get("AIDGE_ONNX_SUITES")
    paths = sorted(Path(folder).glob("*/*/model.onnx")) if folder else []
    parameters = [pytest.param(path, id=path.parent.relative_to(folder).as_posix()) for path in paths]
    why = "$AIDGE_ONNX_SUITES is not a folder in which ../shared/suites/models.zip is unpacked"
    return parameters or [pytest.param(None, marks=pytest.mark.skip(reason=why))]


def inputs_beside(model):
    if not (path := model.with_name("inputs.npz")).exists():
        return {}
    with np.load(path) as inputs:
        return dict(inputs)
