"""Where an operator is found, by a reader and by a type checker."""

import ast
from pathlib import Path

from aidge_onnx import ops

CLASSES = {name: getattr(ops, name) for name in ops.__all__}


def test_dir_and_type_checkers_see_every_operator():
    statements = ast.walk(ast.parse(Path(ops.__file__).read_text(encoding="utf-8")))
    starred = {line.module for line in statements if isinstance(line, ast.ImportFrom) and line.names[0].name == "*"}
    assert starred == {op.__module__ for op in CLASSES.values()}
    assert set(CLASSES) <= set(dir(ops))
