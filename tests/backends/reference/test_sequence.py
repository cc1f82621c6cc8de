import numpy as np
import pytest

import aidge_onnx as ax
from tests.support.models import assert_matches_ort, assert_same, one_node, parse, run

ITEMS = [np.float32([1]), np.float32([2, 3]), np.float32([])]


def edit(call):
    return parse(f"g (seq(float) s, float[1] x, int64 at) => (y) {{ [edit] y = {call} }}")


def feeds(position, items=ITEMS):
    return {"s": items, "x": np.float32([9]), "at": np.array(position)}


@pytest.mark.parametrize("position", [-3, -1, 0, 2])
@pytest.mark.parametrize("call", ["SequenceAt(s, at)", "SequenceErase(s, at)", "SequenceInsert(s, x, at)"])
def test_positions_count_from_either_end(call, position, backend):
    assert_matches_ort(edit(call), feeds(position), backend)


@pytest.mark.parametrize(
    ("call", "given"),
    [
        ("SequenceAt(s, at)", feeds(3)),
        ("SequenceErase(s, at)", feeds(-4)),
        ("SequenceErase(s)", feeds(0, [])),
        ("SequenceInsert(s, x, at)", feeds(4)),
        ("SequenceInsert(s, at)", feeds(0)),
        ("ConcatFromSequence<axis = 0>(s)", feeds(0, [])),
        ("ConcatFromSequence<axis = 0, new_axis = 1>(s)", feeds(0)),
        ("SplitToSequence(x, at)", feeds(0)),
        ("SequenceLength(x)", feeds(0)),
    ],
)
def test_what_it_cannot_take_names_the_node(call, given):
    with pytest.raises(ax.AidgeError, match="node 'edit'"):
        run(edit(call), given)


@pytest.mark.parametrize(("split", "keepdims"), [(None, 0), (None, 1), (2, 1), (9, 1), ([1, 0, 4], 0)])
def test_split(split, keepdims, backend):
    x = np.arange(10, dtype=np.float32).reshape(2, 5)
    assert_matches_ort(*one_node("SplitToSequence", [x, split], axis=-1, keepdims=keepdims), backend)


def test_an_optional_input_may_be_absent(backend):
    model = parse("""g (optional(float[1]) o) => (y) {
        has = OptionalHasElement(o)
        y = If(has) <then_branch = a () => (r) { r = OptionalGetElement(o) },
                     else_branch = b () => (s) { s = Constant<value = float[1] {7}>() }>
    }""")
    scheduler = ax.Scheduler(ax.load_onnx(model), backend)
    for given, expected in (({}, 7), ({"o": ITEMS[0]}, 1), ({"o": None}, 7)):
        assert_same(scheduler.forward(given)["y"], np.float32([expected]))
