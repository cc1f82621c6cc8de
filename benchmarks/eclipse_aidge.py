"""The corpus on Eclipse Aidge's scheduler and kernels, and back in onnxruntime. Each model has a process of its own.

python -m benchmarks.eclipse_aidge [NAME ...] [--peer PYTHON]

PYTHON is that of an environment with Eclipse's own `aidge-onnx` and `aidge-backend-cpu`, whose importer is judged too.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import aidge_onnx as ax
from benchmarks.corpus import folders, manifest
from tests.support.eclipse import back_in_onnxruntime, forward
from tests.support.models import assert_close, run_ort
from tests.support.shared import inputs_beside

SECONDS = 900
PEER = """
import sys, numpy as np, aidge_core, aidge_backend_cpu, aidge_onnx, onnx
folder, results = sys.argv[1:]
graph, feeds = onnx.load(folder + "/model.onnx").graph, np.load(folder + "/inputs.npz")
view = aidge_onnx.load_onnx(folder + "/model.onnx")
view.set_backend("cpu")
data = [aidge_core.Tensor(feeds[value.name]) for value in graph.input if value.name in feeds]
aidge_core.SequentialScheduler(view).forward(data=data)
ports = list(view.get_ordered_outputs())[: len(graph.output)]
np.savez(results, *(np.array(node.get_operator().get_output(index)) for node, index in ports))
"""


def judged(outputs, folder):
    expected = run_ort(folder / "model.onnx", inputs_beside(folder / "model.onnx"))
    try:
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_close(actual, wanted, manifest().get(folder.name, {}).get("tolerance", 1e-3))
    except (AssertionError, ValueError):
        return "wrong"
    return "right"


def there_and_back(folder):
    graph, feeds = ax.load_onnx(folder / "model.onnx"), inputs_beside(folder / "model.onnx")
    try:
        view = ax.to_aidge(graph, {name: x.shape for name, x in feeds.items()})
    except ax.UnsupportedError:
        return "refused", "-"
    there = judged(forward(view, [feeds[value.name] for value in graph.required_inputs]), folder)
    return there, judged(back_in_onnxruntime(view, feeds), folder)


def apart(command):
    """What the command printed, and None or the word for how it failed."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return "", "hangs"
    return done.stdout, "crashes" if done.returncode < 0 else "raises" if done.returncode else None


def ours(folder):
    printed, failure = apart([sys.executable, "-m", "benchmarks.eclipse_aidge", "--here", folder.name])
    return [failure, "-"] if failure else printed.split()[-2:]


def theirs(folder, python):
    with tempfile.TemporaryDirectory() as scratch:
        results = Path(scratch, "results.npz")
        return apart([python, "-I", "-c", PEER, folder, results])[1] or judged(np.load(results).values(), folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--here", action="store_true", help="run one model in this process")
    arguments = parser.parse_args()
    if arguments.here:
        print(*there_and_back(*folders(arguments.names)))
        return
    rows = []
    print("| Model | `to_aidge` | and back |" + " Aidge's importer |" * bool(arguments.peer))
    for folder in folders(arguments.names):
        rows.append([*ours(folder), *([theirs(folder, arguments.peer)] if arguments.peer else [])])
        print("|", " | ".join([folder.name, *rows[-1]]), "|", flush=True)
    print(*(dict(Counter(column)) for column in zip(*rows, strict=True)), sep="\n")


if __name__ == "__main__":
    main()
