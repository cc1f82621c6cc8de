"""What a survey is made of, and ONNX's own node cases as such."""

from __future__ import annotations

import importlib
import pkgutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from aidge_onnx.check.verdict.difference import dense
from aidge_onnx.core.types import Data


@dataclass(frozen=True)
class Trial:
    """A small model that tries one operator, with its inputs."""

    operator: str
    family: str
    """node, constants, opset, values, shapes or trap."""
    name: str
    model: ModelProto
    feeds: Mapping[str, Data]
    stored: Mapping[str, Data] | None = None
    """The right outputs, where they are known without onnxruntime, to within `rtol` and `atol`."""
    rtol: float = 0.0
    atol: float = 0.0

    @property
    def size(self) -> int:
        return self.model.ByteSize() + sum(dense(data).size for data in self.feeds.values())


def node_cases(operators: Sequence[str] = ()) -> Iterator[Trial]:
    """Of these operators, or of all. Those that spell a function out are left aside: they try no single operator."""
    from onnx.backend.test.case import node as package

    # Importing a module generates its cases, which takes seconds for some. So only the likely ones are imported.
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            parts = module.name.removeprefix(f"{package.__name__}.").split(".")
            source = Path(package.__path__[0], *parts).with_suffix(".py")
            text = source.read_text("utf-8") if source.is_file() else ""
            if not operators or any(f'"{name}"' in text or name.lower() == source.stem for name in operators):
                importlib.import_module(module.name)
    for case in sorted(package._NodeTestCases, key=lambda case: case.name):
        assert case.model and case.data_sets
        graph = case.model.graph
        if "_expanded" not in case.name and (not operators or graph.node[-1].op_type in operators):
            feeds, stored = (
                {value.name: _data(item) for value, item in zip(values, items, strict=True)}
                for values, items in zip((graph.input, graph.output), case.data_sets[0], strict=True)
            )
            name = case.name.removeprefix("test_")
            yield Trial(graph.node[-1].op_type, "node", name, case.model, feeds, stored, case.rtol, case.atol)


def _data(item: Any) -> Data:
    if isinstance(item, TensorProto):
        return numpy_helper.to_array(item)
    if isinstance(item, list | tuple):
        return [_data(element) for element in item]
    if item is None or isinstance(item, dict):
        return item
    array = np.asarray(item)
    return array.astype(object) if array.dtype.kind == "U" else array
