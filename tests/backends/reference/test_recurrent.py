import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.layers import (
    assert_planned_like_ort,
    assert_refused,
    counting,
    fixed_node,
    floats,
    integers,
    normal,
    seeds,
)
from tests.support.models import assert_same, run, run_ort

GATES = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}
ACTIVATIONS = [
    "Relu",
    "Tanh",
    "Sigmoid",
    "Affine",
    "LeakyRelu",
    "ThresholdedRelu",
    "ScaledTanh",
    "HardSigmoid",
    "Elu",
    "Softsign",
    "Softplus",
]


@st.composite
def layers(draw, op_type):
    """Inputs and attributes, in the layout 0."""
    rng, (steps, batch, features, hidden), (gates, functions) = draw(seeds), draw(integers(4, 1, 4)), GATES[op_type]
    direction = draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    count = 2 if direction == "bidirectional" else 1
    optional = [normal(rng, count, 2 * gates * hidden), np.array(draw(integers(batch, 0, steps)), np.int32)]
    optional += [normal(rng, count, batch, hidden)]
    if op_type == "LSTM":
        optional += [normal(rng, count, batch, hidden), normal(rng, count, 3 * hidden) / 4]
    inputs = [
        normal(rng, steps, batch, features),
        *(normal(rng, count, gates * hidden, n) / 4 for n in (features, hidden)),
    ]
    inputs += [x if draw(st.booleans()) else None for x in optional]
    attributes = {"direction": direction, "hidden_size": hidden, "outputs": 3 if op_type == "LSTM" else 2}
    if draw(st.booleans()):
        attributes["clip"] = 0.7
    if draw(st.booleans()):
        attributes["activations"] = [draw(st.sampled_from(ACTIVATIONS)) for _ in range(count * functions)]
        attributes |= {"activation_alpha": rng.random(6).tolist(), "activation_beta": rng.random(6).tolist()}
    if op_type != "RNN":
        attributes["input_forget" if op_type == "LSTM" else "linear_before_reset"] = draw(st.integers(0, 1))
    return inputs, attributes


@pytest.mark.parametrize("op_type", GATES)
@given(opset=st.sampled_from([7, 14, 22]), data=st.data())
def test_layers(backend, op_type, opset, data):
    inputs, attributes = data.draw(layers(op_type))
    assert_planned_like_ort(*fixed_node(op_type, inputs, opset, **attributes), backend, 1e-3, 1e-4)


@given(st.sampled_from(list(GATES)), st.data())
def test_the_batch_may_come_first(backend, op_type, data):
    inputs, attributes = data.draw(layers(op_type))
    every, *last = run_ort(*fixed_node(op_type, inputs, **attributes))
    swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) and x is not None else x for i, x in enumerate(inputs)]
    actual = run(*fixed_node(op_type, swapped, layout=1, **attributes), backend)
    assert_same(actual, [every.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in last)], 1e-3, 1e-4)


def test_activations_have_the_defaults_of_their_operators(backend):
    inputs = [floats([[[0.5], [2]]]), floats([[[1]]]), floats([[[0]]])]
    (y,) = run(*fixed_node("RNN", inputs, activations=["ThresholdedRelu"]), backend)
    assert y.ravel().tolist() == [0, 2]


@pytest.mark.parametrize(
    ("more", "attributes", "cause"),
    [
        ([], {"hidden_size": 3}, "its W"),
        ([], {"direction": "bidirectional"}, "its W"),
        ([], {"activations": ["Tanh"]}, "2 activations"),
        ([], {"activations": ["Tanh", "Gelu"]}, "Gelu"),
        ([], {"activations": ["Tanh", "ScaledTanh"]}, "alpha"),
        ([None, np.array([5], np.int32)], {}, "not 5"),
        ([None, None, counting(1, 2, 2)], {}, "initial state"),
    ],
)
def test_refusals(backend, more, attributes, cause):
    inputs = [counting(4, 1, 2), counting(1, 6, 2), counting(1, 6, 2), *more]
    assert_refused(*fixed_node("GRU", inputs, **attributes), backend, cause)
