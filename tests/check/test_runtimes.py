"""Other runtimes: onnxruntime wrapped as one, with faults planted in it, and the real ones on the trap cases."""

import os
import subprocess
import sys
import time
import types
import venv
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import aidge_onnx as ax
from aidge_onnx.check.reduce import reduce
from aidge_onnx.check.subjects.runtimes import RUNTIMES
from tests.support.faults import noise
from tests.support.models import one_node, parse

DIGITS = "models/digits_cnn.onnx"


@pytest.fixture(autouse=True)
def scratch_runtimes():
    before = dict(RUNTIMES)
    yield
    RUNTIMES.clear()
    RUNTIMES.update(before)


def session_on(model):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [output.name for output in model.graph.output]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def wrapped(tamper):
    """onnxruntime on the model as `tamper` leaves it. That may also return what happens first on each call."""

    @ax.register_runtime("mine")
    def load(model):
        before = tamper(model, {node.name: node for node in model.graph.node}) or (lambda: None)
        run = session_on(model)
        return lambda feeds: before() or run(feeds)

    return "mine"


def steepen(node):
    node.attribute[0].f *= 1.02


def fused_only(model, nodes):
    inner = {name for node in model.graph.node for name in node.output} - {o.name for o in model.graph.output}
    if "act1" in nodes and nodes["act1"].input[0] in inner:
        steepen(nodes["act1"])


def blamed(report):
    return [node.label for node in report.faults]


def test_a_right_runtime_passes():
    report = ax.compare(DIGITS, runtime=wrapped(lambda model, nodes: None))
    assert report.passes(strict=True) and "11 ran on 'mine'" in repr(report) and report.outputs


@pytest.mark.parametrize(
    ("tamper", "words"),
    [
        (lambda node: steepen(node), ""),
        (lambda node: os.abort, "the runtime crashes (Aborted"),
        (lambda node: lambda: os._exit(3), "the runtime crashes (exit status 3)"),
        (lambda node: lambda: 1 / 0, "the runtime raises ZeroDivisionError"),
    ],
    ids=["slope", "abort", "exit", "error"],
)
def test_a_fault_costs_its_own_node(tamper, words):
    report = ax.compare(DIGITS, runtime=wrapped(lambda model, nodes: "act2" in nodes and tamper(nodes["act2"])))
    assert blamed(report) == ["act2"] and report.compared == 11 and words in report.first_fault.reason


@pytest.mark.thorough
def test_a_hang_costs_its_own_node():
    runtime = wrapped(lambda model, nodes: "stuck" in nodes and (lambda: time.sleep(600)))
    model = parse("g (float[4] x) => (float[4] y) { a = Abs(x)  [stuck] n = Neg(a)  y = Exp(n) }")
    report = ax.compare(model, runtime=runtime, patience=5)
    assert blamed(report) == ["stuck"] and report.compared == 3 and "hangs" in report.first_fault.reason


def test_a_fault_that_needs_two_nodes_names_both():
    fault = ax.compare(DIGITS, runtime=wrapped(fused_only)).first_fault
    assert fault.label == "act1" and fault.group == ("norm1", "act1") and "fail together" in fault.reason


def test_a_crash_that_needs_two_nodes_names_both():
    runtime = wrapped(lambda model, nodes: {"a", "b"} <= nodes.keys() and (lambda: os._exit(3)))
    model = parse("g (float[4] x) => (float[4] y) { n = Neg(x)  [a] e = Exp(n)  [b] t = Tanh(e)  y = Abs(t) }")
    fault = ax.compare(model, runtime=runtime).first_fault
    assert fault.group == ("a", "b") and "crashes" in fault.reason


@pytest.mark.parametrize("when", ["loading", "running"])
def test_a_node_that_it_refuses_is_listed(when):
    def refuse():
        raise ax.UnsupportedError("only 2-D pools")

    runtime = wrapped(lambda model, nodes: "act1" in nodes and (refuse() if when == "loading" else refuse))
    report = ax.compare(DIGITS, runtime=runtime)
    assert report.ok and not report.passes(strict=True) and "refuses the whole model" in str(report)
    assert "act1: unsupported by the runtime: only 2-D pools" in str(report)


def test_a_fault_inside_a_loop_is_the_inner_node_s():
    @ax.register_runtime("mine")
    def load(model):
        graphs = [model.graph, *(a.g for node in model.graph.node for a in node.attribute)]
        for node in (node for graph in graphs for node in graph.node if node.op_type == "LeakyRelu"):
            steepen(node)
        return session_on(model)

    text = """g (float[4] x) => (float[4] y) { y = Loop(n, yes, x) <body = b (int64 i, bool c, float[4] a)
        => (bool d, float[4] z) { d = Identity(c)  [leaky] z = LeakyRelu<alpha=0.5>(a) }> }"""
    report = ax.compare(parse(text, n=np.int64(3), yes=np.array(True)), {"x": -np.ones(4, np.float32)}, runtime="mine")
    assert blamed(report) == ["leaky"]


def numpy_runtime(function):
    ax.register_runtime("mine")(lambda model: lambda feeds: {"y0": np.float32(function(*feeds.values()))})
    return "mine"


@pytest.mark.parametrize(("off", "ok"), [(4e-7, True), (1e-4, False)])
def test_a_fast_approximation_is_allowed(off, ok):
    runtime = numpy_runtime(lambda x: np.tanh(x) + off)
    assert ax.compare(*one_node("Tanh", [noise(64) / 9]), runtime=runtime).ok == ok


@pytest.mark.parametrize(
    ("precision", "factor", "ok"),
    [(None, 1, False), ("float16", 1, True), ("tf32", 1, True), ("bfloat16", 1, True), ("float16", 1.02, False)],
)
def test_a_precision_is_what_it_is_entitled_to(precision, factor, ok):
    runtime = numpy_runtime(lambda a, b: factor * np.float32(np.float16(a)) @ np.float32(np.float16(b)))
    model = one_node("MatMul", [noise(16, 32), noise(32, 16, seed=1)])
    assert ax.compare(*model, runtime=runtime, precision=precision).ok == ok


@pytest.mark.parametrize("runtime", ["onnxruntime", "onnx.reference", "aidge_onnx.onnx_backend", "an object"])
def test_the_built_in_ones_and_onnx_s_backend_interface(runtime):
    if runtime == "an object":
        runtime = types.SimpleNamespace(prepare=lambda model: ax.onnx_backend.prepare(model, backend="reference"))
    ax.compare(DIGITS, runtime=runtime).raise_for_fault(strict=True)


def test_strings_and_sequences_reach_it():
    text = "g (string[2] s, float[4] x) => (t, parts) { t = StringConcat(s, s)  parts = SplitToSequence(x) }"
    feeds = {"s": np.array(["é", "a\n"], object), "x": noise(4)}
    ax.compare(parse(text), feeds, runtime="onnxruntime").raise_for_fault(strict=True)


@pytest.fixture(scope="module")
def only_numpy(tmp_path_factory):
    """An environment that has NumPy and nothing else."""
    folder = tmp_path_factory.mktemp("environment")
    venv.create(folder, symlinks=os.name != "nt")
    (packages,) = folder.glob("**/site-packages") if os.name == "nt" else folder.glob("lib/*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (packages / part.name).symlink_to(part)
    return folder, packages


def test_another_environment_needs_only_numpy_and_the_runtime(only_numpy, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    folder, packages = only_numpy
    with pytest.raises(ax.AidgeError, match=r"-m pip install onnxruntime"):
        ax.compare(DIGITS, runtime="onnxruntime", python=folder)
    (packages / "onnxruntime").symlink_to(Path(onnxruntime.__file__).parent)
    ax.compare(DIGITS, runtime="onnxruntime", python=folder).raise_for_fault(strict=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"runtime": "openvnio"}, "Did you mean 'openvino'.*onnx.reference, onnxruntime, opencv"),
        ({"runtime": "json"}, "has no `prepare`"),
        ({"runtime": "onnxruntime", "python": "no/such/python"}, "Cannot start the Python"),
        ({"runtime": "onnxruntime", "provider": "Abacus"}, "no provider 'Abacus'"),
        ({"runtime": "onnxruntime", "precision": "half"}, "no precision 'half'"),
        ({"runtime": "onnxruntime", "against": DIGITS}, "Give one of them"),
        ({"runtime": "onnxruntime", "backend": "reference"}, "Give one of them"),
        ({"python": sys.executable}, "Name that with --runtime"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(ax.AidgeError, match=words):
        ax.compare(DIGITS, **options)


def without_this_package(script):
    code = f"import runpy, sys; sys.modules['aidge_onnx'] = None; runpy.run_path({str(script)!r})"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_a_reduced_case_needs_only_the_runtime(tmp_path):
    @ax.register_runtime("mine")
    def load(model):
        if not model.graph.node:
            raise ax.UnsupportedError("it has no nodes")
        if not os.environ.get("MENDED"):
            fused_only(model, {node.name: node for node in model.graph.node})
        return session_on(model)

    reduce(DIGITS, runtime="mine").save(tmp_path / "bug")
    assert [node.name for node in onnx.load(tmp_path / "bug/model.onnx").graph.node] == ["norm1", "act1"]
    shown = without_this_package(tmp_path / "bug/reproduce.py")
    assert (shown.returncode, shown.stderr) == (1, "") and "expected" in shown.stdout
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MENDED", "1")
        assert without_this_package(tmp_path / "bug/reproduce.py").returncode == 0


def test_the_script_of_a_case_sees_a_wrong_element_in_a_sequence(tmp_path):
    @ax.register_runtime("mine")
    def load(model):
        run, offset = session_on(model), 0 if os.environ.get("MENDED") else 1
        return lambda feeds: {name: [y[0], y[1] + offset] for name, y in run(feeds).items()}

    model = parse("g (float[2] a, float[3] b) => (seq(float[N]) y) { y = SequenceConstruct(a, b) }")
    reduce(model, runtime="mine").save(tmp_path / "bug")
    shown = without_this_package(tmp_path / "bug/reproduce.py")
    assert (shown.returncode, shown.stderr) == (1, "") and "expected" in shown.stdout
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MENDED", "1")
        assert without_this_package(tmp_path / "bug/reproduce.py").returncode == 0


NEGATION = parse("g (float[2,3] x) => (float[2,3] y0) { y0 = Neg(x) }")


@pytest.mark.parametrize("form", [lambda y: y.tolist(), lambda y: y.astype(">f4")], ids=["lists", "big-endian"])
@pytest.mark.parametrize("sign", [-1, 1])
def test_results_are_judged_by_their_values(form, sign):
    ax.register_runtime("mine")(lambda model: lambda feeds: types.MappingProxyType({"y0": form(sign * feeds["x"])}))
    assert ax.compare(NEGATION, runtime="mine").ok == (sign == -1)


def test_a_fraction_does_not_pass_for_an_integer():
    ax.register_runtime("mine")(lambda model: lambda feeds: {"y": 3.5})
    assert not ax.compare(parse("g (float[3] x) => (int64 y) { y = Size(x) }"), runtime="mine").ok


def test_outputs_without_names_are_the_caller_s_mistake():
    ax.register_runtime("mine")(lambda model: lambda feeds: [-feeds["x"]])
    with pytest.raises(ax.AidgeError, match="must return a dict"):
        ax.compare(NEGATION, runtime="mine")


@pytest.mark.skipif(os.name == "nt", reason="it has no process groups")
def test_a_crash_is_no_hang_though_a_child_lives_on():
    def crash():
        if not os.fork():
            time.sleep(600)
        os._exit(3)

    report = ax.compare(NEGATION, runtime=wrapped(lambda model, nodes: crash))
    assert "crashes (exit status 3)" in report.first_fault.reason


@pytest.mark.skipif(os.name == "nt", reason="it has no process groups")
def test_a_runtime_that_holds_the_global_lock_ends_with_a_killed_check(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    code = f"""if True:
        import ctypes, os, subprocess, aidge_onnx as ax

        @ax.register_runtime("mine")
        def load(model):
            pipe = os.open({str(pipe)!r}, os.O_WRONLY)
            subprocess.Popen(["sleep", "120"], stdout=pipe)
            native = ctypes.PyDLL(None)
            native.write(pipe, b"!", 1)
            native.sleep(120)
            os.write(pipe, b"still here")

        ax.compare({DIGITS!r}, runtime="mine")"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment) as check, pipe.open("rb", 0) as written:
        assert written.read(1) == b"!"
        check.kill()
        assert written.read() == b""


SIGN = 1


class Scaling:
    factor = 1

    def __init__(self, model):
        self.output = model.graph.output[0].name

    @staticmethod
    def sign():
        return SIGN


class Negating(Scaling):
    def __init__(self, model, sign=-SIGN):
        super().__init__(model)
        self.own_sign = sign

    def __call__(self, feeds):
        return {self.output: self.sign() * self.own_sign * self.factor * feeds["x"]}


@pytest.mark.parametrize("factor", [1, 2])
def test_the_text_of_a_runtime_has_its_bases_and_present_values(factor, monkeypatch):
    monkeypatch.setattr(Scaling, "factor", factor)
    ax.register_runtime("mine")(Negating)
    assert ax.compare(NEGATION, runtime="mine", python=sys.executable).ok == (factor == 1)


def test_a_name_for_two_things_is_not_sent_as_one():
    def signed(SIGN):
        def load(model):
            return lambda feeds: {"y0": -SIGN * Scaling.sign() * feeds["x"]}

        return load

    ax.register_runtime("mine")(signed(-1))
    with pytest.raises(ax.AidgeError, match="'SIGN' stands for two things"):
        ax.compare(NEGATION, runtime="mine", python=sys.executable)
