"""Time and peak memory of the commands on a generated model of 3 GB, which is deleted afterwards.

python -m benchmarks.large_model [--layers 48] [--folder DIR]
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

WIDTH = 4096
COMMANDS = {
    "inspect, compiling the bytecode": "inspect model.onnx",
    "inspect": "inspect model.onnx",
    "convert --no-verify": "convert model.onnx -o out.onnx --opset 17 --no-verify",
    "convert onto itself, verified": "convert out.onnx -o out.onnx --opset 13",
    "check": "check out.onnx",
}
PEER = """import onnx, onnx.version_converter
model = onnx.version_converter.convert_version(onnx.load("model.onnx", load_external_data={}), 17)
onnx.save(model, "peer.onnx")"""


def generate(folder, layers):
    """A chain of dense layers of 64 MiB each, written a few rows at a time."""
    random, nodes, weights = np.random.default_rng(0), [], []
    with (folder / "model.onnx.data").open("wb") as file:
        for layer in range(layers):
            weight = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[WIDTH, WIDTH])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in ("location", "model.onnx.data"), ("offset", file.tell()), ("length", 4 * WIDTH**2):
                weight.external_data.add(key=key, value=str(value))
            for _ in range(16):
                file.write((random.random((WIDTH // 16, WIDTH), np.float32) - 0.5) * np.float32((12 / WIDTH) ** 0.5))
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"product{layer}"]))
            nodes.append(helper.make_node("Tanh", [f"product{layer}"], [f"x{layer + 1}"]))
    ends = ([helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["batch", WIDTH])] for i in (0, layers))
    graph = helper.make_graph(nodes, "large", *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    (folder / "model.onnx").write_bytes(model.SerializeToString())


def measure(label, folder, *arguments):
    # With bytecode kept between runs, as in an installed package.
    cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    start, environment = time.perf_counter(), os.environ | cached | {"PYTHONPATH": str(Path(__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, **pipes) as process:
        said = process.stdout.read().strip().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    figures = f"{wall:6.1f} s {cpu:6.1f} s CPU {usage.ru_maxrss * 1024 / 1e6:6.0f} MB"
    gist = next((line for line in said if re.match(r"Verified|PASS|FAIL|\S*Error", line)), "")
    print(f"{label:36} {figures}  exit {os.waitstatus_to_exitcode(status)}  {gist}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=48)
    parser.add_argument("--folder", help="where there is room for three times the model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        generate(folder := Path(name), options.layers)
        print(f"{(folder / 'model.onnx.data').stat().st_size / 1e9:.2f} GB of weights")
        for label, command in COMMANDS.items():
            measure(label, folder, "-m", "aidge_onnx", *command.split())
        measure("version_converter", folder, "-c", PEER.format(True))
        measure("version_converter, without the data", folder, "-c", PEER.format(False))


if __name__ == "__main__":
    main()
