"""A graph at another opset or IR version."""

from onnx import ModelProto

from aidge_onnx.core.graph import Graph, Model
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.inference.graph import infer_types
from aidge_onnx.inference.node import infer_node
from aidge_onnx.inference.proven import proven_types
from aidge_onnx.ops.composite import MICROSOFT
from aidge_onnx.protos.reader import subgraphs
from aidge_onnx.transforms.opsets import versions
from aidge_onnx.transforms.opsets.functions import Functions, key_of
from aidge_onnx.transforms.opsets.respelling import Respelling, is_onnxruntimes
from aidge_onnx.transforms.opsets.rewrites import DEFINITIONS
from aidge_onnx.transforms.opsets.validity import Checked
from aidge_onnx.transforms.surgery import freeze_weights


def retarget(graph: Graph, opset: int | None = None, ir_version: int | None = None, *, standard: bool = False) -> Graph:
    """A copy that can be written as it stands, with its versions in its `model`.

    If it must be `standard`, onnxruntime's own operators give way to their definitions.
    """
    versions.check_version("opset", opset, graph.model.opsets.get(""), versions.OPSETS)
    versions.check_version("IR version", ir_version, graph.model.ir_version, versions.IR_VERSIONS)
    result, blockers = _attempt(graph, opset, ir_version, standard)
    if not blockers:
        if not all(value.type or value.declared or value.spelling for value in result.outputs):
            for node in result.nodes:  # a node that cannot take its inputs says why an output has no type
                infer_node(node)
        if ir_version not in (None, graph.model.ir_version):
            versions.check_ir_version(result, result.model.ir_version or 0)
        return result
    target = result.model.opsets.get("", versions.DEFAULT_OPSET)
    others = sorted(set(versions.OPSETS) - {target}, key=lambda other: (abs(other - target), other))
    nearest = next((other for other in others if not _attempt(graph, other, ir_version, standard)[1]), None)
    kind = "standard" if standard else "exact"
    raise UnsupportedError(
        f"Cannot write the model at opset {target}, which has no {kind} equivalent for:\n"
        + "".join(f"  {blocker}\n" for blocker in blockers)
        + (f"The nearest opset that works is {nearest}." if nearest else "No other opset works either.")
    )


def _attempt(source: Graph, opset: int | None, ir_version: int | None, standard: bool) -> tuple[Graph, list[str]]:
    graph = source.clone()
    model = graph.model
    for value in graph.values:
        if value.gain is not None and not (value.is_output or value.is_input):  # a file cannot state the gain
            value.name, value.gain = graph.fresh_name(f"{value.name}_equalised"), None
    if max(ir_version or _natural_ir_version(source, opset), 3) > 3 >= (model.ir_version or 4):
        freeze_weights(graph)
    infer_types(graph)
    with proven_types(graph, Checked) as inference:
        if inference.faults:
            raise inference.faults[0]
        opsets = versions.choose_opsets(graph, opset)
        moved = opsets.get("") != model.opsets.get("")
        spelled = {"": versions.DEFAULT_OPSET} | opsets
        functions = Functions(model, spelled[""]) if (moved or standard) and model.functions else None
        respelling = Respelling(spelled, inference, functions, standard=standard)
        respelling.graph(graph)
    if moved and any(info.algorithm.node for info in ModelProto.FromString(model.spelling or b"").training_info):
        respelling.blockers.append("the model's training algorithm: it is kept as it is, and cannot be converted")
    model.opsets = opsets
    model.opsets = versions.choose_opsets(graph, None)  # an equivalent may bring in the default domain
    if functions:
        model.functions = functions.result()
    if standard:
        _drop_onnxruntimes_domains(model)
    for op_class in dict.fromkeys(type(node.op) for node in graph.all_nodes() if type(node.op) in DEFINITIONS):
        function = DEFINITIONS[op_class](model.opsets.setdefault("", versions.DEFAULT_OPSET))
        if moved or key_of(function) not in model.functions:
            model.functions[key_of(function)] = function
    model.ir_version = ir_version or _ir_version(source, graph)
    return graph, respelling.blockers


def _drop_onnxruntimes_domains(model: Model) -> None:
    """A function that still holds such a node is one that nothing calls."""
    model.opsets = {domain: opset for domain, opset in model.opsets.items() if not domain.startswith(MICROSOFT)}
    for key, function in list(model.functions.items()):
        parts = function, *subgraphs(function.node)
        if any(is_onnxruntimes(node.domain, node.op_type) for part in parts for node in part.node):
            del model.functions[key]
        for entry in [entry for entry in function.opset_import if entry.domain.startswith(MICROSOFT)]:
            function.opset_import.remove(entry)


def _natural_ir_version(source: Graph, opset: int | None) -> int:
    """The source's, except that it follows the opset up or down: a runtime that needs an old one needs both."""
    old, kept = source.model.opsets.get(""), source.model.ir_version
    if opset is None or opset == old:
        return kept or 4
    needed = versions.ir_version_of(source.model.opsets | {"": opset})
    return max(needed, min(kept or 4, 4) if old is None or opset < old else kept or 4)


def _ir_version(source: Graph, result: Graph) -> int:
    old, new = source.model, result.model
    version = _natural_ir_version(source, new.opsets.get(""))
    added = {domain: opset for domain, opset in new.opsets.items() if domain not in old.opsets}
    needs = set(versions.ir_needs(result))
    if version == old.ir_version:  # a file that claimed too old a version is left as it was
        needs -= set(versions.ir_needs(source)) if max(needs, default=(0,))[0] > version else set()
    return max(version, versions.ir_version_of(added) if added else 0, *(needed for needed, _ in needs))
