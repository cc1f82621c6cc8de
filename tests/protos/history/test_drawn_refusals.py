"""The check of drawn nodes lets export refuse only what an opset cannot hold."""

from types import SimpleNamespace

import pytest

import aidge_onnx as ax
from aidge_onnx.errors import UnsupportedError
from tests.support.drawn import check_node, int64, tensor

X = tensor((2, 3))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "constant", "first"),
    [
        ("Erf", [X], {}, False, 9),
        ("Relu", [X.astype("int32")], {}, False, 14),
        ("ArgMax", [X], {"select_last_index": 1}, False, 12),
        ("ArgMax", [X], {"select_last_index": 0}, False, 7),
        ("ReduceSum", [X, int64(0)], {}, False, 13),
        ("ReduceSum", [X, int64(0)], {}, True, 7),
        ("Neg", [X], {"since": 11}, False, 11),
    ],
)
def test_a_refusal_fails_from_the_first_opset_that_holds_the_node(
    op_type, inputs, attributes, constant, first, monkeypatch
):
    def refuse(graph, opset):
        raise UnsupportedError("refused")

    def check(target):
        drawn = iter([constant, target])
        check_node(SimpleNamespace(draw=lambda *_, **__: next(drawn)), "reference", op_type, inputs, 21, **attributes)

    monkeypatch.setattr(ax, "export_onnx", refuse)
    if first > 7:
        check(first - 1)
    with pytest.raises(UnsupportedError, match="refused"):
        check(first)
