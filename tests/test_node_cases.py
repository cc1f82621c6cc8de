"""ONNX's own node cases, through the standard Backend interface."""

import re

import pytest

from aidge_onnx import onnx_backend
from tests.support.models import assert_same
from tests.support.node_cases import node_cases

UNREACHABLE = {
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": "the answer is random",
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": "the expanded formula rounds the answer away",
}


def unreachable(name):
    return next((why for pattern, why in UNREACHABLE.items() if re.fullmatch(pattern, name)), None)


@pytest.mark.parametrize("name", node_cases())
def test_node_case(name, backend):
    if why := unreachable(name):
        pytest.skip(why)
    case = node_cases()[name]
    prepared = onnx_backend.prepare(case.model, backend=backend)
    for inputs, expected in case.data_sets:
        for actual, wanted in zip(prepared.run(inputs), expected, strict=True):
            # This is the rule of ONNX's own runner: two units in the last place of bfloat16.
            rtol = max(case.rtol, 2**-6) if str(getattr(wanted, "dtype", "")) == "bfloat16" else case.rtol
            assert_same(actual, wanted, rtol, case.atol)
