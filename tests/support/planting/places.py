"""Where the node stands in its model."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support.planting.templates import Template, is_float


def _copy(template):
    model = onnx.ModelProto()
    model.CopyFrom(template.model)
    return Template(model, dict(template.feeds))


def in_function(template, results):
    template = _copy(template)
    model, node = template.model, template.node
    inputs, outputs = list(dict.fromkeys(filter(None, node.input))), list(filter(None, node.output))
    if node.op_type == "SimplifiedLayerNormalization" and all(each.name != "stash_type" for each in node.attribute):
        node.attribute.append(helper.make_attribute("stash_type", 1))  # onnxruntime crashes without it in a function
    model.functions.append(helper.make_function("own", "Wrapper", inputs, outputs, [node], model.opset_import))
    model.opset_import.add(domain="own", version=1)
    model.ir_version = max(model.ir_version, 8)
    node.CopyFrom(helper.make_node("Wrapper", inputs, outputs, "call", domain="own"))
    return template


def in_branch(template, results):
    if template.node.op_type == "If":  # its wrong kernel would run the outer node too
        return template
    template, branches = _copy(template), {}
    node, outputs = template.node, list(filter(None, template.node.output))
    for branch, name in ("then_branch", "node"), ("else_branch", "not taken"):
        inner = onnx.NodeProto()
        inner.CopyFrom(node)
        inner.name, inner.output[:] = name, [output and f"{branch}/{output}" for output in node.output]
        infos = [onnx.ValueInfoProto(name=output) for output in inner.output if output]
        branches[branch] = helper.make_graph([inner], branch, [], infos)
    node.CopyFrom(helper.make_node("If", ["taken"], outputs, "if", **branches))
    template.model.graph.input.append(helper.make_tensor_value_info("taken", onnx.TensorProto.BOOL, []))
    template.feeds["taken"] = np.array(True)
    return template


def _between(template, results, first):
    """After `first`, which is a Mul by 1 or a Neg of a negated input, and before a Neg. The node sees what it did."""
    template = _copy(template)
    graph, node = template.model.graph, template.node
    last = "Identity" if node.op_type == "Neg" else "Neg"
    before, after = [], []
    tensors = {info.name: template.feeds[info.name] for info in graph.input if info.type.HasField("tensor_type")}
    if node.input and is_float(x := tensors.get(source := node.input[0])):
        first = {"Mul": "Div", "Neg": "Identity"}[first] if first == node.op_type else first
        operands = [source] if first in ("Neg", "Identity") else [source, "one"]
        graph.initializer.extend(numpy_helper.from_array(np.ones((), x.dtype), name) for name in operands[1:])
        template.feeds[source] = np.asarray(-x) if first == "Neg" else x
        before.append(helper.make_node(first, operands, ["inner input"], "first"))
        node.input[:] = ["inner input" if name == source else name for name in node.input]
    for info, y in zip(graph.output, results, strict=True):
        if is_float(y):
            after.append(helper.make_node(last, [info.name], [f"{info.name}/last"], f"last of {info.name}"))
            info.name += "/last"
    model = onnx.ModelProto()
    model.CopyFrom(template.model)
    del model.graph.node[:]
    model.graph.node.extend([*before, node, *after])
    return Template(model, template.feeds)


PLACES = {
    "bare": lambda template, results: template,
    "in a function": in_function,
    "in a branch": in_branch,
    "in a fused step": lambda template, results: _between(template, results, "Mul"),
    "wrong only when fused": lambda template, results: _between(template, results, "Neg"),
    "in a step of `cpu`": lambda template, results: _between(template, results, "Neg"),
}
