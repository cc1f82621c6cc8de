"""The proof of an export: by the command, by `check --runtime`, and from what a board prints."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx import ops
from aidge_onnx.check.reduce import reduce
from aidge_onnx.cli import invoke
from aidge_onnx.core.types import TensorType
from aidge_onnx.errors import InputError
from aidge_onnx.export_c.exporting import translate
from aidge_onnx.export_c.proof.proving import prove
from aidge_onnx.export_c.proof.running import ProgramError, run_example, shown_tensors
from aidge_onnx.export_c.proof.targets import host
from tests.support.c_programs import SANITIZED, STRICT, board, compile_c, find
from tests.support.faults import noise
from tests.support.models import parse

ROOT = Path(__file__).parents[2]
X = {"x": noise(1, 4, 4, 4)}
WRONG_LIBRARY = "-Dtanhf=sinf"


@pytest.fixture(autouse=True)
def quick_builds(monkeypatch):
    monkeypatch.setenv("CC", find("gcc"))
    monkeypatch.setenv("CFLAGS", shlex.join(STRICT))


def model(last="Tanh"):
    text = f"""g (float[1,4,4,4] x) => (float[1,4,4,4] y) {{
        [conv] c = Conv<pads=[1,1,1,1]>(x, w)  [relu] r = Relu(c)  [depthwise] d = Conv<pads=[1,1,1,1], group=4>(r, v)
        [act] t = {last}(d)  [mix] m = Conv(t, u)  [add] y = Add(m, r) }}"""
    return parse(text, w=noise(4, 4, 3, 3, seed=1) / 4, v=noise(4, 1, 3, 3, seed=2) / 2, u=noise(4, 4, 1, 1, seed=3))


@pytest.fixture
def path(tmp_path):
    onnx.save(model(), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


def faults(report):
    assert report.conclusive
    return [node.label for node in report.faults]


def make(folder, *arguments):
    done = subprocess.run([find("make"), "-s", *arguments], cwd=folder / "example", capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def planted(network, old, new):
    kernels = network.files["net_kernels.h"]
    assert old in kernels
    return replace(network, files={**network.files, "net_kernels.h": kernels.replace(old, new)})


def test_the_command_proves_its_work(path, tmp_path, capsys):
    assert invoke(["export-c", path, "-o", str(tmp_path / "c"), "--must-verify"]) == 0
    assert re.search(r"PASS .*6 nodes .*100% checked\nOurs is the C, built by gcc \d", capsys.readouterr().out)
    assert sorted(file.name for file in (tmp_path / "c/example").iterdir()) == [
        "Makefile",
        "board.c",
        "board.ld",
        "main.c",
    ]


def test_the_command_names_the_node_that_is_wrong(path, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CFLAGS", WRONG_LIBRARY)
    assert invoke(["export-c", path, "-o", str(tmp_path / "c"), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["check"]["first_fault"]["label"] == "act"


@pytest.mark.parametrize(("options", "status"), [([], 0), (["--must-verify"], 2)])
def test_the_command_says_that_it_found_no_compiler(options, status, path, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert invoke(["export-c", path, "-o", str(tmp_path / "c"), *options]) == status
    assert "not verified: No C compiler was found" in capsys.readouterr().out
    assert (tmp_path / "c/net.c").exists()


def test_a_compiler_that_builds_nothing_is_not_held_against_the_c(path, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-no-such-flag")
    assert invoke(["export-c", path, "-o", str(tmp_path / "c")]) == 0
    assert re.search("not verified: gcc cannot build an empty program.*-no-such-flag", capsys.readouterr().out)


def test_c_that_does_not_build_is_an_error():
    with pytest.raises(ProgramError, match=r"gcc failed.*net_kernels\.h"):
        prove(model(), planted(translate(ax.load_onnx(model())), "tanhf(x)", "tanhf(x"), host(), X)


def test_it_is_the_real_arena_that_is_judged():
    """Each node is right alone, but a result is overwritten before its last reader."""
    network = translate(ax.load_onnx(model()))
    offsets = dict(re.findall(r'TRACE\("\d_(\w)", "float32", (AT\(float, \d+\))', network.files["net.c"]))
    before, comment, rest = network.files["net.c"].partition(": mix")
    overlapping = before + comment + rest.replace(offsets["m"], offsets["r"])
    report = prove(model(), replace(network, files={**network.files, "net.c": overlapping}), host(), X)
    assert faults(report) == ["add"]


def test_an_output_is_judged_where_the_caller_gets_it():
    """It is computed in the arena with its channels last, and the copy from there is wrong."""
    proto = parse("g (float[1,1,4,4] x) => (float[1,2,3,3] y) { [conv] y = Conv(x, w) }", w=noise(2, 1, 2, 2))
    network = planted(translate(ax.load_onnx(proto)), "y[at.y] = x[at.a]", "y[at.y] = x[at.y]")
    assert faults(prove(proto, network, host(), {"x": noise(1, 1, 4, 4)})) == ["conv"]


def test_the_build_that_does_not_trace_is_judged_too():
    network = translate(ax.load_onnx(model()))
    network = planted(
        network, "#include <string.h>", "#include <string.h>\n#ifndef NET_TRACE\n#define tanhf sinf\n#endif"
    )
    with pytest.raises(ProgramError, match="other outputs"):
        prove(model(), network, host(), X)


@pytest.mark.thorough
@pytest.mark.parametrize("place", ["host", "board"])
def test_every_dtype_arrives_bit_for_bit(place):
    target = board(*STRICT) if place == "board" else replace(host(), linking=SANITIZED)
    random, names = np.random.default_rng(0), ["int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]
    feeds = {name: random.integers(0, 256, (5, 7 * np.dtype(name).itemsize), np.uint8).view(name) for name in names}
    feeds |= {"truth": np.eye(2, dtype=bool), "scalar": np.array(-0.0, np.float32), "empty": np.zeros((0, 2), np.int8)}
    graph = ax.Graph()
    graph.inputs = [graph.new_value(name, TensorType(x.dtype, x.shape)) for name, x in feeds.items()]
    graph.outputs = [graph.add_node(ops.Transpose(), [x], [f"{x.name}.T"]).results[0] for x in graph.inputs]
    network = translate(graph)
    shown = shown_tensors(network, target, feeds)
    assert {name: shown[f"{name}.T"].tobytes() for name in feeds} == {name: x.T.tobytes() for name, x in feeds.items()}


def test_an_error_of_the_network_is_told():
    graph = ax.load_onnx(parse("g (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"))
    with pytest.raises(ProgramError, match="layer 1 met an index out of range"):
        run_example(translate(graph), host(), {"x": noise(3), "i": np.int64([3])})


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    ax.export_c(ax.load_onnx(model()), folder := tmp_path_factory.mktemp("c"))
    return make(folder, "run", "TRACE=1", "CFLAGS=-Werror").decode()


LOGS = {
    "board.log": str.encode,
    "minicom.cap": lambda text: (
        b"\xff\x00booting\r\n" + re.sub("(?m)^", "[12:00:01] ", text).replace("\n", "\r\n").encode()
    ),
    "powershell.txt": lambda text: text.encode("utf-16"),
    "twice.txt": lambda text: (text[len(text) // 2 :] + text).encode(),
    "chatter": lambda text: text.replace("\n#data", "\nwifi: connected\n#data").encode(),
}


@pytest.mark.parametrize("name", LOGS)
def test_a_log_is_read_as_terminals_save_it(name, log, tmp_path):
    (tmp_path / name).write_bytes(LOGS[name](log))
    report = ax.compare(model(), dump=tmp_path / name)
    assert report.passes(strict=True) and report.compared == 6


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: text.rindex("#end") - 30], "'6_y' .* is cut short"),
        (lambda text: re.sub("#data .", "#data ", text, count=1), "'0_x' .* was damaged"),
        (lambda text: re.sub("#data (.)", lambda m: f"#data {int(m[1] == '0')}", text, count=1), "was damaged"),
        (lambda text: text.replace("[1,4,4,4]", "[9999999999,9999999999]"), "was damaged"),
        (lambda text: text + "#tensor 0_x int8 []\n#data 00\n#end 00920061\n", "from two runs"),
        (lambda text: text[text.rindex("out_y") :], "TRACE=1"),
    ],
)
def test_a_damaged_log_is_refused_and_not_taken_for_a_fault(damage, message, log, tmp_path):
    (tmp_path / "board.log").write_text(damage(log))
    with pytest.raises(InputError, match=message):
        ax.compare(model(), dump=tmp_path / "board.log")


def test_a_layer_in_another_layout_is_not_excused():
    network = translate(ax.load_onnx(model()))
    as_it_lies = re.sub(r"\{\d+, 1, 16, 4\}", "{64, 16, 4, 1}", network.files["net.c"])
    assert as_it_lies != network.files["net.c"]
    assert faults(prove(model(), replace(network, files={**network.files, "net.c": as_it_lies}), host(), X))


FAULTS = {
    "the halves of a pair are mixed up": (
        "__smlatt(inputs.odd, weights.odd",
        "__smlabt(inputs.odd, weights.odd",
        ["depthwise"],
    ),
    "the padding is not cleared": ("second.rows * second.columns < taps", "0", ["conv"]),
    "it rounds down": ("(halves + 1) >> 1", "halves >> 1", ["conv", "depthwise", "mix"]),
}


@pytest.mark.thorough
@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_a_planted_fault_is_pinned_from_what_the_board_prints(fault, tmp_path, capsys):
    board()
    old, new, guilty = FAULTS.get(fault, ("", "", []))
    quantized = ax.quantize(
        ax.load_onnx(model()), [{"x": noise(1, 4, 4, 4, seed=i)} for i in range(8)], scheme="affine"
    )
    ax.export_onnx(quantized, path := str(tmp_path / "int8.onnx"))
    assert invoke(["export-c", path, "-o", str(tmp_path)]) == 0
    kernels = tmp_path / "net_kernels.h"
    assert old in kernels.read_text()
    kernels.write_text(kernels.read_text().replace(old, new))
    (tmp_path / "board.log").write_bytes(make(tmp_path, "board", "TRACE=1"))
    capsys.readouterr()
    assert invoke(["check", path, "--dump", str(tmp_path / "board.log"), "--json"]) == bool(guilty)
    nodes = json.loads(capsys.readouterr().out)["nodes"]
    assert [node["label"] for node in nodes if node["verdict"] == "fault"] == [f"{name}/Conv" for name in guilty]


@pytest.mark.thorough
def test_the_board_counts_instructions_and_stack():
    network = translate(ax.load_onnx(parse("g (float[1] x) => (float[1] y) { y = Relu(x) }")))
    laps = 400_000_000  # more instructions than the board's timer counts before it starts anew
    source = f"""#include "net.h"
    int net_run(void *arena, const float *x, float *y) {{
        volatile char stack[1000];
        int left = {laps};
        stack[0] = 0;
        __asm__ volatile("1: subs %0, #1; bne 1b" : "+r"(left) : : "cc");
        return stack[0];
    }}"""
    printed = run_example(replace(network, files={**network.files, "net.c": source}), board(), {"x": noise(1)})
    assert abs(int(printed.field("instructions")) - 2 * laps) < 200
    assert 1000 <= int(printed.field("stack")) < 1200


@pytest.mark.thorough
def test_a_crash_on_the_board_and_a_model_too_large_for_it_are_told():
    network = translate(ax.load_onnx(model()))
    with pytest.raises(ProgramError, match="the processor took a fault"):
        run_example(planted(network, "tanhf(x)", "(__builtin_trap(), x)"), board(), X)
    large = translate(ax.load_onnx(parse("g (float[3000000] x) => (float[3000000] y) { y = Relu(x) }")))
    with pytest.raises(ax.UnsupportedError, match="do not fit"):
        run_example(large, board(), {"x": np.zeros(3_000_000, np.float32)})


@pytest.mark.thorough
def test_the_runtime_runs_the_whole_program_once(monkeypatch):
    monkeypatch.setenv("CFLAGS", WRONG_LIBRARY)
    report = ax.compare(model(), X, runtime="c")
    assert faults(report) == ["act"] and report.ran_whole
    assert {node.backend for node in report.nodes} == {"c"}
    assert report.nodes[0].group == ("conv", "relu")


@pytest.mark.thorough
def test_the_runtime_on_the_board(monkeypatch):
    board()
    assert ax.compare(ROOT / "models/digits_cnn.onnx", runtime="cortex-m4").passes(strict=True)
    monkeypatch.setenv("BOARD_CFLAGS", WRONG_LIBRARY)
    assert faults(ax.compare(model(), X, runtime="cortex-m4")) == ["act"]


@pytest.mark.thorough
def test_where_the_whole_does_not_run_the_nodes_are_tried_alone(monkeypatch, tmp_path):
    proto = parse("g (float[3,3] x) => (float y) { [act] t = Tanh(x)  [det] y = Det(t) }")
    report = ax.compare(proto, runtime="c")
    assert [node.reason.partition(":")[0] for node in report.nodes] == ["", "unsupported by the runtime"]
    assert not report.passes(strict=True)
    (tmp_path / "crash.h").write_text("#include <math.h>\n#define tanhf(x) (__builtin_trap(), x)\n")
    monkeypatch.setenv("CFLAGS", shlex.join(["-include", str(tmp_path / "crash.h")]))
    (fault,) = ax.compare(model(), X, runtime="c").faults
    assert fault.label == "act" and "The program failed" in fault.reason


@pytest.mark.thorough
def test_a_fault_is_reduced_to_a_case(monkeypatch, tmp_path):
    monkeypatch.setenv("CFLAGS", WRONG_LIBRARY)
    case = reduce(model(), X, runtime="c")
    assert [node.name for node in case.model.graph.node] == ["act"]
    case.save(tmp_path / "bug")
    statuses = []
    for flags in WRONG_LIBRARY, "-O1":
        monkeypatch.setenv("CFLAGS", flags)
        done = subprocess.run([sys.executable, tmp_path / "bug/reproduce.py"], capture_output=True, text=True)
        statuses.append((done.returncode, done.stderr))
    assert statuses == [(1, ""), (0, "")]


@pytest.mark.thorough
def test_a_missing_toolchain_is_named_with_the_way_out(path, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert invoke(["check", path, "--runtime", "cortex-m4"]) == 2
    assert re.search("start: arm-none-eabi-gcc is not installed.*apt-get install", capsys.readouterr().err)


@pytest.mark.thorough
def test_the_manual_s_way_from_a_float_model_to_a_verified_board(tmp_path, monkeypatch, capsys):
    board()
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/c.md").read_text(encoding="utf-8").partition("## Exporting")[0]
    for language, code in re.findall(r"^```(python|console)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(code, {})
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", code, re.MULTILINE):
            program, *arguments = shlex.split(command)
            if program == "aidge-onnx":
                assert invoke(arguments) == 0, command
                printed = capsys.readouterr().out
            else:
                printed = subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout
            assert set(map(_wording, shown.splitlines())) - {"...", ""} <= set(map(_wording, printed.splitlines()))
    (tmp_path / "firmware.c").write_text(re.findall(r"^```c\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[0])
    compile_c(tmp_path, "-std=c11", "-Idigits", "-c", "firmware.c")


def _wording(line):
    """Figures change with the compiler's and onnxruntime's versions."""
    return re.sub(r"\s+", " ", re.sub(r"\(.*?\)|\S*\d\S*|\bg?cc\b", "", line)).strip()
