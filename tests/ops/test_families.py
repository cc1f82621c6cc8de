"""Where an operator is found, by a reader and by a type checker."""

import ast
from pathlib import Path

import pytest

from aidge_onnx import ops
from aidge_onnx.core.operator import Operator

CLASSES = {name: getattr(ops, name) for name in ops.__all__}
FOLDERS = [
    *("protos/history", "backends/reference", "backends/gradients", "backends/cpu/rules"),
    *("transforms/opsets/equivalents", "export_c/rules"),
]
REGISTERS = {"history", "register_forward", "register_backward", "rule", "formula", "rewrite", "definition"}
WITHOUT_FAMILY = {"builtin", "general"}
"""For the operators of core/, and for every operator."""


def test_dir_and_type_checkers_see_every_operator():
    statements = ast.walk(ast.parse(Path(ops.__file__).read_text(encoding="utf-8")))
    starred = {line.module for line in statements if isinstance(line, ast.ImportFrom) and line.names[0].name == "*"}
    assert starred == {op.__module__ for op in CLASSES.values()}
    assert set(CLASSES) <= set(dir(ops))


def families(op_class=Operator):
    """Of every class in ops/, by name."""
    found = {op_class.__name__: op_class.__module__.split(".")[2]} if "aidge_onnx.ops." in op_class.__module__ else {}
    return found | {name: family for child in op_class.__subclasses__() for name, family in families(child).items()}


def names(*trees):
    return {getattr(node, "id", None) or getattr(node, "attr", None) for tree in trees for node in ast.walk(tree)}


@pytest.mark.parametrize("folder", FOLDERS)
def test_what_is_registered_for_an_operator_is_in_the_file_named_after_its_family(folder):
    """What serves several families at once stands with one of them."""
    family_of, seen = families(), 0
    for path in (Path(ops.__file__).parents[1] / folder).glob("*.py"):
        for statement in ast.parse(path.read_text(encoding="utf-8")).body:
            used = names(*getattr(statement, "decorator_list", [statement]))
            if used & REGISTERS:
                served = {family_of[name] for name in used & family_of.keys()}
                assert path.stem in (served or {*family_of.values(), *WITHOUT_FAMILY}), f"{path}:{statement.lineno}"
                seen += 1
    assert seen > 20
