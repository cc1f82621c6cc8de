import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu.native.team import Team
from tests.support.guard_pages import fencing, needs_guard_pages
from tests.support.models import assert_same


@needs_guard_pages
@pytest.mark.parametrize(
    ("layer", "gates"), [(ax.ops.LSTM, 4), pytest.param(ax.ops.GRU, 3, marks=pytest.mark.thorough)]
)
def test_both_directions_run_at_once_and_give_what_one_thread_gives(layer, gates, monkeypatch):
    random, graph, shared, run = np.random.default_rng(0), ax.Graph(), [], Team.run
    monkeypatch.setattr(Team, "run", lambda *arguments: shared.append(True) or run(*arguments))
    w, r = (random.standard_normal((2, gates * 96, size), np.float32) / 10 for size in (1, 96))
    op = layer(hidden_size=96, direction="bidirectional")
    graph.outputs = graph.add_node(op, [graph.add_input("x", "float32", ["n", 1, 1]), w, r], 2).results
    stream = [{"x": random.standard_normal((n, 1, 1), np.float32)} for n in (200, 253, 2, 171)]
    alone = list(map(ax.Scheduler(graph, threads=1).forward, stream))
    assert_same(alone, list(map(ax.Scheduler(graph, "reference").forward, stream)), atol=1e-5)
    with fencing(at_end=True) as fence:
        scheduler = ax.Scheduler(graph, threads=3)
        assert_same([scheduler.forward(fence(feeds)) for feeds in stream], alone)
    assert shared
