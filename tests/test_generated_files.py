"""Files that a script makes are as that script would make them today."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.support.models import assert_matches_ort

ROOT = Path(__file__).parents[1]
RNG = np.random.default_rng(0)
FEEDS = {
    "digits_cnn": {"image": RNG.random((3, 1, 8, 8), np.float32)},
    "preprocess": {"input": RNG.integers(0, 256, (3, 4), np.uint8)},
    "looped_transformer": {"tokens": RNG.random((2, 5, 16), np.float32), "normalise": np.array(True)},
    "decoder_int4": {"input_ids": np.array([[7, 99]]), "attention_mask": np.ones((1, 5), np.int64)}
    | {f"past.{part}": RNG.random((1, 1, 3, 32), np.float32) for part in ("key", "value")},
}


def test_the_table_of_operators_is_current():
    # In a process of its own, where no test has registered an operator.
    command = [sys.executable, "-m", "docs.make_operators"]
    made = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    kept = (ROOT / "docs" / "operators.md").read_text(encoding="utf-8")
    assert kept == made, "run: python -m docs.make_operators > docs/operators.md"


@pytest.mark.parametrize("make", runpy.run_path(ROOT / "models" / "make.py")["MODELS"])
def test_an_example_model_is_current_and_matches_onnxruntime(make, backend):
    model = onnx.load(ROOT / "models" / f"{make.__name__}.onnx")
    assert ax.export_onnx(make()).graph == model.graph, "run: python -m models.make"
    onnx.checker.check_model(model, full_check=True)
    assert_matches_ort(model, FEEDS[make.__name__], backend)
