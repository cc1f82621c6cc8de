"""Outputs that part need a cause, and what was not really compared does not count."""

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.check.batch import Job, Row
from aidge_onnx.check.oracle.session import Oracle
from aidge_onnx.inputs.source import InputSource
from tests.support.faults import chain, next_float, noise, scaled, spoil
from tests.support.models import one_node, parse
from tests.support.too_new import unless_too_new

pytestmark = pytest.mark.usefixtures("scratch_registry")

RMS = """g (float16[1,4] x) => (float16[1,4] y, bool[1,4] sign) {
    sign = Greater(x, zero)  [square] p = Mul(x, x)  [mean] v = ReduceMean(p, axes)  s = Sqrt(v)  y = Div(x, s) }"""


@pytest.mark.parametrize(("largest", "blamed"), [(200, []), (300, ["square"])])
def test_an_overflow_that_onnxruntime_hides_is_a_fault_of_its_node(largest, blamed, backend):
    report = ax.compare(parse(RMS, axes=[-1], zero=np.float16(0)), {"x": np.float16([[largest, 1, 2, 3]])}, backend)
    assert [node.label for node in report.faults] == blamed
    assert all("overflows 16 bits" in node.reason for node in report.faults)


@pytest.mark.parametrize("between", ["Identity", "Abs"])
def test_an_underflow_that_onnxruntime_hides_is_a_fault_of_its_node(between, backend):
    text = f"""g (float16[3] x) => (float16[3] y) {{
        [square] p = Mul(x, x)  q = {between}(p)  r = Sqrt(q)  y = Div(r, x) }}"""
    report = ax.compare(parse(text), {"x": np.float16([1e-4, 2e-5, 1])}, backend)
    assert [(node.label, node.isolated.output) for node in report.faults] == [("square", "y")]
    assert "underflows 16 bits" in report.first_fault.reason


def test_a_mask_in_the_output_does_not_hide_an_overflow(backend):
    text = """g (float16[4] x) => (float[104] y) { [square] p = Mul(x, x)  q = Div(x, p)  wide = Cast<to=1>(q)
        y = Concat<axis=0>(wide, mask) }"""
    model = parse(text, mask=np.full(100, -1e9, np.float32))
    assert ax.compare(model, {"x": np.float16([300, 400, 500, 600])}, backend).first_fault.label == "square"


def test_an_overflow_that_changes_nothing_is_no_fault(backend):
    model = parse("g (float16[3] x) => (float16[3] y) { s = Add(x, x)  y = Softmax(s) }")
    assert ax.compare(model, {"x": np.float16([1, 2, -65504])}, backend).ok


def test_a_model_that_magnifies_rounding_is_called_unstable():
    turns = " ".join(f"s{i} = Mul(x{i}, nine)  x{i + 1} = Sin(s{i})" for i in range(12))
    spoil(ax.ops.Sin, "mine", next_float)
    model = parse(f"g (float[32] x0) => (float[32] x12) {{ {turns} }}", nine=np.float32(9))
    report = ax.compare(model, backend="mine")
    assert report.ok and report.outputs[0].relative > 0.1 and "The model is unstable" in str(report)


@pytest.mark.thorough
def test_small_errors_that_all_lean_one_way_are_a_fault(monkeypatch):
    monkeypatch.setattr(ax.ops.Mul, "accuracy", ax.Accuracy("elementwise", ulps=100))
    spoil(ax.ops.Mul, "mine", scaled(1 + 90 * 2.0**-23))
    model = ax.sequential([ax.ops.Neg()], shape=[8])
    x = model.outputs[0]
    for _ in range(400):
        x = model.add(ax.ops.Mul(), x, 1.0)
    model.outputs = [model.add(ax.ops.Neg(), x)]
    (fault,) = ax.compare(model, backend="mine").faults
    assert fault.op_type == "Mul" and "errors add up" in fault.reason


def test_a_session_that_differs_from_its_own_nodes_is_not_passed_over(monkeypatch):
    run = Oracle.run
    monkeypatch.setattr(
        Oracle, "run", lambda self, feeds: {k: y * (1.01 if k == "y" else 1) for k, y in run(self, feeds).items()}
    )
    report = ax.compare(parse("g (float[8] x) => (float[8] y) { [exp] e = Exp(x)  [negate] y = Neg(e) }"))
    assert report.first_fault.label == "exp" and "session on the whole file" in report.first_fault.reason


@pytest.mark.parametrize(
    ("nodes", "feed", "cause"),
    [
        ("e = Exp(x)  [cause] f = Floor(e)  y = Neg(f)", [0, 0], "differs because cause does"),
        ("[cause] n = Cast<to=22>(x)  y = Cast<to=1>(n)", [0.5, 2.5], "differs because cause does"),
        ("r = RandomUniformLike(x)  y = Add(x, r)", [0, 0], "follows a random node"),
    ],
    ids=["tie", "known", "random"],
)
def test_what_follows_a_cause_is_explained_by_it(nodes, feed, cause):
    spoil(ax.ops.Exp, "mine", lambda y, x: np.nextafter(y, 0))
    report = ax.compare(parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}"), {"x": np.float32(feed)}, "mine")
    assert unless_too_new(report).ok and cause in str(report)


LOGARITHM = "g (float[1,40] x) => (float[1,4] y) { [log] l = Log(x)  [product] s = MatMul(l, w)  y = Softmax(s) }"


def test_nodes_that_only_pass_nan_on_are_not_checked(backend):
    report = ax.compare(parse(LOGARITHM, w=noise(40, 4)), {"x": -np.ones((1, 40), np.float32)}, backend)
    assert [node.verdict for node in report.nodes] == ["agreed", "not checked", "not checked"]
    assert not report.ok and not report.faults and "33% checked" in str(report) and "NaN throughout" in str(report)
    row = Row(Job("model.onnx", InputSource()), 0, report)
    assert row.is_error and not row.is_failure(strict=False)


def test_generated_inputs_that_end_in_nan_give_way_to_another_range(tmp_path):
    spoil(ax.ops.MatMul, "mine", scaled(-7))
    notes, saved = [], tmp_path / "inputs.npz"
    model = parse(LOGARITHM.replace("[log] l = Log(x)", "t = Tanh(x)  l = Log(t)"), w=noise(40, 4))
    report = ax.compare(model, backend="mine", note=notes.append, save_inputs=saved)
    assert report.first_fault.label == "product" and any("another range" in note for note in notes)
    assert np.load(saved)["x"].min() > 0


def test_an_empty_result_is_checked_by_its_shape():
    model = one_node("Relu", [np.zeros((0, 3), np.float32)])
    assert ax.compare(*model).passes(strict=True)
    spoil(ax.ReLU, "mine", lambda y, x: y.T)
    assert ax.compare(*model, "mine").faults


def test_a_node_that_saw_only_zeros_is_mentioned(backend):
    model = parse("g (float[4] x) => (float[4] y) { a = Abs(x)  n = Neg(a)  r = Relu(n)  [blind] y = Tanh(r) }")
    assert ax.compare(model, backend=backend).remarks == (
        "blind saw only zeros, which proves little. Other inputs would prove more.",
    )


def test_the_first_line_says_what_ran_where():
    spoil(ax.LeakyReLU, "mine", scaled(1))
    assert str(ax.compare(chain(), backend="mine")).partition("\n")[0].endswith("100% checked, 1 ran on 'mine'")


def test_a_provider_that_ran_nothing_is_not_given_the_credit():
    onnxruntime = pytest.importorskip("onnxruntime")
    if "AzureExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("this onnxruntime has no second provider")
    assert "0 on AzureExecutionProvider and 6 on CPUExecutionProvider" in repr(ax.compare(chain(), provider="Azure"))


@pytest.mark.parametrize("error", [ZeroDivisionError("by zero"), NotImplementedError(), SystemExit(0)])
def test_a_kernel_that_raises_costs_its_own_node(error):
    @ax.register_forward(ax.LeakyReLU, "mine")
    def unfinished(op, x):
        raise error

    spoil(ax.ops.Tanh, "mine", scaled(1.01))
    report = ax.compare(chain(), backend="mine")
    assert [node.label for node in report.faults] == ["leaky", "tanh"] and report.compared == 6
    assert f"its kernel raises {type(error).__name__}" in report.first_fault.reason


@pytest.mark.parametrize("own_memory", [False, True])
@pytest.mark.parametrize(("op", "view", "label"), [(ax.LeakyReLU, False, "leaky"), (ax.Slice, True, "slice")])
def test_a_kernel_that_declines_falls_back_and_is_listed(op, view, label, own_memory):
    if own_memory:
        ax.register_transfer("cpu", "mine")(lambda x: [x.copy()])
        ax.register_transfer("mine", "cpu")(lambda x: x[0])

    @ax.register_forward(op, "mine", view=view)
    def partial(op, *inputs):
        raise ax.UnsupportedError("only 2-D")

    report = ax.compare(chain(), backend="mine")
    node = next(node for node in report.nodes if node.label == label)
    assert report.passes(strict=True) and node.backend == "reference" and "0 ran on 'mine'" in str(report)
    assert "the kernel partial declined it (only 2-D)" in str(report)


def test_declining_with_nothing_to_fall_back_on_names_the_node():
    @ax.register_forward(ax.LeakyReLU, "reference")
    def partial(op, x):
        raise ax.UnsupportedError("only 2-D")

    with pytest.raises(ax.UnsupportedError, match=r"'leaky'.*only 2-D"):
        ax.Scheduler(ax.load_onnx(chain()), "reference").forward({"x": np.zeros((1, 64), np.uint8)})
