import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import aidge_onnx as ax


@pytest.mark.thorough
def test_a_fine_tuned_classifier_loses_under_a_point_as_int8():
    pytest.importorskip("sklearn")
    example = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "digits.py"))
    (images, labels), (held_out, answers) = example.digits(seed=0)
    graph = ax.load_onnx(example.MODEL)
    losses = example.fine_tune(graph, images, labels)
    assert losses[-1] < losses[0] / 5
    accuracies = []
    for model in (graph, ax.quantize(graph, [{"image": images[:200]}])):
        ours, theirs = example.predict(model, held_out)
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
        accuracies.append((ours.argmax(1) == answers).mean())
    assert accuracies[0] > 0.9 and accuracies[1] > accuracies[0] - 0.01
