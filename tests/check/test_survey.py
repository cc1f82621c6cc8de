"""The survey, on runtimes and backends with planted faults."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from aidge_onnx.check.survey.surveying import choose_trials
from aidge_onnx.cli import invoke

RUNTIME = """
import os
import numpy as np
import aidge_onnx as ax

@ax.register_runtime("planted")
def load(model):
    from onnx.reference import ReferenceEvaluator
    evaluator, names = ReferenceEvaluator(model), [value.name for value in model.graph.output]

    def run(feeds):
        x = next(iter(feeds.values()))
        if x.dtype == np.float16:
            raise ax.UnsupportedError("no halves")
        if x.shape == (67,):
            os._exit(3)
        results = dict(zip(names, evaluator.run(None, feeds)))
        if x.dtype == np.int16:
            return {names[0]: x}
        if x.dtype != np.float32:
            return results
        return {name: np.where(np.isnan(y) | (abs(y) < 1e-38), np.float32(0), y) for name, y in results.items()}

    return run
"""
BACKEND = """
import os, time
import numpy as np
import aidge_onnx as ax

@ax.register_forward(ax.ops.ReLU, "mine", dtypes=["float32", "int16"])
def relu(op, x):
    if x.ndim == 6:
        raise ax.UnsupportedError("too many axes")
    if x.shape == (67,):
        os._exit(3)
    if x.shape == (1, 3, 5, 7):
        time.sleep(600)
    return x.copy() if x.dtype == np.int16 else np.asarray(np.fmax(x, 0))
"""


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)


def survey(folder, plugin, *arguments):
    (folder / "plugin.py").write_text(plugin)
    files = "--plugin", folder / "plugin.py", "-o", folder / "cases", "--junit", folder / "junit.xml"
    done = python("-m", "aidge_onnx", "survey", "--op", "Relu", "--json", *files, *arguments)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    document = json.loads(done.stdout)
    return document, {case["name"]: case["grade"] for case in document["cases"]}


def named(grades, grade):
    return {name for name, each in grades.items() if each == grade}


def test_a_runtime_is_graded_case_by_case(tmp_path):
    document, grades = survey(tmp_path, RUNTIME, "--runtime", "planted")
    assert named(grades, "wrong") == {"NaN", "relu with NaN", "int16"}  # flushing a subnormal is its right
    assert named(grades, "crashes") == {"the shape [67]"}
    assert named(grades, "unsupported") == {"float16"}
    assert document["operators"] == {"Relu": document["counts"]}
    assert document["counts"]["right"] == len(grades) - 5

    suite = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert suite.attrib == {"tests": str(len(grades)), "failures": "3", "errors": "1", "skipped": "1"}
    assert [case.get("name") for case in suite.iterfind(".//testcase[error]")] == ["the shape [67]"]

    cases = {folder.name: folder for folder in (tmp_path / "cases").iterdir()}
    assert cases.keys() == {"Relu-values-nonfinite", "Relu-trap-nonfinite", "Relu-trap-off", "Relu-trap-crash"}
    assert "expected 0" in python(cases["Relu-trap-off"] / "reproduce.py").stdout
    assert python(cases["Relu-trap-crash"] / "reproduce.py").returncode == 3


@pytest.mark.thorough
def test_a_backend_gets_no_credit_for_the_reference_and_loses_one_case_to_a_crash_or_a_hang(tmp_path):
    document, grades = survey(tmp_path, BACKEND, "--backend", "mine", "--op", "Abs", "--patience", "1")
    assert named(grades, "wrong") == {"NaN", "relu with NaN", "int16"}
    assert named(grades, "crashes") == {"the shape [67]", "the shape [1, 3, 5, 7]"}
    assert {"float64", "int64", "int8", "the shape [2, 1, 2, 1, 2, 3]"} < named(grades, "unsupported")
    assert {"relu", "infinities", "its operand is read after it"} < named(grades, "right")
    assert [grade for grade, count in document["operators"]["Abs"].items() if count] == ["unsupported"]
    shown = python(tmp_path / "cases" / "Relu-trap-off" / "reproduce.py")
    assert (shown.returncode, "expected 0" in shown.stdout) == (1, True), shown.stderr


@pytest.mark.thorough
def test_our_kernels_pass_every_trap(backend, capsys):
    operators = [word for name in ("Relu", "LeakyRelu", "Slice", "Cast") for word in ("--op", name)]
    status, text = invoke(["survey", "--backend", backend, *operators]), capsys.readouterr().out
    assert status == 0, text
    assert re.search(r"^Slice +\d\d ", text, re.MULTILINE)


def test_a_backend_that_runs_nothing_does_not_pass(tmp_path):
    (tmp_path / "plugin.py").write_text(BACKEND)
    done = python("-m", "aidge_onnx", "survey", "--plugin", tmp_path / "plugin.py", "--backend", "mine", "--op", "Abs")
    assert (done.returncode, "NOTHING COMPARED: 0 right" in done.stdout) == (2, True)


def test_what_has_no_answer_is_left_out(capsys):
    assert invoke(["survey", "--backend", "reference", "--op", "Bernoulli", "--json"]) == 2
    assert {case["grade"] for case in json.loads(capsys.readouterr().out)["cases"]} == {"left out"}


def test_trials_are_valid_models_and_follow_the_seed_alone():
    def contents(trials):
        return [(t.name, t.model.SerializeToString(), [x.tobytes() for x in t.feeds.values()]) for t in trials]

    chosen = choose_trials(["Slice", "Cast", "Gemm", "Relu", "LeakyRelu"])
    for trials in chosen.values():
        assert len({trial.name for trial in trials}) == len(trials)
        for trial in trials:
            onnx.checker.check_model(trial.model, full_check=True)
    assert contents(chosen["Gemm"]) == contents(choose_trials(["Gemm"])["Gemm"])
    assert contents(chosen["Gemm"]) != contents(choose_trials(["Gemm"], seed=1)["Gemm"])
    assert {trial.model.opset_import[0].version for trial in chosen["Slice"] if trial.family == "opset"} == {7, 10, 11}
    assert any(np.isnan(x).any() for trial in chosen["Gemm"] for x in trial.feeds.values())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--runtime", "onnxruntime", "--op", "leakyReLU"], "nearest names: LeakyRelu"),
        (["--runtime", "opencvv"], "Did you mean 'opencv'"),
        (["--backend", "cpuu"], "Did you mean 'cpu'"),
        (["--backend", "cpu", "--precision", "half"], "no precision 'half'"),
        ([], "either --runtime or --backend"),
        (["--backend", "cpu", "--runtime", "opencv"], "either --runtime or --backend"),
        (["--backend", "cpu", "-o", "tests"], "not an empty folder"),
    ],
)
def test_bad_input(arguments, words, capsys):
    assert invoke(["survey", *arguments]) == 2
    assert words in capsys.readouterr().err


def test_a_provider_is_not_ignored_beside_a_backend(capsys):
    assert invoke(["survey", "--backend", "cpu", "--provider", "cuda", "--op", "Relu"]) == 2
    assert "--provider is for the runtime" in capsys.readouterr().err


@pytest.mark.thorough
def test_onnxruntime_is_not_blamed_for_its_interface_or_its_rounding(capsys):
    assert invoke(["survey", "--runtime", "onnxruntime", "--op", "Cast", "--op", "DFT"]) == 0, capsys.readouterr().out
