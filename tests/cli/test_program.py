"""What all commands share: help, a light start, plain terminals, --timeout and Ctrl-C."""

import os
import pkgutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from tests.support.models import parse

COMMANDS = [module.name for module in pkgutil.iter_modules(cli.__path__) if not module.name.startswith("_")]
ENDLESS = """g (float x) => (float y) <bool yes = {1}> { t = Loop("", yes, x) <body = b (int64 i, bool c, float a) =>
    (bool d, float z) { d = Identity(c)  z = Neg(a) }>  y = Relu(t) }"""
RUNNING = {
    "bench": "",
    "check": "--html out.html",
    "convert": "-o out.onnx",
    "inspect": "--memory",
    "quantize": "--inputs x.npy -o out.onnx",
    "reduce": "-o out",
    "run": "-o out.npz",
}
STARTED = "import sys; print('started', file=sys.stderr, flush=True)"


@pytest.fixture
def start(tmp_path):
    """Starts the program in a folder that has endless.onnx and is also its place for temporary files.

    Workers share its standard error, so `communicate` returns only when none is left.
    """
    onnx.save(parse(ENDLESS), tmp_path / "endless.onnx")
    np.save(tmp_path / "x.npy", np.float32(1))
    (tmp_path / "started.py").write_text(STARTED)
    environment = os.environ | {"PYTHONPATH": str(Path(ax.__file__).parents[1]), "TMPDIR": str(tmp_path)}
    processes = []

    def start(line, **variables):
        command, pipes = [sys.executable, "-B", "-m", "aidge_onnx", *line.split()], subprocess.PIPE
        options = {"cwd": tmp_path, "env": environment | variables, "stdout": pipes, "stderr": pipes}
        # A background job inherits an ignored SIGINT, which a handler of its parent resets.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        processes.append(subprocess.Popen(command, **options))
        signal.signal(signal.SIGINT, before)
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


def leftovers(folder):
    return {path.name for path in folder.iterdir()} - {"endless.onnx", "x.npy", "started.py"}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_an_example(command, capsys):
    assert cli.invoke([*command.split(), "--help"]) == 0
    assert f"aidge-onnx {command}" in capsys.readouterr().out.split("Example")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("chek model.onnx", "Did you mean 'check'?"),
        ("model.onnx", "Begin with one of bench, check,"),
        ("run modle.onnx", "Did you mean 'model.onnx'?"),
        ("run model.onnx -o model.onnx", "is no model"),
    ],
)
def test_a_slip_gets_a_hint_and_costs_no_file(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), "model.onnx")
    assert cli.invoke(line.split()) == 2 and message in capsys.readouterr().err
    assert onnx.load("model.onnx") == model


def test_the_version(capsys):
    assert cli.invoke(["--version"]) == 0 and ax.__version__ in capsys.readouterr().out


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("import aidge_onnx.cli as c; c.invoke(['--help'])", {"numpy", "onnx", "rich", "onnxruntime", "llvmlite"}),
        ("import aidge_onnx as ax; ax.load_onnx, ax.export_onnx, ax.Scheduler", {"onnxruntime", "llvmlite"}),
    ],
)
def test_what_is_not_needed_is_not_imported(code, heavy):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    modules = subprocess.check_output(command, cwd=Path(ax.__file__).parents[1], text=True).split()
    assert "aidge_onnx" in modules and not heavy.intersection(modules)


@pytest.mark.parametrize(("command", "encoding"), [("check", "ascii"), ("inspect", "cp1252"), ("run", "ascii")])
def test_odd_names_on_a_plain_terminal(command, encoding, start, tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "[/b]名\x1b[2J"
    model.graph.output[0].name = model.graph.node[0].output[0] = "[red]é\n"
    onnx.save(model, tmp_path / "模型.onnx")
    process = start(f"{command} 模型.onnx", PYTHONIOENCODING=encoding)
    text = b"".join(process.communicate(timeout=120))
    assert process.returncode == 0 and b"[/b]" in text and b"\x1b" not in text


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_a_time_limit(command, start, tmp_path):
    process = start(f"{command} endless.onnx {RUNNING[command]} --timeout 2")
    assert b"did not end within 2 s" in process.communicate(timeout=60)[1]
    assert process.returncode == 2 and not leftovers(tmp_path)


def test_a_command_that_ends_in_time_shows_the_same(capsys):
    arguments = ["inspect", str(Path(__file__).parents[2] / "models" / "digits_cnn.onnx"), "--memory"]
    shown = [(cli.invoke(arguments + more), capsys.readouterr().out) for more in ([], ["--timeout", "100"])]
    assert shown[0] == shown[1] and "Peak" in shown[0][1]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
@pytest.mark.parametrize(
    ("line", "sign"),
    [
        ("run endless.onnx -o out.npz", b"Generated"),
        ("convert endless.onnx -o out.onnx", b"Generated"),  # within onnxruntime, and with a file half done
        ("convert endless.onnx -o out.onnx --timeout 100", b"Generated"),
        ("check endless.onnx endless.onnx --plugin started.py --jobs 1", b"started"),
    ],
)
def test_ctrl_c_leaves_no_file_and_no_worker(line, sign, start, tmp_path):
    process = start(line)
    for _ in range(2 if sign == b"started" else 1):  # the second is the worker's
        assert any(sign in text for text in process.stderr)
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=20)[1]
    assert process.returncode == 130 and b"Interrupted" in errors and b"Traceback" not in errors
    assert not leftovers(tmp_path)
