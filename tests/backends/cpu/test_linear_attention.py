"""LinearAttention as generated code and as a Scan, beside ONNX's own function."""

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu.rules import hybrid
from tests.support.faults import noise
from tests.support.guard_pages import fencing, needs_guard_pages
from tests.support.models import assert_same, one_node, run, run_ort
from tests.support.native import steps

thorough = pytest.mark.thorough
FORMS = [
    pytest.param("gated_delta", (3, 3, 6), (17, 9), False, id="states share a key"),
    pytest.param("gated", (4, 2, 2), (5, 33), True, id="queries share a state"),
    pytest.param("delta", (5, 5, 5), (16, 16), False, marks=thorough, id="delta"),
    pytest.param("linear", (1, 1, 1), (1, 3), False, marks=thorough, id="linear"),
    pytest.param("gated_delta", (2, 2, 2), (8, 1), True, marks=thorough, id="a decay for each row"),
]


def problem(rule, heads, sizes, by_row, batch=2, tokens=3, dtype=np.float32):
    (queries, keys, states), (keyed, valued) = heads, sizes

    def sequence(width, seed):
        return noise(batch, tokens, width, seed=seed) / 4

    decay = -abs(sequence(states * (keyed if by_row else 1), 3)) if "gated" in rule else None
    beta = abs(sequence(1 if by_row else states, 4)) if "delta" in rule else None
    qkv = map(sequence, (queries * keyed, keys * keyed, states * valued), range(3))
    inputs = [x if x is None else x.astype(dtype) for x in (*qkv, noise(batch, states, keyed, valued), decay, beta)]
    counts = {"q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": states if states > keys else 0}
    model, feeds = one_node("LinearAttention", inputs, 29, outputs=2, update_rule=rule, **counts)
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        for dim, name in zip(dims, ["batch", "tokens"][: 5 - len(dims)], strict=False):
            dim.dim_param = name
    return model, feeds


@needs_guard_pages
@pytest.mark.parametrize(("rule", "heads", "sizes", "by_row"), FORMS)
def test_it_is_generated_code_at_every_length(rule, heads, sizes, by_row, monkeypatch):
    monkeypatch.setattr(hybrid, "_STRAND_BYTES", 2000)
    model, feeds = problem(rule, heads, sizes, by_row)
    graph = ax.load_onnx(model)
    assert {step.backend for step in steps(graph, feeds)} == {"cpu"}
    with fencing(at_end=True):
        scheduler = ax.Scheduler(graph, threads=2)
        for batch, tokens in (2, 3), (2, 7), (2, 1), (2, 2), (2, 0), (1, 13):
            feeds = problem(rule, heads, sizes, by_row, batch, tokens)[1]
            assert_same(list(scheduler.forward(feeds).values()), run(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("tokens", [1, 4])
def test_float16_is_rounded_once(tokens):
    model, feeds = problem(*FORMS[0].values, tokens=tokens, dtype=np.float16)
    assert_same(run(model, feeds, "cpu"), run(model, feeds), 2**-10, 1e-5)


@pytest.mark.parametrize(("rule", "heads", "sizes", "by_row"), FORMS)
@pytest.mark.parametrize("opset", [pytest.param(11, marks=thorough), 21])
def test_an_older_opset_gets_a_scan(rule, heads, sizes, by_row, opset):
    model, feeds = problem(rule, heads, sizes, by_row)
    older = ax.export_onnx(ax.load_onnx(model), opset=opset)
    assert "Scan" in [node.op_type for node in older.graph.node]
    assert_same(run_ort(older, feeds), run(model, feeds), 1e-4, 1e-5)
