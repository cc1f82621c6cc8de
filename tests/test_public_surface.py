"""What is listed here is promised: a later release may add to it, but never take from it."""

import inspect

import pytest

import aidge_onnx as ax
from aidge_onnx import onnx_backend

PARAMETERS = {
    "Accuracy": "kind ulps floor jumps",
    "Cast": "to saturate round_mode infinity_to_nan",
    "Convert": "to backend device",
    "GenericOperator": "name name_domain attributes overload problem",
    "Graph": "name",
    "LeakyReLU": "negative_slope",
    "QuantizedLeakyReLU": "alpha exponent",
    "ReLU": "",
    "Scheduler": "graph backend threads inplace training provider device",
    "Slice": "starts ends axes steps",
    "TensorType": "dtype shape",
    "attribute": "onnx default",
    "compare": "model inputs backend against rtol atol provider ort_optimize base_dir save_inputs "
    "runtime precision python patience dump",
    "convert_onnx": "source output opset ir_version freeze_weights cut_from cut_to shapes simplify rename "
    "dtype int32 standard",
    "export_c": "graph folder name shapes max_ram",
    "export_onnx": "graph path opset ir_version external_data standard",
    "from_aidge": "view",
    "infer_types": "graph",
    "load_onnx": "source base_dir",
    "operator": "onnx domain",
    "quantize": "graph samples bits calibration scheme keep min_snr",
    "register_backward": "op backend dtypes",
    "register_forward": "op backend dtypes inplace view",
    "register_runtime": "name",
    "register_transfer": "source target",
    "rename": "graph names",
    "sequential": "ops dtype shape",
    "set_shapes": "graph shapes",
    "simplify": "graph",
    "to_aidge": "graph shapes",
    "to_float16": "graph samples keep",
}


def test_the_public_names():
    assert ax.__all__ == sorted([*PARAMETERS, "AidgeError", "Node", "Operator", "UnsupportedError", "Value", "ops"])
    assert all(getattr(ax, name) for name in ax.__all__)
    assert onnx_backend.__all__ == ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameters_keep_their_names_and_order(name):
    promised = PARAMETERS[name].split()
    assert list(inspect.signature(getattr(ax, name)).parameters)[: len(promised)] == promised
