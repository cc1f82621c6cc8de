"""Real models give onnxruntime's outputs, within the tolerance of the corpus's manifest."""

from functools import lru_cache

import numpy as np
import pytest

from tests.support.models import assert_same, run, run_ort
from tests.support.shared import corpus_model, corpus_names, manifest


@lru_cache(maxsize=1)
def expected(name):
    return run_ort(*corpus_model(name))


def assert_close(actual, wanted, tolerance):
    """The tolerance is a share of the output's largest magnitude."""
    if isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f":
        assert_same(actual, wanted, atol=tolerance * float(np.abs(wanted).max(initial=0)))
    else:
        assert_same(actual, wanted, atol=tolerance)


@pytest.mark.parametrize("name", corpus_names())
def test_real_model(name, backend):
    for actual, wanted in zip(run(*corpus_model(name), backend), expected(name), strict=True):
        assert_close(actual, wanted, manifest()[name]["tolerance"])
