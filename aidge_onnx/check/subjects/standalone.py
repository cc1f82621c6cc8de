"""A user's function as text that runs without this package, in another environment or in a bug report."""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from aidge_onnx.errors import InputError, UnsupportedError

_PACKAGE = __name__.partition(".")[0]
_LOAD = """
def load(path, options, _load={name}):
    import onnx

    return _load(onnx.load(path))
"""


def adapter_text(function: Callable[..., Any]) -> str:
    """The function, what it names, and a `load` as in `adapters`. Raises InputError if that cannot be written down."""
    parts: dict[str, str] = {}
    name = getattr(function, "__name__", "")
    _spell(name, function, getattr(function, "__module__", ""), parts, decorated=True)
    ordered = sorted(parts.values(), key=lambda part: part.startswith(("def ", "class ", "@")))
    return "\n".join(["from __future__ import annotations\n", *ordered, _LOAD.format(name=name)])


def _spell(name: str, value: Any, home: str, parts: dict[str, str], *, decorated: bool = False) -> None:
    if name in parts:
        return
    if value is sys.modules[_PACKAGE]:  # of which only the way to decline is needed
        parts[name] = f"class {name}:\n    UnsupportedError = NotImplementedError\n"
    elif value is UnsupportedError:
        parts[name] = f"{name} = NotImplementedError"
    elif isinstance(value, ModuleType):
        parts[name] = f"import {name}" if value.__name__ == name else f"import {value.__name__} as {name}"
    elif isinstance(value, FunctionType | type) and value.__module__ == home:
        parts[name] = ""  # it may name itself
        definition = _definition(name, value, decorated)
        functions = [value] if isinstance(value, FunctionType) else vars(value).values()
        for function in functions:
            if isinstance(function, FunctionType):
                _spell_named_by(function, home, parts)
        del parts[name]
        parts[name] = definition
    elif getattr(inspect.getmodule(value), own_name := getattr(value, "__name__", ""), parts) is value:
        parts[name] = f"from {value.__module__} import {own_name} as {name}"
    else:
        with suppress(ValueError, SyntaxError):
            if ast.literal_eval(repr(value)) == value:
                parts[name] = f"{name} = {value!r}"
                return
        raise _unwritable(name)


def _spell_named_by(function: FunctionType, home: str, parts: dict[str, str]) -> None:
    names = list(_names(function.__code__))
    scope = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, value in (scope | dict(inspect.getclosurevars(function).nonlocals)).items():
        _spell(name, value, home, parts)
        if isinstance(value, ModuleType) and value.__name__ != _PACKAGE:
            for submodule in sys.modules.keys() & {f"{value.__name__}.{attribute}" for attribute in names}:
                parts[submodule] = f"import {submodule}"


def _definition(name: str, value: FunctionType | type, decorated: bool) -> str:
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
    except (OSError, SyntaxError) as error:
        raise _unwritable(name) from error
    if not isinstance(definition, ast.FunctionDef | ast.ClassDef) or definition.name != name:
        raise _unwritable(name)
    if decorated:
        definition.decorator_list = []
    return f"{ast.unparse(definition)}\n"


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _unwritable(name: str) -> InputError:
    return InputError(
        f"The runtime cannot be written down for use without this package, because of {name!r}. Define its function "
        "with `def` in a file, and let it use only modules, functions, classes and plain numbers or text from outside."
    )
