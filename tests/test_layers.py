"""Imports point down the list of layers only."""

import ast
import graphlib
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "aidge_onnx"
LAYERS = [
    *("cli", "onnx_backend", "export_c", "aidge", "convert", "bench", "check", "quantization", "inputs", "building"),
    *("onnx_io", "transforms", "runtime", "compile", "inference", "backends", "protos", "ops", "core", "system"),
    "errors",
]
CHECK_LAYERS = ["survey", "batch", "reduce", "case", "compare", "report", "passes", "subjects", "verdict", "oracle"]
FAMILY_FOLDERS = {"ops", "history", "reference", "gradients", "rules", "equivalents"}
CPU_LAYERS = ["compiler", "rules", "rulebook", "builder", "bands", "archive", "steps", "loops", "native"]
FILES = [path for path in sorted(PACKAGE.rglob("*.py")) if path.parent != PACKAGE or not path.stem.startswith("__")]


def module(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)


@cache
def imported(path):
    return list(_imports(path))


def _imports(path):
    for statement in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            assert not statement.level
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)


@pytest.mark.parametrize(
    ("root", "layers"),
    [("aidge_onnx.", LAYERS), ("aidge_onnx.check.", CHECK_LAYERS), ("aidge_onnx.backends.cpu.", CPU_LAYERS)],
)
def test_imports_point_down(root, layers):
    def depth(name):
        layer = name.removeprefix(root).split(".")[0]
        return layers.index(layer) if name.startswith(root) and layer in layers else None

    pairs = [(module(path), name) for path in FILES for name in imported(path)]
    ranked = [(own, other) for own, other in pairs if None not in (depth(own), depth(other))]
    assert len(ranked) > 50
    assert [(own, other) for own, other in ranked if depth(other) < depth(own)] == []


def test_only_core_has_circles_of_imports():
    known = {module(path).removesuffix(".__init__"): path for path in FILES if path.parent.name != "core"}
    needs = {
        own: {name if name in known else name.rpartition(".")[0] for name in imported(path)} & known.keys() - {own}
        for own, path in known.items()
    }
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(known)


def test_no_folder_but_those_of_the_operator_families_needs_a_legend():
    sizes = Counter(path.parent for path in FILES if path.stem != "__init__" and path.parent.name not in FAMILY_FOLDERS)
    assert {folder: size for folder, size in sizes.items() if size > 14} == {}


def test_every_file_is_in_a_layer():
    assert {module(path).split(".")[1] for path in FILES} == set(LAYERS)


def test_only_the_oracle_and_its_own_backend_use_onnxruntime_and_only_the_referee_uses_onnx_reference():
    allowed = "aidge_onnx.check.", "aidge_onnx.bench.", "aidge_onnx.backends.onnxruntime."
    for path in FILES:
        for name in imported(path):
            assert not name.startswith("onnx.reference") or module(path).endswith(
                (".appeal.referee", ".adapters.on_onnx_reference")
            ), path
            assert not name.startswith("onnxruntime") or module(path).startswith(allowed), path
