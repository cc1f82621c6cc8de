"""The time and memory that `inspect` takes on a model with 3 GB of external weights, beside a small model's.

Run `python -m benchmarks.inspect_large`. The weights are a sparse file, so they take no room on most file systems.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from onnx import TensorProto, helper

WIDTH = 4096


def write_model(path, layers):
    size = 4 * WIDTH * WIDTH
    weights = [
        TensorProto(name=f"w{i}", data_type=1, dims=[WIDTH] * 2, data_location="EXTERNAL") for i in range(layers)
    ]
    for i, weight in enumerate(weights):
        for key, value in {"location": "weights", "offset": i * size, "length": size}.items():
            weight.external_data.add(key=key, value=str(value))
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(layers)]
    ends = [[helper.make_tensor_value_info(f"x{i}", 1, ["batch", WIDTH])] for i in (0, layers)]
    onnx.save(helper.make_model(helper.make_graph(nodes, "large", *ends, weights)), path)
    with path.with_name("weights").open("wb") as file:
        file.truncate(layers * size)
    return layers * size


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for layers in (1, 48):
            size = write_model(path := Path(folder, "model.onnx"), layers)
            start = time.perf_counter()
            child = subprocess.Popen([sys.executable, "-m", "aidge_onnx", "inspect", path], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
            assert status == 0
            print(f"{size / 1e9:.2f} GB: {seconds:.2f} s, {cpu:.2f} s of CPU, {usage.ru_maxrss / 1e3:.0f} MB")
