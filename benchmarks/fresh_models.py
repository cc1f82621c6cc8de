"""Make models with today's tools, and compare our outputs with onnxruntime's on both backends.

A CNN, an LSTM and a small transformer go through each of PyTorch's exporters, and then through onnxruntime's
quantizers and optimisers. Needs torch and onnxscript. Run `python -m benchmarks.fresh_models [FOLDER]`; models that
are in FOLDER already are not made again. The exit status is 1 if any differs.

The error is the largest difference over the largest output. A float model may have 1e-4. A static int8 model may
differ by 2 steps of its output's 255, since a sum that lies on a tie may round either way, and a dynamic one by 1e-2.
"""

import logging
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import torch
from onnxruntime import quantization as q
from torch import nn

import aidge_onnx as ax

INT8, UINT8 = q.QuantType.QInt8, q.QuantType.QUInt8


class CNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6(), nn.Conv2d(8, 8, 1), nn.SiLU())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Sigmoid())
        self.head = nn.Sequential(nn.LeakyReLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(256, 16), nn.ReLU())
        self.classify = nn.Linear(16, 10)

    def forward(self, x):
        x = self.stem(x)
        return self.classify(self.head(torch.cat([x + self.block(x), x * self.gate(x)], 1)))


class LSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.classify = nn.LSTM(8, 16, 2, batch_first=True, bidirectional=True), nn.Linear(32, 5)

    def forward(self, x):
        return self.classify(self.layers(x)[0][:, -1])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
        self.words, self.places, self.classify = nn.Embedding(50, 32), nn.Embedding(12, 32), nn.Linear(32, 5)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, x):
        embedded = self.words(x) + self.places(torch.arange(x.shape[1]))
        return self.classify(self.layers(embedded, src_key_padding_mask=x == 0).mean(1))


SAMPLERS = {
    CNN: lambda rng, batch: rng.normal(size=(batch, 3, 16, 16)).astype(np.float32),
    LSTM: lambda rng, batch: rng.normal(size=(batch, 7, 8)).astype(np.float32),
    Transformer: lambda rng, batch: rng.integers(0, 50, (batch, 12)),
}


def export(module, dynamo, path):
    torch.manual_seed(0)
    x = torch.from_numpy(SAMPLERS[module](np.random.default_rng(0), 2))
    batch = {"dynamic_shapes": [{0: "batch"}]} if dynamo else {"dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(module().eval(), (x,), path, input_names=["x"], dynamo=dynamo, verbose=False, **batch)


def without_hints(source):
    """The quantizer refuses the stale value_info that an exporter may leave."""
    model = onnx.load(source)
    del model.graph.value_info[:]
    return model


def narrow(weights):
    """On x86 without VNNI, onnxruntime saturates sums of uint8 times int8, so it is only a peer on 7-bit weights."""
    if weights != INT8:
        return False
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        probe (uint8[1,2] a, int8[2,1] b) => (int32[1,1] y) { y = MatMulInteger(a, b) }""")
    feeds = {"a": np.uint8([[255, 255]]), "b": np.int8([[127], [127]])}
    return session(model.SerializeToString()).run(None, feeds)[0].item() != 2 * 255 * 127


def dynamic(weights, module, source, path):
    reduce_range = narrow(INT8 if module is LSTM else weights)  # an LSTM's weights are int8 whatever is asked for
    q.quantize_dynamic(without_hints(source), path, weight_type=weights, reduce_range=reduce_range)


def static(form, activations, weights, module, source, path):
    rng = np.random.default_rng(1)
    samples = iter([{"x": SAMPLERS[module](rng, 2)} for _ in range(16)])
    reader = type("Reader", (q.CalibrationDataReader,), {"get_next": lambda self: next(samples, None)})()
    types = {"activation_type": activations, "weight_type": weights, "reduce_range": narrow(weights)}
    per_channel = module is CNN and weights == INT8
    q.quantize_static(without_hints(source), path, reader, form, per_channel=per_channel, **types)


def session(path, level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL, save=None):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = level, 1
    options.optimized_model_filepath = str(save or "")
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def optimise(source, path):
    session(source, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED, path)


QUANTIZERS = {
    "dynamic_int8": (partial(dynamic, INT8), 1e-2),
    "dynamic_uint8": (partial(dynamic, UINT8), 1e-2),
    "qdq_int8": (partial(static, q.QuantFormat.QDQ, INT8, INT8), 2 / 255),
    "qoperator_int8": (partial(static, q.QuantFormat.QOperator, UINT8, INT8), 2 / 255),
    "qoperator_uint8": (partial(static, q.QuantFormat.QOperator, UINT8, UINT8), 2 / 255),
}


def variants(folder):
    """Each model's path, the function that makes it, its module, and its tolerance."""
    for module in SAMPLERS:
        for dynamo in (False, True):
            source = folder / f"{module.__name__.lower()}_{'dynamo' if dynamo else 'torchscript'}.onnx"
            made = [(source, partial(export, module, dynamo), 1e-4)] + [
                (source.with_stem(f"{source.stem}_{name}"), partial(quantize, module, source), tolerance)
                for name, (quantize, tolerance) in QUANTIZERS.items()
            ]
            for path, make, tolerance in made:
                yield path, make, module, tolerance
                yield path.with_stem(f"{path.stem}_optimised"), partial(optimise, path), module, tolerance


def verdict(path, make, module, tolerance):
    feeds = {"x": SAMPLERS[module](np.random.default_rng(2), 2)}
    try:
        if not path.exists():
            make(path)
        (expected,) = session(path).run(None, feeds)
    except Exception as error:
        return f"no peer ({type(error).__name__} from PyTorch or onnxruntime: {str(error)[:80]!r})"
    try:
        graph = ax.load_onnx(path)
        outputs = [y for backend in ("reference", "cpu") for y in ax.Scheduler(graph, backend).forward(feeds).values()]
    except ax.AidgeError as error:
        return f"FAILS: {error}"
    if any((y.dtype, y.shape) != (expected.dtype, expected.shape) for y in outputs):
        return "FAILS: the types differ"
    errors = [np.abs(y - expected).max() / np.abs(expected).max() for y in outputs]
    return f"{'ok' if all(e <= tolerance for e in errors) else 'FAILS'}: reference {errors[0]:.1e}, cpu {errors[1]:.1e}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    ort.set_default_logger_severity(4)
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        for variant in variants(Path(sys.argv[1] if len(sys.argv) > 1 else scratch)):
            verdicts.append(verdict(*variant))
            print(f"{variant[0].stem}: {verdicts[-1]}", flush=True)
    failures = sum(text.startswith("FAILS") for text in verdicts)
    print(f"{sum(text.startswith('ok') for text in verdicts)} agree, {failures} fail, of {len(verdicts)}")
    sys.exit(bool(failures))
