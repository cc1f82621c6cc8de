"""A language model as users get it: run token by token, checked, and converted."""

import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.inputs.source import InputSource
from tests.support.decoder import FEATURES, decoder, tokens
from tests.support.models import assert_same, run_ort

STEPS = (5, 0), (1, 5), (1, 6), (1, 7), (3, 8), (1, 0), (1, 4, 3), (4, 0, 2)


@pytest.mark.parametrize("backend", ["reference", pytest.param("cpu", marks=pytest.mark.thorough)])
def test_prompts_and_single_tokens_match_onnxruntime(backend):
    model = decoder(accuracy_level=0)
    scheduler = ax.Scheduler(ax.load_onnx(model), backend)
    for step in STEPS:
        feeds = tokens(*step)
        if step[1] == 0 and step[0] > 1:
            feeds["mask"][-1, -2:] = 0  # a prompt that is padded
        assert_same(list(scheduler.forward(feeds).values()), run_ort(model, feeds), 1e-4, 1e-5)


@pytest.mark.thorough
def test_generated_inputs_read_the_past_and_every_node_is_checked():
    model = decoder()
    feeds = InputSource().one(ax.load_onnx(model))
    assert feeds["k"].shape[3] == FEATURES and feeds["mask"].all()
    assert feeds["k"].shape[2] and feeds["mask"].shape[1] == feeds["k"].shape[2] + feeds["ids"].shape[1]
    report = ax.compare(model)
    assert report.ok and "not checked" not in {node.verdict for node in report.nodes}


@pytest.mark.parametrize("opset", [None, 23])
def test_in_standard_operators_it_is_exact_at_any_length(opset, tmp_path):
    source, result = tmp_path / "source.onnx", tmp_path / "result.onnx"
    onnx.save(decoder(), source)
    report = ax.convert_onnx(source, result, opset=opset, standard=True, must_verify=True)
    assert report.ok and report.tolerance == 1e-4
    onnx.checker.check_model(result, full_check=True)
    assert result.stat().st_size < 2 * source.stat().st_size
    for step in STEPS:
        assert_same(run_ort(result, tokens(*step)), run_ort(decoder(accuracy_level=0), tokens(*step)), 1e-4, 1e-5)
