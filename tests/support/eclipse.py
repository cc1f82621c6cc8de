"""Eclipse Aidge, driven as its own users drive it."""

import importlib.util
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.support.models import run_ort

needs_aidge = pytest.mark.skipif(not importlib.util.find_spec("aidge_core"), reason="it needs the extra [aidge]")


def forward(view, inputs, calls=1):
    import aidge_backend_cpu  # noqa: F401
    import aidge_core

    view.set_backend("cpu")
    scheduler = aidge_core.SequentialScheduler(view)
    for _ in range(calls):
        scheduler.forward(data=[aidge_core.Tensor(np.array(x, order="C")) for x in inputs])
    return [np.array(node.get_operator().get_output(index)) for node, index in view.get_ordered_outputs()]


def back_in_onnxruntime(view, feeds, opset=None):
    graph = ax.from_aidge(view)
    with tempfile.TemporaryDirectory() as folder:
        ax.export_onnx(graph, path := Path(folder, "back.onnx"), opset=opset)
        onnx.checker.check_model(path, full_check=True)
        return run_ort(path, {value.name: feeds[value.name] for value in graph.inputs})
