import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.check import compare as comparing
from tests.support.faults import noise
from tests.support.models import parse

W, V = noise(16, 16), noise(16, 16, seed=1)


def model(first="[mm] a = MatMul(x, w)  [half] b = Mul(a, half)", output="y", w=W, v=V):
    text = (
        f"g (float[4,16] x) => (float[4,16] {output}) {{ {first}  [act] c = Tanh(b)  [last] {output} = MatMul(c, v) }}"
    )
    return parse(text, w=w, v=v, half=np.float32(0.3))


def verdicts(report):
    return {node.label: node.verdict for node in report.nodes}


def test_a_right_optimisation_is_rounding():
    report = ax.compare(model(), against=model("b = MatMul(x, w)", w=W * np.float32(0.3)))
    assert verdicts(report) == {"mm": "not checked", "half": "rounding", "act": "agreed", "last": "agreed"}


def test_it_shows_where_two_files_part_and_nowhere_after():
    report = ax.compare(model(), against=model("b = MatMul(x, w)", w=W * np.float32(0.301)))
    assert [node.label for node in report.faults] == ["half"] and "unmatched nodes" in report.first_fault.reason
    assert report.nodes[-1].isolated.differing == 0 and report.nodes[-1].accumulated.relative > 1e-4


def test_outputs_that_were_renamed_are_matched_by_position():
    assert ax.compare(model(), against=model(output="z", v=V * np.float32(1.01))).first_fault.label == "last"


def test_a_long_unmatched_stretch_does_not_allow_everything():
    def deep(prefix, gain):
        names = ["x", *(f"{prefix}{i}" for i in range(20)), "y"]
        nodes = " ".join(f"{b} = MatMul({a}, w)" for a, b in zip(names, names[1:], strict=False))  # noqa: RUF007
        return parse(f"g (float[4,16] x) => (float[4,16] y) {{ {nodes} }}", w=W * np.float32(gain))

    assert ax.compare(deep("a", 0.25), against=deep("b", 0.25)).ok
    assert not ax.compare(deep("a", 0.25), against=deep("b", 0.2502)).ok


def test_a_copy_in_float16_parts_at_once_and_passes_with_a_tolerance():
    single, half = (parse(f"g ({t}[64] x) => ({t}[64] y) {{ y = Exp(x) }}") for t in ("float", "float16"))
    assert not ax.compare(single, against=half).ok and ax.compare(single, against=half, rtol=2e-3).ok


def test_files_whose_outputs_do_not_correspond_are_refused():
    two = parse("g (float[4,16] x) => (float[4,16] p, float[4,16] q) { p = Neg(x)  q = Abs(x) }")
    with pytest.raises(ax.AidgeError, match="'p' has no counterpart"):
        ax.compare(two, against=model())


def test_the_optimiser_of_onnxruntime_is_caught_changing_a_result(monkeypatch):
    assert ax.compare("models/digits_cnn.onnx", backend="reference", ort_optimize=True).ok

    class Careless(comparing.Oracle):
        def __init__(self, *arguments, save_as=None, **options):
            super().__init__(*arguments, **options)
            if save_as:
                onnx.save(model("b = MatMul(x, w)"), save_as)

    monkeypatch.setattr(comparing, "Oracle", Careless)
    fault = ax.compare(model(), backend="reference", ort_optimize=True).first_fault
    assert fault.label == "half" and "optimiser changes the result" in fault.reason
