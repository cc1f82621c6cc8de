"""Run `aidge-onnx check` on real models, where it should raise no alarm, and give its time and memory.

Run `python benchmarks/checking.py [MODEL...]`. A model is a folder with `model.onnx` and `inputs.npz`; by default they
are all those in $AIDGE_ONNX_CORPUS. Each is checked with its inputs on both backends, and once with no options. A cell
holds the exit status, the processor time and the peak resident memory. The exit status is 1 if a check finds a fault.
"""

import os
import subprocess
import sys
from pathlib import Path

import corpus


def check(*arguments):
    command = [sys.executable, "-m", "aidge_onnx", "check", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status := os.waitstatus_to_exitcode(status):
        print(output, file=sys.stderr)
    return status, f"{status}, {usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss >> 10} MB"


def main():
    folders = list(map(Path, sys.argv[1:])) or corpus.folders()
    print("| Model | `cpu` | `reference` | No options |\n|---|--:|--:|--:|")
    statuses = []
    for folder in folders:
        choices = [["--inputs", folder / "inputs.npz", "--backend", backend] for backend in ("cpu", "reference")]
        row, cells = zip(*(check(folder / "model.onnx", *options) for options in [*choices, []]), strict=True)
        statuses.append(row)
        print(f"| {folder.name} | {' | '.join(cells)} |", flush=True)
    print(
        f"| exit 0, of {len(folders)} | {' | '.join(str(column.count(0)) for column in zip(*statuses, strict=True))} |"
    )
    return int(any(1 in row for row in statuses))


if __name__ == "__main__":
    sys.exit(main())
