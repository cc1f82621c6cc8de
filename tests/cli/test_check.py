"""The commands check, run and reduce."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import cli
from aidge_onnx.check.batch import find_jobs
from aidge_onnx.inputs.source import InputSource
from aidge_onnx.system import plugins
from aidge_onnx.system.scratch import scratch_folder
from tests.support.faults import WRONG_SLOPE, chain
from tests.support.models import assert_same, parse, run_ort


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, scratch_registry):
    """Runs a command in a folder that has chain.onnx, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    onnx.save(chain(), "chain.onnx")
    for backend in ("cpu", "reference"):
        Path(f"wrong_{backend}.py").write_text(WRONG_SLOPE.format(backend=backend))
    yield lambda line: (cli.invoke(line.split()), *capsys.readouterr())
    plugins.IMPORTED.clear()


def test_check_passes_and_says_which_inputs_it_chose(command):
    status, out, err = command("check chain.onnx")
    assert status == 0 and out.startswith("PASS  chain.onnx: 6 nodes") and "'x': uint8[1,64]" in err


def test_a_wrong_kernel_from_a_plugin_is_named(command, backend):
    status, out, _ = command(f"check chain.onnx --backend {backend} --plugin wrong_{backend}.py --html report.html")
    assert status == 1 and "First fault: leaky" in out and "negative_slope=0.1" in out and "did not run" not in out
    assert "First fault: leaky" in Path("report.html").read_text("utf-8")


def test_a_kernel_that_was_passed_over_is_mentioned(command):
    status, out, _ = command("check chain.onnx --backend reference --plugin wrong_cpu.py")
    assert status == 0 and "wrong_slope for LeakyReLU did not run. It needs --backend cpu" in out


def test_saved_inputs_replay_the_same_check(command):
    first = command("check chain.onnx --json --seed 3 --shape n=2 --save-inputs in.npz")[1]
    assert json.loads(first)["inputs"] == {"x": "uint8[2,64]"}
    assert command("check chain.onnx --json --inputs in.npz")[1] == first


def test_strict_and_nothing_compared(command):
    onnx.save(parse("g (float[2] x) => (float[2] y) { r = RandomNormalLike(x)  y = Neg(r) }"), "partly.onnx")
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }"), "random.onnx")
    lines = "check partly.onnx", "check partly.onnx --strict", "check random.onnx"
    assert [command(line)[0] for line in lines] == [0, 1, 2]


def test_against_another_file(command):
    other = chain()
    other.graph.node[3].attribute[0].f = 0.2
    onnx.save(other, "other.onnx")
    status, out, _ = command("check chain.onnx --against other.onnx")
    assert status == 1 and "First fault: leaky" in out and "the files part here" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check missing.onnx", "missing.onnx"),
        ("check empty", "a folder with no .onnx file"),
        ("check chain.onnx --inputs missing.npz", "Cannot read the inputs in 'missing.npz'"),
        ("check chain.onnx --rtol -1", "not negative"),
        ("check chain.onnx --backend gpu", "no backend named 'gpu'"),
        ("check chain.onnx chain.onnx --html page.html", "for one model"),
        ("check unknown.onnx --inputs missing.npz", "unsupported operators"),
        ("run unknown.onnx --inputs missing.npz", "unsupported operators"),
        ("run chain.onnx --shape x=1,63", "must be uint8[n,64]"),
        ("reduce chain.onnx -o case", "nothing to reduce"),
        ("reduce chain.onnx -o .", "not an empty folder"),
    ],
)
def test_what_cannot_be_done_gets_a_message_and_status_2(command, line, message):
    Path("empty").mkdir()
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = mine.Odd(x) }", domains={"mine": 1}), "unknown.onnx")
    status, out, err = command(line)
    assert (status, out) == (2, "") and message in err


def test_run_shows_and_saves_the_outputs(command):
    status, out, _ = command("run chain.onnx --save-inputs in.npz -o out.npz")
    assert status == 0 and "float16[1,30]" in out
    assert_same([np.load("out.npz")["y"]], run_ort("chain.onnx", dict(np.load("in.npz"))), 1e-3)


def test_reduce_writes_a_script_that_shows_the_fault(command):
    status, out, _ = command("reduce chain.onnx --backend reference --plugin wrong_reference.py -o case")
    assert status == 0 and "1 node (1 fault)" in out
    environment = os.environ | {"PYTHONPATH": str(Path(ax.__file__).parents[1])}
    shown = subprocess.run(
        [sys.executable, "reproduce.py"], cwd="case", env=environment, capture_output=True, text=True
    )
    assert shown.returncode == 1 and "First fault: leaky" in shown.stdout


def test_in_a_folder_of_models_a_crash_costs_one_row(command):
    Path("zoo").mkdir()
    shutil.copy("chain.onnx", "zoo/faulty.onnx")
    for name, op_type in (("crashing", "Abs"), ("right", "Neg")):
        onnx.save(parse(f"g (float[2] x) => (float[2] y) {{ y = {op_type}(x) }}"), f"zoo/{name}.onnx")
    kernel = "ax.register_forward(ax.ops.Abs, 'reference')(lambda op, x: os._exit(9))"
    Path("crash.py").write_text(f"import os, aidge_onnx as ax\nprint('chatter')\n{kernel}")
    status, out, _ = command(
        "check zoo --backend reference --plugin crash.py --plugin wrong_reference.py --junit r.xml"
    )
    assert status == 1 and "1 passed, 1 failed, 1 could not be done" in out and "first at leaky" in out
    cases = ElementTree.parse("r.xml").findall("testsuite/testcase")
    assert [case[0].tag for case in cases] == ["error", "failure", "system-out"]
    assert "crashed (exit status 9)" in cases[0][0].get("message")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.onnx", "Cannot read 'missing.onnx'"),
        ("empty", "no .onnx file"),
        ("chain.onnx --inputs missing.npz", "missing.npz"),
        ("chain.onnx --timeout 1e-9", "did not end within"),
        ("chain.onnx chain.onnx", "for one model"),
        ("chain.onnx --plugin missing.py", None),
        ("chain.onnx --seed many", None),
        ("chain.onnx --no-such-option", None),
    ],
)
def test_an_error_leaves_no_earlier_report(command, line, message):
    Path("empty").mkdir()
    assert command("check chain.onnx --junit r.xml --html r.html")[0] == 0
    assert command(f"check {line} --junit r.xml --html r.html")[0] == 2 and not Path("r.html").exists()
    if message:
        assert message in ElementTree.parse("r.xml").find("testsuite/testcase/error").get("message")
    else:
        assert not Path("r.xml").exists()


@pytest.mark.parametrize(
    "line",
    [
        "--html in.json",
        "in.json --junit in.json",
        "chain.onnx --inputs x=in.json --html ./in.json",
        "chain.onnx --html chain.onnx",
        "chain.onnx --junit in.json --help",
        "--junit in.json --bakend cpu",
        "chain.onnx --junit in.json --html in.json",
    ],
)
def test_a_slip_with_a_report_costs_no_file(command, line):
    Path("in.json").write_text("[1]")
    assert command(f"check {line}")[0] == (0 if "--help" in line else 2)
    assert Path("in.json").read_text() == "[1]" and onnx.load("chain.onnx") == chain()


@pytest.mark.parametrize(
    "line",
    ["check --html", "check --save-inputs", "run -o", "convert -o", "inspect --draw", "bench --trace"],
)
def test_no_output_takes_the_place_of_the_weights(command, line):
    ax.export_onnx(
        ax.load_onnx(parse("g (float[512] x) => (y) { y = Add(x, w) }", w=np.ones(512, "f"))),
        "m.onnx",
        external_data=True,
    )
    weights = Path("m.onnx.data").read_bytes()
    assert command(f"{line} m.onnx.data m.onnx")[0] == 2
    assert Path("m.onnx.data").read_bytes() == weights


def test_a_folder_stands_for_all_its_models_and_data_but_not_for_what_a_kill_left(command):
    for folder in "zoo/case/test_data_set_1", "zoo/.hidden":
        Path(folder).mkdir(parents=True)
    np.savez("zoo/case/inputs.npz")
    Path("zoo/broken.onnx").symlink_to("nowhere")
    with scratch_folder(Path("zoo")) as private:
        for model in "zoo/case/model.onnx", "zoo/.hidden/A.ONNX", private / "half.onnx":
            shutil.copy("chain.onnx", model)
        jobs = find_jobs(["zoo"], InputSource())
    assert [(Path(job.model).name, Path(job.sample).name) for job in jobs] == [
        ("A.ONNX", "generated"),
        ("broken.onnx", "generated"),
        ("model.onnx", "inputs.npz"),
        ("model.onnx", "test_data_set_1"),
    ]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_row_reaches_a_pipe_while_the_next_check_still_runs(command, stream):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Abs(x) }"), "waiting.onnx")
    Path("wait.py").write_text(
        "import os, time, aidge_onnx as ax\n"
        "@ax.register_forward(ax.ops.Abs, 'reference')\n"
        "def wait(op, x):\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
        "    return abs(x)"
    )
    line = "-m aidge_onnx check chain.onnx waiting.onnx --jobs 1 --timeout 60 --backend reference --plugin wait.py"
    line += " --json" * (stream == "stderr")
    with subprocess.Popen([sys.executable, *line.split()], text=True, **{stream: subprocess.PIPE}) as process:
        heading, row = (getattr(process, stream).readline().split() for _ in range(2))
        Path("go").touch()
        process.communicate()
    assert heading == ["verdict", "model", "inputs", "seconds", "result"]
    assert row[:3] == ["PASS", "chain.onnx", "generated"] and process.returncode == 0
