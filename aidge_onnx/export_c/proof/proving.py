"""The check of an export against onnxruntime."""

from __future__ import annotations

from aidge_onnx.check.compare import Inputs, compare, first_run_on
from aidge_onnx.check.oracle.session import OrtOptions
from aidge_onnx.check.report.report import Report
from aidge_onnx.check.subjects.dump.files import Shown
from aidge_onnx.check.subjects.model import Model, open_model
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.export_c.network import Network
from aidge_onnx.export_c.proof.running import shown_tensors
from aidge_onnx.export_c.proof.targets import Target
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.source import silent


def prove(model: Model, network: Network, target: Target, inputs: Inputs = None, note: Note = silent) -> Report:
    """Build these very files, run them, and judge each layer's result."""
    with open_model(model, OrtOptions()) as original:
        feeds = first_run_on(original, None, inputs, OrtOptions(), note).feeds
    computed = {name: x for name, x in shown_tensors(network, target, feeds).items() if name not in feeds}
    if not computed:
        raise UnsupportedError("The model computes nothing that could be compared.")
    return compare(model, feeds, dump=Shown(computed, f"the C, built by {target}"))
