"""Our speed over onnxruntime's on every model of the corpus, as a Markdown table.

    python benchmarks/speed.py [NAME ...]

The corpus is in $AIDGE_ONNX_CORPUS. Each figure is one run of `aidge-onnx bench`, in a process of its own.
"""

import json
import subprocess
import sys
from statistics import geometric_mean

import corpus
import onnx

THREADS = 1, 2


def is_float32(folder):
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    narrow = onnx.TensorProto.FLOAT16, onnx.TensorProto.INT8, onnx.TensorProto.UINT8
    return not any(weight.data_type in narrow for weight in model.graph.initializer)


def bench(folder, threads):
    command = [sys.executable, "-m", "aidge_onnx", "bench", folder / "model.onnx", "--json", "--threads", str(threads)]
    done = subprocess.run(
        [*command, "--inputs", folder / "inputs.npz"], stdout=subprocess.PIPE, timeout=900, check=True
    )
    return json.loads(done.stdout)


def row(name, results):
    cells = [name]
    for result in results:
        cells += [f"{result['seconds']['aidge-onnx']['median'] * 1e3:.3g}", f"{result['ratio']:.2f}"]
    first = results[0]["first_result"]
    cells.append(" / ".join(f"{first[kind]['seconds']:.1f}" for kind in ("cold", "cached", "onnxruntime")))
    cells.append(" / ".join(f"{first[kind]['peak_bytes'] / 1e6:.0f}" for kind in ("cached", "onnxruntime")))
    return f"| {' | '.join(cells)} |"


def main(names):
    startup = "First result, s: cold / cached / ORT | Peak MB: ours / ORT"
    print(f"| Model | ms, 1 thread | Speed | ms, 2 threads | Speed | {startup} |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for folder in corpus.folders(names):
        results, counts = [bench(folder, threads) for threads in THREADS], is_float32(folder)
        print(row(f"`{folder.name}`" + ("" if counts else " (not float32)"), results), flush=True)
        if counts:
            ratios.append([result["ratio"] for result in results])
    means = " | | ".join(f"**{geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True))
    print(f"| Geometric mean of the {len(ratios)} float32 models | | {means} | | |")


if __name__ == "__main__":
    main(sys.argv[1:])
