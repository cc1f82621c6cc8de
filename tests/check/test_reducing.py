import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from aidge_onnx.check.reduce import reduce
from tests.support.faults import chain, fuse_all, scaled, spoil
from tests.support.models import assert_same, run_ort
from tests.support.shared import data_sets

pytestmark = pytest.mark.usefixtures("scratch_registry")


@pytest.mark.parametrize(("name", "op_type"), [("digits_cnn", "Conv"), ("looped_transformer", "Gelu")])
def test_a_fault_shrinks_to_its_node_with_real_data(name, op_type, backend, tmp_path):
    spoil(getattr(ax.ops, op_type), backend, scaled(1.01))
    reduce(f"models/{name}.onnx", backend=backend).save(tmp_path)
    model, ((inputs, outputs),) = onnx.load(tmp_path / "model.onnx"), data_sets(tmp_path)
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == [op_type]
    assert_same(run_ort(model, inputs), list(outputs.values()), 1e-6)
    assert ax.compare(tmp_path / "model.onnx", tmp_path / "test_data_set_0", backend).first_fault.op_type == op_type


def test_a_fault_that_needs_fusion_keeps_two_nodes(monkeypatch):
    fuse_all(monkeypatch, lambda y: y * y.dtype.type(1.01))
    case = reduce(chain(), backend="fusing")
    assert [node.name for node in case.model.graph.node] == ["cast", "centre"]
    assert next(iter(case.inputs.values())).dtype == np.uint8


def test_no_fault_is_nothing_to_reduce():
    with pytest.raises(ax.AidgeError, match="nothing to reduce"):
        reduce(chain())
