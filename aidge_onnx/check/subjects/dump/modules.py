"""PyTorch's modules, as far as its exporters leave a trace of them in a file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from onnx import NodeProto

from aidge_onnx import ops
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.core.node import Node

_SCOPES = "pkg.torch.onnx.name_scopes"
_IN_PLACE = ops.ReLU | ops.Clip


class Modules:
    def __init__(self, model: Original) -> None:
        self.model, self.outputs = model, {value.name for value in model.graph.outputs}
        self.readers = model.readers
        members: defaultdict[str, list[Node]] = defaultdict(list)
        for node in model.graph.nodes:
            for scope in _scopes(model.protos[node]):
                members[scope].append(node)
        self._results: defaultdict[str, list[str]] = defaultdict(list)
        for scope, nodes in members.items():
            inside = set(nodes)
            names = [value.name for node in nodes for value in node.results]
            leaving = [name for name in names if name in self.outputs or not inside.issuperset(self.readers[name])]
            for alias in {scope, re.sub(r"_\d+$", "", scope)}:  # the second call of `relu` is `relu_1`
                self._results[_plain(alias)] += leaving

    def results(self, key: str) -> list[str]:
        """The tensors that leave the module of this name. There are several if it is called several times."""
        return self._results.get(_plain(re.sub(r":\d+$", "", key)), [])

    def overwriting(self, name: str) -> Iterator[str]:
        """The tensors that may have taken its memory since a hook saw it, as by ReLU(inplace=True) or +=."""
        while name not in self.outputs and len(readers := self.readers[name]) == 1:
            op = readers[0].op
            if not isinstance(op, _IN_PLACE) and op.accuracy.kind not in ("elementwise", "gated"):
                return
            yield (name := readers[0].results[0].name)

    def may_hold_a_batch_norm(self, name: str) -> bool:
        node = self.model.graph.value(name).producer
        return node is not None and isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Gemm)

    def has_new_weights(self, name: str) -> bool:
        """Whether the exporter computed the weights of the convolution that gives this tensor."""
        node = self.model.graph.value(name).producer
        return node is not None and self.model.protos[node].input[1].startswith("onnx::Conv")


def batch_norms_after(key: str, keys: Iterable[str]) -> list[str]:
    """Those of `keys` that are named like the BatchNorm after this module: bn2 for conv2, or the next of a sequence."""
    head, number = re.fullmatch(r"(.*?)(\d*)", _plain(key), re.DOTALL).groups()  # type: ignore[union-attr]
    if number and head[-1:] in ("", "_"):
        return [other for other in keys if _plain(other) == f"{head}{int(number) + 1}"]
    parent = re.sub(r"[^./]*$", "", key) if re.search(r"[./]", key) else head[: head.rfind("_") + 1]
    pattern = rf"{re.escape(_plain(parent))}.*(bn|norm)[^\d]*{number}"
    return [other for other in keys if re.fullmatch(pattern, _plain(other), re.IGNORECASE)]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")


def _scopes(node: NodeProto) -> list[str]:
    """The modules that hold the node, from the outermost."""
    for entry in node.metadata_props:
        if entry.key == _SCOPES:
            return [scope for scope in re.findall(r"'([^']*)'", entry.value)[:-1] if scope]  # the model's own is empty
    path = next((name for name in (node.name, *node.output) if name.startswith("/")), "")
    scopes, previous = [""], ""
    for part in path.split("/")[1:-1]:  # an item of a sequence repeats the sequence's name: /layer1/layer1.0/conv1
        scopes.append(f"{scopes[-1]}.{part.removeprefix(f'{previous}.')}".lstrip("."))
        previous = part
    return scopes[1:]
