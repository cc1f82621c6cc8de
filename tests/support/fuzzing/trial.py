"""One model through load, export and both backends."""

from contextlib import suppress

import numpy as np

import aidge_onnx as ax
from aidge_onnx.errors import LimitError
from aidge_onnx.inputs.source import InputSource
from tests.support.models import assert_same

ALLOWED = REFUSED_ON_LOAD, REFUSED_ON_RUN, RAN = "refused on load", "refused on run", "ran"


def trial(data, opset):
    """One of ALLOWED. Any exception is a fault."""
    try:
        graph = ax.load_onnx(data)
    except ax.AidgeError:
        return REFUSED_ON_LOAD
    str(graph)
    with suppress(ax.AidgeError):
        ax.export_onnx(graph, opset=opset).SerializeToString()
    expected, actual = _outputs(graph, "reference"), _outputs(graph, "cpu")
    refusals = [outputs for outputs in (expected, actual) if isinstance(outputs, ax.AidgeError)]
    if len(refusals) == 2 or any(isinstance(error, LimitError) for error in refusals):
        return REFUSED_ON_RUN  # the backends need temporaries of different sizes
    assert not refusals, f"only {'reference' if refusals[0] is expected else 'cpu'} refuses: {refusals[0]}"
    if not any(node.op.is_random(node.inputs) for node in graph.all_nodes()):
        for name in expected:
            _assert_close(actual[name], expected[name], numbers=_is_tame(graph))
    return RAN


def _outputs(graph, backend):
    try:
        scheduler = ax.Scheduler(graph, backend, threads=1)
        defaults = {value.name: value.constant for value in graph.inputs if value.constant is not None}
        return scheduler.forward(InputSource().one(graph) | defaults)
    except ax.AidgeError as error:
        return error


def _is_tame(graph):
    """Whether its floats are of a size at which the order of the arithmetic does not matter."""
    numbers = [x for part in graph.graphs() for x in part.weights.values()]
    numbers += [np.array(x) for node in graph.all_nodes() for x in node.op.settings().values() if type(x) is float]
    with np.errstate(all="ignore"):
        return all((abs(x.astype(float)) < 1e4).all() for x in numbers if "float" in x.dtype.name)


def _assert_close(actual, expected, numbers):
    """This looks for gross faults; the tests of each operator hold the tolerances."""
    if not isinstance(expected, np.ndarray):
        assert type(actual) is type(expected)
        return
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), "the backends give different types"
    if numbers and expected.size and actual.tobytes() != expected.tobytes():
        if expected.dtype.kind in "iu" and expected.itemsize <= 2:  # a rounding that fell the other way
            assert abs(actual.astype(int) - expected).max() <= 1, "the backends give different integers"
        elif "float" in expected.dtype.name:
            finite = abs(wide := expected.astype(float))[np.isfinite(wide)]
            assert_same(actual, expected, atol=0.02 * finite.max(initial=0.01))
        else:
            assert_same(actual, expected)
