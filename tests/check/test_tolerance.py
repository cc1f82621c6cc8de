"""Each kind of node: right kernels pass, and the smallest fault that its arithmetic lets one see does not."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.core.operator import OPERATORS
from tests.support.faults import next_float, noise, spoil
from tests.support.models import one_node, run
from tests.support.shared import trap_cases
from tests.support.too_new import is_older, unless_too_new

pytestmark = pytest.mark.usefixtures("scratch_registry")

X, POSITIVE = noise(2, 16, 12, 12), np.abs(noise(16)) + np.float32(0.1)
MICROSOFT, ELU = {"domain": "com.microsoft", "opset": 1}, {"activation": "Elu", "activation_alpha": 1.0}
ROUNDED = {
    "Add": ([X, X[0]], {}),
    "Sigmoid": ([X * 8], {}),
    "Tanh": ([X], {}),
    "Gelu": ([X * 3], {}),
    "Conv": ([X, noise(8, 16, 3, 3), noise(8)], {"pads": [1, 1, 1, 1]}),
    "MatMul": ([noise(8, 4096), noise(4096, 8, seed=1)], {}),
    "Gemm": ([noise(8, 64), noise(64, 8, seed=1), noise(8)], {"alpha": -1.0}),
    "ReduceMean": ([X, np.array([2, 3])], {}),
    "AveragePool": ([X], {"kernel_shape": [3, 3]}),
    "Softmax": ([X * 10], {}),
    "BatchNormalization": ([X, noise(16), noise(16), noise(16), POSITIVE], {}),
    "LayerNormalization": ([X + 10, noise(12)], {}),
    "Resize": ([X, None, np.array([1, 1, 1.7, 1.7], np.float32)], {"mode": "linear"}),
}


def check(op_type, inputs, change=None, backend="mine", **attributes):
    if change:
        spoil(OPERATORS["", op_type], backend, change)
    return ax.compare(*one_node(op_type, inputs, **attributes), backend).nodes[0]


@pytest.mark.parametrize("op_type", ROUNDED)
def test_rounding_passes_and_a_pass_through_float16_does_not(op_type, backend):
    inputs, attributes = ROUNDED[op_type]
    assert check(op_type, inputs, backend=backend, **attributes).verdict in ("agreed", "rounding")
    assert check(op_type, inputs, next_float, **attributes).verdict == "rounding"
    assert check(op_type, inputs, lambda y, *_: y.astype(np.float16), **attributes).verdict == "fault"


def test_it_is_no_fault_where_onnxruntime_loses_digits_in_a_long_sum(backend):
    x = np.full((1, 1, 800, 800), 0.7, np.float32)
    x[..., ::50, :] = noise(16, 800) / 10
    inputs = [x, np.float32([1]), np.float32([0])]
    assert check("InstanceNormalization", inputs, backend=backend).verdict == "rounding"
    assert check("InstanceNormalization", inputs, lambda y, *_: y * 1.01).verdict == "fault"


def test_a_sum_that_cancels_is_judged_by_the_size_of_its_terms():
    x = np.concatenate([half := 1e4 * noise(500), -half[::-1]])
    assert check("ReduceSum", [x], lambda y, x: y + 1).verdict == "rounding"
    assert check("ReduceSum", [x / 1e4], lambda y, x: y + 1).verdict == "fault"


def test_a_log_probability_near_zero_is_held_to_half_a_percent():
    x = np.float32([0, -9.1, -9.2])
    assert check("LogSoftmax", [x], lambda y, x: y * np.float32([1.005, 1, 1])).verdict == "fault"


def test_a_fused_elu_has_no_floor_where_it_is_linear():
    model, feeds = one_node("FusedGemm", [POSITIVE[None] / 1e8, POSITIVE[:, None]], **MICROSOFT, **ELU)
    right = run(model, feeds)[0]
    for factor, ok in (1, True), (1.005, False):
        assert ax.compare(model, feeds, dump={"y0": right * np.float32(factor)}).ok == ok


@pytest.mark.parametrize(("op_type", "gates", "activations"), [("GRU", 3, ["Relu"]), ("LSTM", 4, ["Relu", "Relu"])])
def test_a_gate_before_relu_is_allowed_a_share_of_what_it_holds_back(op_type, gates, activations, backend):
    x = noise(3, 8, 16) * np.float32([255] * 7 + [1])[:, None]
    x[-1, -1, 0] = 1e6
    inputs = [x, noise(1, gates * 32, 16, seed=1) / 4, noise(1, gates * 32, 32, seed=2) / 10]
    model, feeds = one_node(op_type, inputs, hidden_size=32, activations=["Sigmoid", *activations])
    assert ax.compare(model, feeds, backend).ok
    (y,) = run(model, feeds)
    y[0, 0, -1] *= np.float32(1.005)  # neither the other sequences nor its own later steps excuse it
    assert not ax.compare(model, feeds, dump={"y0": y}).ok


@pytest.mark.parametrize(("gate", "bias"), [(0, -1e6), (0, 1e6), (2, -1e6)])
def test_a_large_sum_that_is_no_candidate_excuses_nothing(gate, bias):
    biases = np.zeros((1, 24), np.float32)
    biases[0, 4 * gate] = bias
    inputs = [noise(3, 2, 5), noise(1, 12, 5, seed=1) / 4, noise(1, 12, 4, seed=2) / 4, biases]
    model, feeds = one_node("GRU", inputs, hidden_size=4, activations=["Sigmoid", "Relu"])
    for factor, ok in (1, True), (1.005, False):
        assert ax.compare(model, feeds, dump={"y0": run(model, feeds)[0] * np.float32(factor)}).ok == ok


def test_the_imaginary_part_of_a_frequency_is_allowed_what_its_real_part_is():
    x = noise(8, 10, 2)
    x[:, ::3, 0] = -1e9
    model, feeds = one_node("DFT", [x], 17)
    (y,) = run(model, feeds)
    y[:, 0, 1] += 256  # the step between the floats beside its real part
    assert ax.compare(model, feeds, dump={"y0": y}).ok
    assert not ax.compare(model, feeds, dump={"y0": y * np.float32(1.005)}).ok


def test_a_last_state_is_allowed_what_its_row_of_the_history_is(backend):
    x, w = np.float32([[[1]], [[-1]]]), np.full((1, 1, 4), 22, np.int8)
    scale, zero = np.float32([1]), np.int8([0])
    inputs = [x, w, np.zeros_like(w), None, None, None, None, None, scale, zero, scale, zero]
    w[..., 2] = -22  # the forget gate opens as the others shut
    assert ax.compare(*one_node("DynamicQuantizeLSTM", inputs, hidden_size=1, outputs=2, **MICROSOFT), backend).ok


@pytest.mark.parametrize(("op_type", "attributes"), [("Transpose", {}), ("Relu", {}), ("Cast", {"to": 11})])
def test_moving_and_casting_are_exact(op_type, attributes):
    assert check(op_type, [X], next_float, **attributes).verdict == "fault"


def test_integers_are_exact_beyond_float64():
    x = np.array([2**62], np.int64)
    assert check("Add", [x, x // 2], lambda y, *_: y + 1).verdict == "fault"


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_what_is_not_finite_must_match_by_position(special):
    x = np.array([special, 1, 2], np.float32)
    assert check("Exp", [x], backend="reference").verdict in ("agreed", "rounding")
    assert check("Exp", [x], lambda y, x: y[::-1]).verdict == "fault"


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_narrow_floats_are_compared(dtype):
    assert check("Cast", [X.astype(dtype)], backend="reference", to=1).verdict == "agreed"
    assert check("Cast", [X.astype(dtype)], next_float, to=1).verdict == "fault"


def test_a_quantized_result_may_not_be_a_step_off_away_from_a_tie():
    offsets = (np.arange(X.size) == 200).reshape(X.shape)
    assert check("QuantizeLinear", [X, np.float32(0.1), np.int8(0)], lambda y, *_: y + offsets).verdict == "fault"


@pytest.mark.parametrize(("scale", "verdict"), [(2, "rounding"), (2.1, "fault")])
def test_an_integer_product_may_round_the_other_way_at_its_ties_only(scale, verdict):
    one, zero = np.float32(1), np.uint8(0)
    inputs = [np.uint8([[1], [5]]), one, zero, np.uint8([[1]]), one, zero, np.float32(scale), zero]
    assert check("QLinearMatMul", inputs, lambda y, *_: y + 1).verdict == verdict


def test_quantizing_may_flip_any_number_of_ties_but_may_not_truncate():
    ties, sparse = np.arange(100, dtype=np.float32) + 0.5, np.maximum(X - 1, 0) * 10
    assert check("QuantizeLinear", [ties, np.float32(1)], lambda y, x, scale: np.ceil(x)).verdict == "rounding"
    assert check("QuantizeLinear", [sparse, np.float32(1)], lambda y, x, scale: np.trunc(x)).verdict == "fault"


def test_a_known_difference_is_told_and_does_not_hide_a_fault_beside_it():
    x = np.array([0.5, 2.5, 3.2], np.float32)
    node = check("Cast", [x], backend="reference", to=22)
    assert node.verdict == "known difference" and "away from zero" in node.reason
    assert check("Cast", [x], lambda y, x: np.array([0, 2, 4]), to=22).verdict == "fault"


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("Cast", [np.array([np.nan, 1e20], np.float32)], {"to": 7}),
        ("Cast", [np.array([1e-10, 1 / 3], np.float32)], {"to": 8}),
        ("Slice", [X, *np.array([[3], [2**31 - 1], [1], [-1]])], {}),
        ("Dropout", [X], {"opset": 10, "outputs": 2}),
        ("MaxPool", [X], {"kernel_shape": [2, 2], "dilations": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("MaxPool", [X], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "VALID", "ceil_mode": 1}),
        ("Conv", [X, noise(2, 16, 1, 1)], {"strides": [6, 6], "auto_pad": "SAME_UPPER"}),
        ("Resize", [X, None, np.array([1, 1, 1.05, 1.05], np.float32)], {"mode": "linear"}),
        ("Gather", [np.array([["a", "b"], ["c", "d"]], object), np.array([1])], {}),
        ("NonZero", [np.float32(1)], {}),
        ("ReduceSum", [np.array([2**62, 1])], {}),
        ("MeanVarianceNormalization", [np.ones(2, np.float32)], {"axes": [0]}),
    ],
)
def test_where_onnxruntime_departs_from_the_specification_there_is_no_false_alarm(op_type, inputs, attributes):
    # A later onnxruntime may have mended it.
    assert check(op_type, inputs, backend="reference", **attributes).verdict in ("known difference", "agreed")


@pytest.mark.parametrize("folder", trap_cases())
def test_no_false_alarm_on_the_trap_cases(folder):
    faults = ax.compare(folder / "model.onnx", folder / "test_data_set_0", "reference").faults
    # An older onnxruntime drops lossy Casts from a whole file, and the report rightly says that it differs.
    assert not [node for node in faults if not (is_older() and "session on the whole file" in node.reason)]


def test_an_operator_s_own_accuracy_decides(monkeypatch):
    assert check("Tanh", [X], lambda y, x: y * 1.0001).verdict == "fault"
    monkeypatch.setattr(ax.ops.Tanh, "accuracy", ax.Accuracy("elementwise", ulps=1000))
    assert check("Tanh", [X], lambda y, x: y * 1.0001).verdict == "rounding"


def test_a_mistyped_accuracy_is_refused():
    with pytest.raises(ax.AidgeError, match="kinds exact, elementwise"):
        ax.Accuracy("element-wise")


def test_a_model_s_own_function_is_not_taken_for_the_operator_of_its_name(backend):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21, "my": 1]>
        g (float[64] x) => (float[64] y) { y = my.Relu(x) }
        <domain: "my", opset_import: ["": 21]> Relu (a) => (b) { t = Tanh(a)  b = Exp(t) }""")
    assert ax.compare(model, backend=backend).ok


def test_a_tolerance_does_not_overflow():
    model, feeds = one_node("Einsum", [np.float32([1e38, 1]), np.float32([2, 2])], equation="i,i->i")
    ax.register_forward(ax.ops.Einsum, "mine")(lambda op, *inputs: np.float32([1e38, 2]))
    (fault,) = ax.compare(model, feeds, "mine").faults
    assert 0 < fault.isolated.worst.allowed < 1e35


def test_experts_that_tie_do_not_widen_the_tolerance():
    experts = [noise(2, 8, 8), None, noise(2, 8, 8, seed=1)]
    model, feeds = one_node("MoE", [noise(1, 8), np.float32([[1, 1]]), *experts], 1, domain="com.microsoft")
    (right,) = run(model, feeds)
    for factor, is_right in (1 + 2e-7, True), (1.005, False):
        ax.register_forward(ax.ops.MoE, f"times {factor}")(lambda op, *inputs, factor=factor: right * factor)
        assert unless_too_new(ax.compare(model, feeds, f"times {factor}")).ok == is_right
