"""Quantized layers give the very integers of the reference kernels, with every way to multiply them."""

import zlib

import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu import compiler
from tests.support.guard_pages import fencing, needs_guard_pages
from tests.support.models import assert_same
from tests.support.native import INTEGER_TARGETS, assert_all_native
from tests.support.quantized_graphs import QuantizedGraph


@pytest.fixture(params=INTEGER_TARGETS)
def instructions(request, monkeypatch):
    monkeypatch.setattr(compiler, "current", lambda: INTEGER_TARGETS[request.param])
    return request.param


def check_drawn(seed):
    drawn = QuantizedGraph(seed)
    stream = list(drawn.stream(3))
    expected = list(map(ax.Scheduler(drawn.graph, "reference").forward, stream))
    for at_end in False, True:
        with fencing(at_end) as fence:
            scheduler = ax.Scheduler(drawn.graph, threads=1 + 2 * at_end)
            assert_same([scheduler.forward(fence(feeds)) for feeds in stream], expected)
    assert_all_native(drawn.graph, stream[0])


@needs_guard_pages
@pytest.mark.parametrize("number", [0, 1, *(pytest.param(n, marks=pytest.mark.thorough) for n in range(2, 14))])
def test_drawn_layers_over_a_stream_of_sizes(number, instructions):
    check_drawn(zlib.crc32(instructions.encode()) + number)
