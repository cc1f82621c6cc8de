"""Real models give onnxruntime's outputs, within the tolerance of the corpus's manifest."""

from functools import lru_cache

import pytest

from benchmarks.corpus import manifest
from tests.support.models import assert_close, run, run_ort
from tests.support.shared import corpus_model, corpus_names


@lru_cache(maxsize=1)
def expected(name):
    return run_ort(*corpus_model(name))


@pytest.mark.thorough
@pytest.mark.parametrize("name", corpus_names())
def test_real_model(name, backend):
    for actual, wanted in zip(run(*corpus_model(name), backend), expected(name), strict=True):
        assert_close(actual, wanted, manifest()[name]["tolerance"])
