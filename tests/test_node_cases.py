"""ONNX's own node cases, through the standard Backend interface."""

import re
from collections import Counter

import onnx
import pytest

from aidge_onnx import onnx_backend
from aidge_onnx.backends.registry import FORWARD
from aidge_onnx.compile.openings import Opening
from aidge_onnx.core.operator import OPERATORS
from aidge_onnx.runtime.changes import Changes
from tests.support.node_cases import assert_passes, node_cases

UNREACHABLE = {
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": "the answer is random",
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": "the expanded formula rounds the answer away",
    r"test_attention_4d_causal_fp16_expanded": "its answer holds the rounding errors of a Softmax in float16 steps",
}


def unreachable(name):
    return next((why for pattern, why in UNREACHABLE.items() if re.fullmatch(pattern, name)), None)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.thorough) if "expanded" in name else name for name in node_cases()]
)
def test_node_case(name, backend):
    if why := unreachable(name):
        pytest.skip(why)
    case = node_cases()[name]
    assert_passes(case, onnx_backend.prepare(case.model, backend=backend).run)


ONE_FOR_EACH_OPERATOR = {name.split("_")[1]: name for name in node_cases() if "expanded" not in name}


@pytest.mark.thorough
@pytest.mark.parametrize("name", [name for name in ONE_FOR_EACH_OPERATOR.values() if not unreachable(name)])
def test_node_case_with_every_size_open(name, monkeypatch):
    opened = Changes.opened

    def as_if_all_had_changed(self, types, known):
        self._changed.update(Opening(value, axis) for value in types for axis in range(8))
        return opened(self, types, known)

    monkeypatch.setattr(Changes, "opened", as_if_all_had_changed)
    case = node_cases()[name]
    assert_passes(case, onnx_backend.prepare(case.model).run)


def test_just_29_cases_are_skipped():
    reasons = Counter(filter(None, map(unreachable, node_cases())))
    assert [reasons[why] for why in UNREACHABLE.values()] == [10, 18, 1]


def test_every_operator_of_the_standard_is_typed_and_can_run():
    """Gradient stands for a derivative of the graph around it, which `Scheduler.backward` gives instead."""
    names = {(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas_with_history()}
    assert names - OPERATORS.keys() == {("ai.onnx.preview.training", "Gradient")}
    without_kernel = {
        name for name in names & OPERATORS.keys() if "reference" not in FORWARD.kernels.get(OPERATORS[name], ())
    }
    assert all(onnx.defs.get_schema(name, domain).has_context_dependent_function for domain, name in without_kernel)
