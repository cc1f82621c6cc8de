"""ONNX's own node cases. Generating them is slow, so they are kept between runs."""

import os
import pickle
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx

from tests.support.models import assert_same

CACHE = Path(__file__).parents[2] / ".pytest_cache"


class NodeCase(NamedTuple):
    model: onnx.ModelProto
    data_sets: list
    """Pairs of a list of inputs and a list of expected outputs."""
    rtol: float
    atol: float


def _data(item):
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    if isinstance(item, list | tuple):
        return [_data(element) for element in item]
    return np.asarray(item) if isinstance(item, np.generic) else item


@cache
def node_cases():
    path = CACHE / f"node_cases-{onnx.__version__}-{np.__version__}-{ml_dtypes.__version__}.pickle"
    if not path.exists():
        from onnx.backend.test.case.node import collect_testcases

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cases = {c.name: NodeCase(c.model, _data(c.data_sets), c.rtol, c.atol) for c in collect_testcases(None)}
        CACHE.mkdir(exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(pickle.dumps(cases))
        partial.replace(path)
    return pickle.loads(path.read_bytes())


def assert_passes(case, run):
    for inputs, expected in case.data_sets:
        for actual, wanted in zip(run(inputs), expected, strict=True):
            # This is the rule of ONNX's own runner: two units in the last place of bfloat16.
            rtol = max(case.rtol, 2**-6) if str(getattr(wanted, "dtype", "")) == "bfloat16" else case.rtol
            assert_same(actual, wanted, rtol, case.atol)
