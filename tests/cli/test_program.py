"""What all commands share: help, a light start, plain terminals, closed pipes, --timeout and signals."""

import os
import pkgutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from tests.support.models import parse

COMMANDS = [each.name.replace("_", "-") for each in pkgutil.iter_modules(cli.__path__) if not each.name.startswith("_")]
ENDLESS = """g (float x) => (float y) <bool yes = {1}> { t = Loop("", yes, x) <body = b (int64 i, bool c, float a) =>
    (bool d, float z) { d = Identity(c)  z = Neg(a) }>  y = Relu(t) }"""
RUNNING = {
    "bench": "",
    "check": "--html out.html",
    "convert": "-o out.onnx",
    "export-c": "-o out",
    "inspect": "--memory",
    "quantize": "--inputs x.npy -o out.onnx",
    "reduce": "-o out",
    "run": "-o out.npz",
    "survey": "--backend cpu",
}
# The program imports a plugin first, and then each of its workers does.
PRELUDE = """import os, signal, sys, threading
in_worker, os.environ["IMPORTED"] = "IMPORTED" in os.environ, "1"
def stall():
    print("stalled", file=sys.stderr, flush=True)
    threading.Event().wait()
def stall_deaf():  # as native code does
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    stall()
def before_publishing(act):
    sys.addaudithook(lambda event, arguments: event == "shutil.copymode" and act())
"""
PLUGINS = {
    "stall_worker.py": "in_worker and stall()",
    "stall_writing.py": "before_publishing(stall)",
    "stall_deaf.py": "before_publishing(stall_deaf)",
    "crash_writing.py": "before_publishing(lambda: os._exit(9))",
    "hang_up.py": "os.kill(os.getpid(), signal.SIGHUP)",
    "wrong.py": "import aidge_onnx as ax; ax.register_forward(ax.ReLU, 'cpu')(lambda op, x: x + 1)",
}
posix = pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")


@pytest.fixture
def start(tmp_path):
    """Starts the program in a folder that has models and plugins, and is also its place for temporary files.

    Workers share its standard error, so `communicate` returns only when none is left.
    """
    onnx.save(parse(ENDLESS), tmp_path / "endless.onnx")
    onnx.save(parse("g (float x) => (float y) { y = Relu(x) }"), tmp_path / "relu.onnx")
    np.save(tmp_path / "x.npy", np.float32(1))
    for name, code in PLUGINS.items():
        (tmp_path / name).write_text(PRELUDE + code)
    environment = os.environ | {"PYTHONPATH": str(Path(ax.__file__).parents[1]), "TMPDIR": str(tmp_path)}
    processes = []

    def start(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, ignored=(), **variables):
        command = [sys.executable, "-B", "-m", "aidge_onnx", *line.split()]
        options = {"cwd": tmp_path, "env": environment | variables, "stdout": stdout, "stderr": stderr}
        # A process inherits the signals that its parent ignores, as a background job or nohup does.
        numbers = [number for number in signal.Signals if number.name in ("SIGINT", "SIGHUP")]
        before = {n: signal.signal(n, signal.SIG_IGN if n in ignored else signal.default_int_handler) for n in numbers}
        processes.append(subprocess.Popen(command, **options))
        for number, handler in before.items():
            signal.signal(number, handler)
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


def leftovers(folder):
    return {path.name for path in folder.iterdir()} - {"endless.onnx", "relu.onnx", "x.npy", *PLUGINS}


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
    text = b"".join(process.communicate())
    assert process.returncode == 0 and b"[/b]" in text and b"\x1b" not in text


@pytest.mark.thorough
@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_a_time_limit(command, start, tmp_path):
    model = "" if command == "survey" else "relu.onnx"
    process = start(f"{command} {model} {RUNNING[command]} --plugin stall_worker.py --timeout 0.1")
    assert b"did not end within 0.1 s" in process.communicate()[1]
    assert process.returncode == 2 and not leftovers(tmp_path)


def test_a_command_that_ends_in_time_shows_the_same(capsys):
    arguments = ["inspect", str(Path(__file__).parents[2] / "models" / "digits_cnn.onnx"), "--memory"]
    shown = [(cli.invoke(arguments + more), capsys.readouterr().out) for more in ([], ["--timeout", "1e6"])]
    assert shown[0] == shown[1] and "Peak" in shown[0][1]


@pytest.mark.thorough
@posix
@pytest.mark.parametrize(
    ("name", "line", "sign"),
    [
        ("SIGINT", "run endless.onnx -o out.npz", b"Generated"),
        ("SIGINT", "check relu.onnx relu.onnx relu.onnx --plugin stall_worker.py --jobs 2", b"stalled"),
        ("SIGINT", "convert relu.onnx -o x.npy --plugin stall_deaf.py", b"stalled"),
        ("SIGTERM", "convert endless.onnx -o out.onnx", b"Generated"),
        ("SIGTERM", "run relu.onnx -o x.npy --plugin stall_writing.py", b"stalled"),
        ("SIGHUP", "convert relu.onnx -o x.npy --plugin stall_writing.py --timeout 1e6", b"stalled"),
    ],
)
def test_a_signal_leaves_no_file_and_no_worker(name, line, sign, start, tmp_path):
    process = start(line)
    assert any(sign in text for text in process.stderr)
    process.send_signal(number := getattr(signal, name))
    errors = process.communicate()[1]
    assert process.returncode == 128 + number and b"Interrupted" in errors and b"Traceback" not in errors
    assert not leftovers(tmp_path) and np.load(tmp_path / "x.npy") == 1


@posix
def test_a_hangup_that_was_to_be_ignored_is_ignored(start):
    process = start("inspect relu.onnx --plugin hang_up.py", ignored=[signal.SIGHUP])
    assert b"Relu" in process.communicate()[0] and process.returncode == 0


def test_a_worker_clears_up_when_the_program_is_killed(start, tmp_path):
    process = start("run relu.onnx --save-inputs x.npy --plugin stall_writing.py --timeout 1e6")
    assert any(b"stalled" in text for text in process.stderr) and leftovers(tmp_path)
    process.kill()
    process.communicate()
    assert not leftovers(tmp_path)


def test_the_program_clears_up_when_a_worker_crashes(start, tmp_path):
    process = start("run relu.onnx --save-inputs x.npy --plugin crash_writing.py --timeout 1e6")
    assert b"crashed (exit status 9)" in process.communicate()[1]
    assert process.returncode == 2 and not leftovers(tmp_path)


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGKILL", -9)])
@posix
def test_a_stopped_check_leaves_no_earlier_report(name, status, start, tmp_path):
    for report in "r.xml", "r.html":
        (tmp_path / report).write_text("passed")
    process = start("check relu.onnx --junit r.xml --html r.html --plugin stall_worker.py --timeout 1e6")
    assert any(b"stalled" in text for text in process.stderr)
    process.send_signal(getattr(signal, name))
    process.communicate()
    assert process.returncode == status and leftovers(tmp_path) == {"r.xml"}
    assert '<error message="The check was interrupted' in (tmp_path / "r.xml").read_text()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("line", "status", "files"),
    [
        ("--help", 0, ""),
        ("run missing.onnx", 2, ""),
        ("check relu.onnx --html r.html --junit r.xml --plugin wrong.py", 1, "r.html r.xml"),
        ("check relu.onnx relu.onnx --backend reference --junit r.xml", 0, "r.xml"),
        ("run relu.onnx --backend reference -o out.npz --timeout 1e6", 0, "out.npz"),
    ],
)
def test_a_closed_pipe_changes_neither_the_files_nor_the_status(line, status, files, start, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    process = start(line, stdout=writing, stderr=writing)
    os.close(writing)
    assert process.wait() == status and leftovers(tmp_path) == set(files.split())


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /dev/full")
def test_output_that_is_lost_to_a_full_disk_is_an_error(start):
    with Path("/dev/full").open("wb") as full:
        process = start("--version", stdout=full)
    assert b"Cannot write to standard output: No space" in process.communicate()[1] and process.returncode == 2
