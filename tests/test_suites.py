"""Other projects' test models give onnxruntime's outputs, and pass the check."""

import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.models import assert_close, run, run_ort
from tests.support.shared import inputs_beside, suite_models


@pytest.mark.parametrize("path", suite_models())
def test_suite_model(path):
    feeds = inputs_beside(path)
    try:
        graph = ax.load_onnx(path)
    except ax.AidgeError:  # the archive has no files of external data
        with pytest.raises(Exception, match="External data path does not exist"):
            run_ort(path, feeds)
        return
    expected, has_halves = run_ort(path, feeds), any(value.dtype == np.float16 for value in graph.values)
    for backend in "reference", "cpu":
        for actual, wanted in zip(run(graph, feeds, backend), expected, strict=True):
            assert_close(actual, wanted, 1e-3 if has_halves else 1e-5)
    ax.compare(path, feeds).raise_for_fault()
