"""Small models for tests, and running them on our backends and on onnxruntime."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

import aidge_onnx as ax


def parse(text, opset=21, ir_version=10, domains=None, **weights):
    """A model from ONNX's text syntax: `g (float[2] x) => (float[2] y) { y = Relu(x) }`."""
    imports = ", ".join(f'"{domain}": {version}' for domain, version in ({"": opset} | (domains or {})).items())
    model = onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return model


def one_node(op_type, inputs, opset=21, *, outputs=1, constants=(), domain="", **attributes):
    """A model of one node with untyped outputs, and its feeds. `constants` are positions that become weights."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    weights = {f"x{i}" for i in constants}
    feeds = {name: x for name, x in arrays.items() if name not in weights}
    graph = helper.make_graph(
        [helper.make_node(op_type, names, [f"y{i}" for i in range(outputs)], "node", domain=domain, **attributes)],
        "one_node",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()],
        [onnx.ValueInfoProto(name=f"y{i}") for i in range(outputs)],
        [numpy_helper.from_array(x, name) for name, x in arrays.items() if name in weights],
    )
    opsets = {"": 21} | {domain: opset}
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def run(model, feeds, backend="reference", **options):
    graph = model if isinstance(model, ax.Graph) else ax.load_onnx(model)
    return list(ax.Scheduler(graph, backend, **options).forward(feeds).values())


def run_ort(model, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"]).run(None, feeds)


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Equal dtype and shape; floats within the tolerance, with NaN equal to NaN; all else exactly."""
    if isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for a, e in zip(actual, expected, strict=True):
            assert_same(a, e, rtol, atol)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), rtol, atol)
    elif expected is None:
        assert actual is None
    else:
        actual, expected = np.asarray(actual), np.asarray(expected)
        expected = expected.astype(object) if expected.dtype.kind == "U" else expected
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            with np.errstate(invalid="ignore"):
                np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
        else:
            assert actual.tolist() == expected.tolist()


def assert_close(actual, wanted, tolerance):
    """The tolerance is a share of the output's largest finite magnitude."""
    if isinstance(wanted, np.ndarray) and wanted.dtype.kind == "f":
        assert_same(actual, wanted, atol=tolerance * float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0)))
    else:
        assert_same(actual, wanted, atol=tolerance)


def assert_matches_ort(model, feeds, backend, rtol=1e-4, atol=1e-5):
    assert_same(run(model, feeds, backend), run_ort(model, feeds), rtol, atol)
