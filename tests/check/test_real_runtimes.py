"""OpenVINO and OpenCV on the trap cases: a FAULT where they give a wrong value, and none where they are right."""

import importlib.util

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.check.subjects.runtime_process import Failure, Refusal, open_runtime
from tests.support.shared import CASES, data_sets


@pytest.fixture(scope="module", params=[("openvino", "openvino"), ("opencv", "cv2")], ids=lambda names: names[0])
def runtime(request):
    name, module = request.param
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"it needs the extra [{name}]")
    with open_runtime(name) as process:
        yield process


def is_right(y, expected):
    if y.shape != expected.shape or expected.dtype.kind in "Oiub":
        return np.array_equal(y, expected)
    return np.allclose(y.astype(np.float64), expected.astype(np.float64), 1e-5, 0, equal_nan=True)


@pytest.mark.thorough
def test_its_verdicts_follow_the_stored_values(runtime):
    verdicts = {}
    samples = [(model, *data) for model in sorted(CASES.glob("*/model.onnx")) for data in data_sets(model.parent)]
    for number, (model, feeds, expected) in enumerate(samples):
        try:
            outputs = runtime.run(model, feeds, expected, 60, alone=False)
            right = all(is_right(outputs[name], y) for name, y in expected.items())
        except Refusal:
            continue
        except Failure:
            right = False
        verdicts[model.parent.name, number] = right, ax.compare(model, feeds, runtime=runtime).ok
    assert {name: right for name, (right, ok) in verdicts.items() if right != ok} == {}
    assert sum(right for right, _ in verdicts.values()) > 30


def test_a_small_network_passes(runtime):
    ax.compare("models/digits_cnn.onnx", runtime=runtime).raise_for_fault()
