import json
import signal
import threading
import tracemalloc

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.check.oracle.session import Oracle, OrtCannotRun, OrtTooOld
from tests.support.faults import ENDLESS, chain, fuse_all, next_float, noise, scaled, spoil
from tests.support.models import one_node, parse

pytestmark = pytest.mark.usefixtures("scratch_registry")


def verdicts(report):
    return {node.label: node.verdict for node in report.nodes}


def blamed(report):
    return [node.label for node in report.faults]


@pytest.mark.parametrize("name", ["digits_cnn", "looped_transformer", "preprocess"])
def test_the_example_models_pass(name, backend):
    report = ax.compare(f"models/{name}.onnx", backend=backend)
    report.raise_for_fault()
    assert report.ok and report.first_fault is None
    assert all(node.isolated and node.accumulated for node in report.nodes if node.verdict != "not checked")


def test_it_takes_a_proto_bytes_or_a_graph():
    graph = ax.sequential([ax.Slice(starts=[1], ends=[3], axes=[1]), ax.ReLU()], dtype="float32", shape=["batch", 4])
    proto = ax.export_onnx(graph)
    assert [ax.compare(model).compared for model in (graph, proto, proto.SerializeToString())] == [2, 2, 2]


@pytest.mark.parametrize(("op", "label"), [(ax.LeakyReLU, "leaky"), (ax.Slice, "slice"), (ax.ops.Sub, "centre")])
def test_a_wrong_kernel_in_the_middle_of_a_chain_is_named(backend, op, label):
    spoil(op, backend, scaled(1.01))
    report = ax.compare(chain(), backend=backend)
    assert blamed(report) == [label] and not report.ok
    assert report.first_fault.name == label and report.first_fault.kernel == "spoilt"
    assert report.first_fault.isolated.relative == pytest.approx(0.01, rel=1e-3)


def test_the_error_is_isolated_at_the_fault_and_accumulates_after_it():
    spoil(ax.LeakyReLU, "mine", scaled(1.01))
    nodes = {node.label: node for node in ax.compare(chain(), backend="mine").nodes}
    assert nodes["slice"].accumulated.differing == 0
    assert nodes["narrow"].isolated.differing == 0 and nodes["narrow"].accumulated.relative > 1e-3


def test_a_fault_gives_its_worst_element_and_who_is_nearer_the_truth():
    spoil(ax.ops.Exp, "mine", lambda y, x: y + np.array([[0, 0], [0.5, 0]]))
    model, feeds = one_node("Exp", [np.zeros((2, 2), np.float32)])
    report = ax.compare(model, feeds, "mine")
    worst, truth = report.first_fault.isolated.worst, report.first_fault.float64
    assert (worst.index, worst.ours, worst.theirs) == ((1, 0), 1.5, 1.0)
    assert (truth.ours, truth.theirs, truth.independent) == (0.5, 0.0, True)
    with pytest.raises(AssertionError, match=r"(?s)First fault: node.*float32\[2,2\].*theirs is nearer") as raised:
        report.raise_for_fault()
    assert isinstance(raised.value, ax.AidgeError)


def test_a_wrong_reference_kernel_cannot_vouch_for_itself_in_float64():
    spoil(ax.ops.Conv, "reference", scaled(1.001))
    model, feeds = one_node("Conv", [noise(1, 4, 8, 8), noise(4, 4, 3, 3)])
    report = ax.compare(model, feeds, "reference")
    wide = report.first_fault.float64
    assert not wide.independent and wide.theirs < wide.ours / 100


def test_a_result_of_the_wrong_shape_is_a_fault_and_the_rest_is_still_judged():
    spoil(ax.LeakyReLU, "mine", lambda y, x: y.T)
    report = ax.compare(chain(), backend="mine")
    assert blamed(report) == ["leaky"] and report.compared == 6
    assert "float32[30,1] where float32[1,30] is expected" in report.first_fault.reason


def test_a_kernel_that_is_wrong_only_on_its_first_call_is_a_fault():
    calls = iter([2.0])
    spoil(ax.LeakyReLU, "mine", lambda y, x: y * next(calls, 1.0))
    assert "two calls on our side differ" in ax.compare(chain(), backend="mine").first_fault.reason


FOLDED = "g (float[8] x) => (float[8] y) { [table] t = Exp(w)  [pick] p = Max(x, t)  [negate] y = Neg(p) }"


def test_a_node_that_is_folded_is_judged_and_what_reads_it_is_not_blamed(backend):
    spoil(ax.ops.Exp, backend, scaled(1.01))
    assert blamed(ax.compare(parse(FOLDED, w=noise(8)), backend=backend)) == ["table"]


def test_the_rounding_of_a_folded_node_is_not_held_against_an_exact_one(backend):
    spoil(ax.ops.Exp, backend, next_float)
    report = ax.compare(parse(FOLDED, w=noise(8)), backend=backend)
    assert report.ok and verdicts(report)["table"] == "rounding"


def test_a_wrong_view_is_named_and_what_reads_it_is_not():
    ax.register_forward(ax.ops.Transpose, "mine", view=True)(lambda op, x: x)
    model = parse("g (float[4,4] x) => (float[4,4] y) { [swap] t = Transpose(x)  [negate] y = Neg(t) }")
    assert verdicts(ax.compare(model, backend="mine")) == {"swap": "fault", "negate": "agreed"}


def test_a_mistake_in_loading_does_not_cancel_out(monkeypatch):
    monkeypatch.setattr("aidge_onnx.protos.reader.read_tensor", lambda proto, fetch: np.ones(8, np.float32))
    assert blamed(ax.compare(parse(FOLDED, w=noise(8)), backend="reference")) == ["table"]


def test_a_fault_in_a_fused_step_is_narrowed_to_its_node(monkeypatch):
    fuse_all(monkeypatch, lambda y: y)
    spoil(ax.LeakyReLU, "reference", scaled(1.01))
    report = ax.compare(chain(), backend="fusing")
    assert blamed(report) == ["leaky"] and len(report.first_fault.group) == 6


def test_a_fault_that_only_the_fused_step_has_is_still_reported(monkeypatch):
    fuse_all(monkeypatch, lambda y: y * y.dtype.type(1.01))
    report = ax.compare(chain(), backend="fusing")
    assert blamed(report) == ["centre"] and "each node passes alone" in report.first_fault.reason


@pytest.mark.parametrize(
    ("rest", "to", "tie"),
    [
        ("y = Sub(e, one)", "float", False),
        ("y = Floor(e)", "float", True),
        ("y = Cast<to=6>(e)", "int32", True),
        ("y = Greater(e, one)", "bool", True),
        ("r = Greater(e, one)  y = Where(r, x, one)", "float", True),
        ("y = ArgMax<axis=0>(e)", "int64", True),
    ],
)
def test_rounding_is_carried_through_a_fused_step(monkeypatch, rest, to, tie):
    fuse_all(monkeypatch, lambda y: y)
    spoil(ax.ops.Exp, "reference", lambda y, x: y + np.array([-1, 1, -1]) * 2.0**-23)
    model = parse(f"g (float[3] x) => ({to}[?] y) {{ e = Exp(x)  {rest} }}", one=np.float32(1))
    report = ax.compare(model, {"x": np.zeros(3, np.float32)}, "fusing")
    assert report.ok and report.nodes[-1].verdict == "rounding" and report.nodes[-1].tie == tie


@pytest.mark.parametrize("op_type", ["Log", "Reciprocal"])
def test_within_a_step_rounding_may_decide_whether_a_result_is_finite(monkeypatch, op_type):
    fuse_all(monkeypatch, lambda y: y)
    model = parse(f"g (float[21] x) => (float[21] y) {{ s = Sigmoid(x)  y = {op_type}(s) }}")
    for backend in "fusing", "reference":  # onnxruntime's Sigmoid ends in 0
        ax.compare(model, {"x": np.linspace(-20, -15, 21, dtype=np.float32)}, backend).raise_for_fault()


def test_a_flip_at_a_tie_is_named_as_such():
    spoil(ax.ops.Exp, "mine", lambda y, x: y + np.array([0, 2.0**-23]))
    model = parse("g (float[2] x) => (int64[1] y) { [exp] e = Exp(x)  [top] y = ArgMax(e) }")
    report = ax.compare(model, {"x": np.zeros(2, np.float32)}, "mine")
    assert report.ok and report.nodes[1].tie and "top: rounding flipped it at a tie" in str(report)


def test_a_tie_that_is_broken_the_wrong_way_on_equal_inputs_is_a_fault():
    spoil(ax.ops.Round, "mine", lambda y, x: np.floor(x + 0.5))
    fault = ax.compare(*one_node("Round", [np.array([0.2, 0.5, 1.5], np.float32)]), "mine").first_fault
    assert fault.tie and "only at ties" in fault.reason


def test_nodes_inside_a_loop_and_a_branch_are_named(backend):
    spoil(ax.ops.Gelu, backend, scaled(1.01))
    spoil(ax.ops.LayerNormalization, backend, scaled(1.01))
    feeds = {"tokens": noise(1, 4, 16), "normalise": np.array(True)}
    report = ax.compare("models/looped_transformer.onnx", feeds, backend)
    assert blamed(report) == ["norm1", "norm2", "gelu", "final_norm"]
    assert verdicts(report)["unchanged"] == "not checked"


def test_a_fault_in_a_late_iteration_is_named():
    spoil(ax.ops.Add, "mine", lambda y, a, b: y + (a == 30))
    model = parse(
        """g (float x) => (float y) { [loop] y = Loop(n, "", x)
        <body = b (int64 i, bool c, float a) => (bool d, float z) { d = Identity(c)  [add] z = Add(a, one) }> }""",
        n=40,
        one=np.float32(1),
    )
    assert blamed(ax.compare(model, {"x": np.float32(0)}, "mine")) == ["add"]


def test_random_nodes_are_not_checked_and_what_follows_them_is(backend):
    model = parse("g (float[64] x) => (float[64] y) { [draw] r = RandomNormalLike(x)  [add] y = Add(x, r) }")
    report = ax.compare(model, backend=backend)
    assert verdicts(report) == {"draw": "not checked", "add": "agreed"}
    assert report.ok and not report.passes(strict=True)


def test_a_kernel_that_onnxruntime_lacks_costs_one_node(backend):
    model = parse("g (int16[8] x) => (float[8] y) { [relu] r = Relu(x)  [cast] y = Cast<to=1>(r) }")
    report = ax.compare(model, backend=backend)
    assert verdicts(report) == {"relu": "not checked", "cast": "agreed"} and "no kernel" in report.nodes[0].reason


@pytest.mark.parametrize(
    ("body", "backend"),
    [("y = RandomNormalLike(x)", "cpu"), ("c = Constant<value_float=1.0>()  y = Add(x, c)", "onnxruntime")],
)
def test_nothing_compared_is_no_pass(body, backend):
    report = ax.compare(parse(f"g (float[8] x) => (float[8] y) {{ {body} }}"), backend=backend)
    assert not report.ok and report.first_fault is None and str(report).startswith("NOTHING COMPARED")
    with pytest.raises(ax.AidgeError):
        report.raise_for_fault()


def test_labels_are_unique_where_names_are_not():
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x)  [same] b = Neg(a)  [same] y = Neg(b) }")
    report = ax.compare(model)
    assert report.ok and len({node.label for node in report.nodes} - {""}) == 3


def test_rtol_and_atol_take_the_place_of_the_tolerances():
    spoil(ax.ops.Exp, "mine", scaled(1.001))
    spoil(ax.ops.Exp, "close", next_float)
    model, feeds = one_node("Exp", [np.zeros(4, np.float32)])
    assert [ax.compare(model, feeds, "mine", **given).ok for given in ({}, {"rtol": 2e-3}, {"atol": 2e-3})] == [0, 1, 1]
    assert ax.compare(model, feeds, "close").ok and not ax.compare(model, feeds, "close", rtol=0).ok


def test_json_has_every_node_and_no_nan():
    spoil(ax.LeakyReLU, "mine", lambda y, x: y * np.nan)
    document = json.loads(json.dumps(ax.compare(chain(), backend="mine").to_json(), allow_nan=False))
    assert (document["version"], document["ok"], len(document["nodes"])) == (1, False, 6)
    assert document["first_fault"]["label"] == "leaky" and document["first_fault"]["isolated"]["worst"]["ours"] == "nan"


def test_the_report_fits_a_screen_however_many_faults():
    spoil(ax.ops.Neg, "mine", scaled(1.01))
    report = ax.compare(ax.sequential([ax.ops.Neg()] * 60, dtype="float32", shape=[4]), backend="mine")
    assert len(report.faults) == 60 and len(str(report).splitlines()) <= 24


def test_memory_follows_the_live_tensors():
    graph = ax.sequential([ax.ops.Neg()] * 100, dtype="float32", shape=[1 << 17])
    ax.compare(chain(), backend="reference")  # imports
    tracemalloc.start()
    assert ax.compare(graph, backend="reference").ok
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * 4 << 17


def test_generated_inputs_that_onnxruntime_rejects_come_with_the_option_to_give():
    with pytest.raises(OrtCannotRun, match=r"(?s)cannot be reshaped.*--shape x=1.*--inputs"):
        ax.compare(parse("g (float[n] x) => (float[5,7] y) { y = Reshape(x, shape) }", shape=[5, 7]))


def test_a_file_that_is_too_new_for_onnxruntime_comes_with_the_command_that_mends_it(tmp_path, monkeypatch):
    monkeypatch.setattr("aidge_onnx.check.oracle.session.newest_versions", lambda: (9, 20))
    onnx.save(chain(), tmp_path / "new.onnx")
    with pytest.raises(OrtTooOld, match=r"aidge-onnx convert \S+new.onnx -o older.onnx --opset 20 --ir-version 9"):
        ax.compare(tmp_path / "new.onnx")


def test_a_tensor_beyond_the_limit_is_refused_before_onnxruntime_asks_for_it():
    with pytest.raises(ax.AidgeError, match="the limit is"):
        ax.compare(parse("g (int64[1] n) => (float[?] y) { y = ConstantOfShape(n) }"), {"n": np.array([1 << 45])})


def test_ctrl_c_reaches_an_endless_loop_in_onnxruntime(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    oracle = Oracle(parse(ENDLESS, yes=True))
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        oracle.run({"x": np.zeros((), np.float32)})


def test_an_unknown_provider_is_refused():
    assert ax.compare(chain(), provider="cpu").ok
    with pytest.raises(ax.AidgeError, match="Did you mean 'CPUExecutionProvider'"):
        ax.compare(chain(), provider="CPUExecutionProvder")


def test_the_report_on_a_wide_graph_is_not_quadratic():
    graph = ax.Graph()
    x = graph.add_input("x", "float32", [16])
    graph.add_output(graph.add(ax.ops.Concat(0), *(graph.add(ax.ReLU(), x) for _ in range(100))))
    report = ax.compare(graph)
    assert report.ok and sum(len(node.group) for node in report.nodes) < 1000
