import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.layers import (
    assert_refused,
    counting,
    fixed_node,
    floats,
)
from tests.support.models import assert_same, one_node, run


def test_dropout_in_training(backend):
    model, feeds = fixed_node("Dropout", [np.ones(4000, np.float32), floats(0.75), np.array(True)], outputs=2, seed=1)
    y, kept = run(model, feeds, backend)
    assert y.tolist() == (kept * 4).tolist() and 900 < kept.sum() < 1100
    assert_same(run(model, feeds, backend), [y, kept])


def test_dropout_of_a_weight_is_not_folded(backend):
    model, feeds = one_node("Dropout", [counting(200), None, np.array(True)], constants=[0, 2])
    scheduler = ax.Scheduler(ax.load_onnx(model), backend)
    assert (scheduler.forward(feeds)["y0"] != scheduler.forward(feeds)["y0"]).any()


@pytest.mark.parametrize(("opset", "dtype"), [(7, np.float32), (10, bool), (13, bool)])
def test_dropout_outside_training_keeps_all(backend, opset, dtype):
    assert_same(run(*one_node("Dropout", [counting(3)], opset, outputs=2), backend), [counting(3), np.ones(3, dtype)])


def test_an_ignored_target_adds_nothing_even_if_impossible(backend):
    inputs = [floats([[-np.inf, -1], [-2, -3]]), np.array([-100, 1])]
    assert run(*one_node("NegativeLogLikelihoodLoss", inputs, ignore_index=-100), backend)[0] == 3
    assert_refused(*one_node("NegativeLogLikelihoodLoss", inputs), backend, "not -100")
