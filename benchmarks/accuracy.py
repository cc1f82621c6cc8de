"""How much of real models' outputs survives int8, beside onnxruntime's own quantizer.

`python -m benchmarks.accuracy MODEL.onnx:MEAN:STD[:bgr]...`, with scikit-image and scikit-learn installed. A model is
calibrated on 20 cuts from half of their photographs, and judged on cuts from the other half. The figure is the worst
output's signal-to-noise ratio, in dB. onnxruntime runs every quantized file, unoptimised.
"""

import importlib.util
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
from onnxruntime import quantization
from PIL import Image

import aidge_onnx as ax

LEARNT = "astronaut.png", "coffee.png", "rocket.jpg", "china.jpg", "ihc.png"
UNSEEN = "chelsea.png", "motorcycle_left.png", "flower.jpg", "camera.png", "coins.png"


def photograph(name):
    package, folder = ("sklearn", "datasets/images") if name in ("china.jpg", "flower.jpg") else ("skimage", "data")
    return Image.open(Path(importlib.util.find_spec(package).origin).parent / folder / name).convert("RGB")


def cuts(names, count, value, mean, std, bgr):
    random, channels_last = np.random.default_rng(0), value.shape[3] == 3
    height, width = value.shape[1:3] if channels_last else value.shape[2:]
    for i in range(count):
        picture = photograph(names[i % len(names)])
        share = 1 if i < len(names) else random.uniform(0.5, 0.9)
        left, top = random.uniform(0, 1 - share, 2) * picture.size
        box = left, top, left + share * picture.width, top + share * picture.height
        x = np.asarray(picture.resize((width, height), Image.BILINEAR, box))[None, :, :, :: -1 if bgr else 1]
        x = ((x - mean) / std).astype(np.float32)
        yield {value.name: np.ascontiguousarray(x if channels_last else x.transpose(0, 3, 1, 2))}


def outputs(model, samples):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(model, options)
    return [np.stack(each).astype(float) for each in zip(*(session.run(None, x) for x in samples), strict=True)]


def worst(model, samples, expected):
    pairs = zip(expected, outputs(model, samples), strict=True)
    return min(10 * np.log10((x**2).sum() / ((x - y) ** 2).sum()) for x, y in pairs)


def by_onnxruntime(path, samples, folder):
    """Per channel, after the same folding of BatchNormalization that ours begins with."""
    ax.convert_onnx(path, folder / "float.onnx", freeze_weights=True, simplify=True, verify=False)
    if ax.load_onnx(path).model.opsets[""] < 13:
        ax.convert_onnx(folder / "float.onnx", folder / "float.onnx", opset=13, verify=False)
    feeds = iter(samples)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quantize_static(folder / "float.onnx", folder / "theirs.onnx", reader, per_channel=True)
    return folder / "theirs.onnx"


def case(text):
    path, mean, std, *bgr = text.split(":")
    graph = ax.load_onnx(path)
    scaling = graph.required_inputs[0], *(np.array(each.split(","), float) for each in (mean, std)), bool(bgr)
    return path, graph, list(cuts(LEARNT, 20, *scaling)), list(cuts(UNSEEN, 10, *scaling))


def ratios_and_times(path, graph, learnt, unseen):
    """For each column. onnxruntime's quantizer is not timed."""
    expected = outputs(path, unseen)
    with tempfile.TemporaryDirectory() as folder:
        yield worst(by_onnxruntime(path, learnt, Path(folder)), unseen, expected), ""
    for options in {"scheme": "affine"}, {}, {"calibration": "minmax"}:
        start = time.process_time()
        quantized = ax.quantize(graph, learnt, **options)
        seconds = time.process_time() - start
        yield worst(ax.export_onnx(quantized).SerializeToString(), unseen, expected), f" ({seconds:.0f} s)"


def print_row(name, cells):
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    print("| Model | onnxruntime | `affine` | `pow2` | `pow2`, `minmax` |\n|---|--:|--:|--:|--:|")
    ratios = []
    for path, *data in map(case, sys.argv[1:]):
        row = list(ratios_and_times(path, *data))
        ratios.append([ratio for ratio, _ in row])
        print_row(Path(path).parent.name, [f"{ratio:.1f}{seconds}" for ratio, seconds in row])
    print_row("Mean", [f"{mean:.1f}" for mean in np.mean(ratios, axis=0)])


if __name__ == "__main__":
    main()
