"""Single nodes with drawn attributes, shapes, dtypes and opsets, and the checks that each of them must pass."""

import numpy as np
import onnx
import pytest
from hypothesis import reject
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as OrtLacksKernel

import aidge_onnx as ax
from aidge_onnx.core.node import NodeError
from aidge_onnx.errors import UnsupportedError
from tests.support.models import assert_same, one_node, run, run_ort

ORT_OPSETS = range(7, 26)
COMMON_DTYPES = ["float32", "float64", "float16", "int32", "int64"]


def opsets(since=7):
    return st.sampled_from([opset for opset in ORT_OPSETS if opset >= since])


def shapes(min_rank=1, max_rank=4, min_size=1):
    return st.lists(st.integers(min_size, 5), min_size=min_rank, max_size=max_rank).map(tuple)


def axes(rank, opset):
    return st.integers(-rank if opset >= 11 else 0, rank - 1)


def axis_lists(rank, opset):
    return st.lists(axes(rank, opset), min_size=1, unique_by=lambda axis: axis % rank)


def tensor(shape, dtype="float32", seed=0):
    """Small numbers, of both signs if the dtype has them."""
    numbers = np.asarray(np.random.default_rng(seed).uniform(-4, 4, shape))
    if dtype == "string":
        return numbers.astype(int).astype(str).astype(object)
    return np.asarray(numbers > 0 if dtype == "bool" else abs(numbers) if dtype[0] == "u" else numbers, dtype)


def int64(*numbers):
    return np.array(numbers, np.int64)


def _schema(op_type, opset):
    return onnx.defs.get_schema(op_type, opset) if onnx.defs.has(op_type, opset) else None


def schema_lacks(model, arrays, constant, opset):
    """Whether ONNX's schema at `opset` lacks the model's one operator, or something that the node uses.

    `arrays` has its inputs and outputs by name. A constant operand may become the attribute of the same name.
    """
    (node,) = model.graph.node
    source, target = _schema(node.op_type, model.opset_import[0].version), _schema(node.op_type, opset)
    if target is None or target.deprecated:
        return True
    for names, formals, others in (
        (node.input, source.inputs, target.inputs),
        (node.output, source.outputs, target.outputs),
    ):
        for position, name in ((position, name) for position, name in enumerate(names) if name):
            if position >= len(others) and others[-1].option.name != "Variadic":
                if not (constant and formals[position].name.removeprefix("constant_").lower() in target.attributes):
                    return True
                continue
            kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(arrays[name].dtype)).lower()
            if f"tensor({kind})" not in others[min(position, len(others) - 1)].types:
                return True
    known = {*target.attributes, *(formal.name for formal in target.inputs), *["value"] * (node.op_type == "Pad")}
    value_of = onnx.helper.get_attribute_value
    return any(
        not (default := source.attributes[item.name].default_value).type or value_of(item) != value_of(default)
        for item in node.attribute
        if item.name not in known
    )


def check_node(data, backend, op_type, inputs, opset, *, static=True, atol=1e-6, since=7, **attributes):
    """The node gives onnxruntime's results, has their shapes before it runs, and keeps them at another opset.

    Export may refuse only an opset whose schema lacks something. Where ONNX says so in words alone, the test gives the
    first opset that can hold the node as `since`.
    """
    constant = data.draw(st.booleans(), label="constant operands")
    constants = range(1, len(inputs)) if constant else ()
    model, feeds = one_node(op_type, inputs, opset, constants=constants, **attributes)
    try:
        expected = run_ort(model, feeds)
    except OrtLacksKernel:
        reject()
    tolerance = (3e-3, max(atol, 2e-3)) if inputs[0].dtype == np.float16 else (1e-5, atol)
    graph = ax.load_onnx(model)
    assert_same(run(graph, feeds, backend), expected, *tolerance)
    if constant and static and all(x.size for x in feeds.values()):  # a declared 0 is read as unknown
        assert [value.shape for value in graph.outputs] == [array.shape for array in expected]
    target = data.draw(st.integers(7, 29), label="exported to")
    try:
        moved = ax.export_onnx(graph, opset=target)
    except UnsupportedError:
        (node,) = model.graph.node
        arrays = dict(zip([*node.input, *node.output], [*inputs, *expected], strict=True))
        if target < since or schema_lacks(model, arrays, constant, target):
            return
        raise
    for node in moved.graph.node:
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = moved.ir_version, {"": moved.opset_import[0].version}
        onnx.checker.check_node(node, context)
    assert_same(run(moved, feeds), expected, *tolerance)
    if moved.opset_import[0].version in ORT_OPSETS:
        try:
            assert_same(run_ort(moved, feeds), expected, *tolerance)
        except OrtLacksKernel:
            return


def result(backend, op_type, *inputs, opset=21, **attributes):
    """The output of one node, or the list of them."""
    outputs = run(*one_node(op_type, inputs, opset, **attributes), backend)
    return outputs if len(outputs) > 1 else outputs[0]


def assert_refused(backend, op_type, inputs, opset=21, **attributes):
    """The error names the node, whether its operands are constants or come with the call."""
    for constants in ((), range(1, len(inputs))):
        with pytest.raises((NodeError, UnsupportedError), match="node 'node'"):
            run(*one_node(op_type, inputs, opset, constants=constants, **attributes), backend)
