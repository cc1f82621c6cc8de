"""Known differences of the operators that move elements and text, and of Loop."""

from __future__ import annotations

import re

import numpy as np
from onnx import NodeProto, TensorProto, helper

from aidge_onnx import ops
from aidge_onnx.check.verdict.appeal.dispute import Dispute, Elements
from aidge_onnx.check.verdict.appeal.known.entries import known
from aidge_onnx.check.verdict.appeal.witnesses import respelled, spelled
from aidge_onnx.core.dtypes import BOOL, STRING


@known("with a negative step, onnxruntime reads an end of INT32_MAX or INT64_MAX as the far end", ops.Slice)
def _end_of_time(dispute: Dispute) -> Elements:
    ends, steps = dispute.input(2), dispute.input(4)
    if steps is None:
        return None
    misread = np.isin(ends, (2**31 - 1, 2**63 - 1)) & (steps < 0)
    return dispute.confirmed(respelled(dispute.evaluation, {2: ends - misread})) if misread.any() else None


@known("onnxruntime copies only the first string of each slice", ops.Gather)
def _first_string(dispute: Dispute) -> Elements:
    if (x := dispute.input(0)).dtype != STRING:
        return None
    return dispute.near(np.asarray(x.take(dispute.input(1), dispute.attribute("axis", 0)), STRING))


@known("onnxruntime reads an empty list of axes as all of them", ops.Squeeze)
def _no_axes(dispute: Dispute) -> Elements:
    axes = dispute.input(1)
    return dispute.near(dispute.input(0)) if axes is not None and not axes.size else None


@known("onnxruntime gives a scalar one index, where it has none", ops.NonZero)
def _scalar_index(dispute: Dispute) -> Elements:
    return None if dispute.input(0).ndim else dispute.near(dispute.theirs[:0])


@known("before opset 11 a negative index is out of range, and onnxruntime counts it from the end", ops.OneHot)
def _negative_index(dispute: Dispute) -> Elements:
    indices, depth = dispute.input(0), dispute.input(1).item()
    if dispute.evaluation.original.graph.model.opsets[""] >= 11:
        return None
    beyond = np.where(indices <= -1, depth, indices).astype(indices.dtype)
    return dispute.confirmed(respelled(dispute.evaluation, {0: beyond}))


@known("without a delimiter any white space splits, and onnxruntime splits only at spaces", ops.StringSplit)
def _white_space(dispute: Dispute) -> Elements:
    if dispute.attribute("delimiter") or not any(re.search(r"[^\S ]", text) for text in dispute.input(0).flat):
        return None
    return dispute.confirmed(dispute.built_in)


@known("with a trip count and no condition input every turn runs, and onnxruntime heeds the body's condition", ops.Loop)
def _counted_loop(dispute: Dispute) -> Elements:
    """The body's condition becomes one more carried value, and a condition that stays true takes its place."""
    if dispute.input(0) is None or dispute.input(1) is not None:
        return None
    loop = NodeProto()
    loop.CopyFrom(dispute.evaluation.proto)
    body = next(item.g for item in loop.attribute if item.name == "body")
    first, last, heeded, kept = (f"{dispute.name}/{role} condition" for role in ("first", "last", "heeded", "kept"))
    shape = [1] * len(body.input[1].type.tensor_type.shape.dim)
    body.input.insert(1, helper.make_tensor_value_info(heeded, TensorProto.BOOL, []))
    body.output.insert(0, helper.make_tensor_value_info(kept, TensorProto.BOOL, []))
    body.node.append(helper.make_node("Identity", [heeded], [kept]))
    loop.input[1:] = ["", first, *loop.input[2:]]
    loop.output.insert(0, last)
    return dispute.confirmed(spelled(dispute.evaluation, loop, {first: np.ones(shape, BOOL)}))
