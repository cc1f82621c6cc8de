"""Export real models to C, and measure them on the emulated Cortex-M4 or check them under the sanitizers.

    python -m benchmarks.microcontroller --tiny DIR board [NAME...]
    python -m benchmarks.microcontroller --tiny DIR strict [NAME...]

DIR has MLPerf Tiny's models, each as a folder with a model.onnx and an inputs.npz. The others are the corpus's.
`board` gives RAM, flash and instructions. It fails if a model is over its budget, or if the board's results are wrong.
`strict` builds each with gcc and with clang, with every warning as an error and with the sanitizers, and checks it.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import aidge_onnx as ax
from aidge_onnx.export_c.exporting import translate, write
from aidge_onnx.export_c.proof.proving import prove
from aidge_onnx.export_c.proof.running import run_example
from aidge_onnx.export_c.proof.targets import Target, cortex_m4, run
from aidge_onnx.system.scratch import scratch_folder
from benchmarks.corpus import CORPUS

TINY = "kws_int8", "vww_int8", "resnet8_int8", "ad_int8", "vww_float", "resnet8_float"
SMALL = "tflm_hello_world", "mnist_cntk", "micro_kws_qdq", "micro_kws_qoperator", "dtln_2", "gtcrn"
DETECTORS = "ultraface_rfb320", "fastestdet", "nanodet_m"
MOST_RAM = {"kws_int8": 24_272, "vww_int8": 103_680, "resnet8_int8": 55_984, "ad_int8": 3_984}
"""TFLite Micro's whole arena."""
MOST_INSTRUCTIONS = {"kws_int8": 7_640_000, "resnet8_float": 60_000_000}
"""The first is what CMSIS-NN takes for the convolutions alone."""
STRICT = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
SANITIZED = "-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"


def exported(folder):
    graph, feeds = ax.load_onnx(folder / "model.onnx"), dict(np.load(folder / "inputs.npz"))
    for value in graph.required_inputs:
        if not isinstance(value.shape[0], int):  # a device works on one sample
            feeds[value.name] = feeds[value.name][:1]
    return translate(
        graph, shapes={v.name: feeds[v.name].shape for v in graph.required_inputs if not v.is_static}
    ), feeds


def flash_bytes(network, target):
    """Of the network's object file: its code and its constants, without what it takes from libc."""
    with scratch_folder() as folder:
        write(network, folder)
        run([*target.compiler, "-c", "net.c"], folder).check_returncode()
        text, data = run(["arm-none-eabi-size", "net.o"], folder).stdout.splitlines()[1].split()[:2]
    return int(text) + int(data)


def on_the_board(folder):
    (network, feeds), target = exported(folder), cortex_m4()
    target = replace(target, compiler=[*target.compiler, *STRICT])
    printed, report = run_example(network, target, feeds), prove(folder / "model.onnx", network, target, feeds)
    stack, instructions = int(printed.field("stack")), int(printed.field("instructions"))
    ram, ports = network.ram_bytes + stack, network.ram_bytes - network.arena_bytes
    fits = ram <= MOST_RAM.get(folder.name, ram) and instructions <= MOST_INSTRUCTIONS.get(folder.name, instructions)
    sizes = (f"{size:,}" for size in (network.arena_bytes, ports, stack, ram, flash_bytes(network, target)))
    verdict = "FAULT" if not report.ok else "passes" if fits else "OVER BUDGET"
    return [*sizes, f"{instructions / 1e6:.2f}", verdict], report.ok and fits


def under_sanitizers(folder):
    network, feeds = exported(folder)
    targets = (Target([shutil.which(compiler) or compiler, *STRICT, *SANITIZED]) for compiler in ("gcc", "clang"))
    reports = [prove(folder / "model.onnx", network, target, feeds) for target in targets]
    cells = [f"{report.compared} checked, {len(report.faults)} faults" for report in reports]
    return [str(len(reports[0].nodes)), *cells], all(report.ok for report in reports)


KINDS = {
    "board": (
        on_the_board,
        (*TINY, *SMALL),
        ["Arena", "Inputs and outputs", "Stack", "RAM", "Flash", "Million instructions", "Check"],
    ),
    "strict": (under_sanitizers, (*TINY, *SMALL, *DETECTORS), ["Nodes", "gcc", "clang"]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", type=Path, required=True, metavar="DIR")
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    measure, names, columns = KINDS[arguments.kind]
    print(f"| Model | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    failed = False
    for name in arguments.names or names:
        try:
            cells, passes = measure((arguments.tiny if name in TINY else CORPUS) / name)
        except ax.AidgeError as error:
            cells, passes = [str(error)], False
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
        failed |= not passes
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
