"""A user's function as text that runs without this package, in another environment or in a bug report."""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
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
    name, text = getattr(function, "__name__", ""), _Text(getattr(function, "__module__", ""))
    text.spell(name, function, decorated=True)
    ordered = sorted(text.parts.values(), key=lambda part: part.startswith(("def ", "class ", "@")))
    return "\n".join(["from __future__ import annotations\n", *ordered, _LOAD.format(name=name)])


class _Text:
    """Definitions from the module `home` are copied, with the values that they have now. Others are imported."""

    def __init__(self, home: str) -> None:
        self.parts: dict[str, str] = {}
        self._home, self._values = home, dict[str, Any]()

    def spell(self, name: str, value: Any, *, decorated: bool = False) -> None:
        if name in self._values:
            if self._values[name] is not value and repr(self._values[name]) != repr(value):
                raise InputError(
                    f"The runtime cannot be written down for use without this package, because {name!r} stands for "
                    "two things in it. Rename one of them."
                )
            return
        self._values[name] = value
        self.parts[name] = self._statement(name, value, decorated)

    def _statement(self, name: str, value: Any, decorated: bool) -> str:
        if value is sys.modules[_PACKAGE]:  # of which only the way to decline is needed
            return f"class {name}:\n    UnsupportedError = NotImplementedError\n"
        if value is UnsupportedError:
            return f"{name} = NotImplementedError"
        if isinstance(value, ModuleType):
            return f"import {name}" if value.__name__ == name else f"import {value.__name__} as {name}"
        if isinstance(value, FunctionType | type) and value.__module__ == self._home:
            return self._definition(name, value, decorated)
        if getattr(inspect.getmodule(value), own_name := getattr(value, "__name__", ""), self) is value:
            return f"from {value.__module__} import {own_name} as {name}"
        if _is_literal(value):
            return f"{name} = {value!r}"
        raise _unwritable(name)

    def _definition(self, name: str, value: FunctionType | type, decorated: bool) -> str:
        try:
            definition = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
        except (OSError, SyntaxError) as error:
            raise _unwritable(name) from error
        if not isinstance(definition, ast.FunctionDef | ast.ClassDef) or definition.name != name:
            raise _unwritable(name)
        if decorated:
            definition.decorator_list = []
        if isinstance(value, FunctionType) and isinstance(definition, ast.FunctionDef):
            self._complete_function(definition, value)
        elif isinstance(value, type) and isinstance(definition, ast.ClassDef):
            self._complete_class(definition, value)
        return f"{ast.unparse(definition)}\n"

    def _complete_function(self, definition: ast.FunctionDef, function: FunctionType) -> None:
        arguments, keywords = definition.args, function.__kwdefaults__ or {}
        arguments.defaults = [self._expression(value) for value in function.__defaults__ or ()]
        arguments.kw_defaults = [
            self._expression(keywords[each.arg]) if each.arg in keywords else None for each in arguments.kwonlyargs
        ]
        self._spell_globals_in(definition.decorator_list)
        names = list(_names(function.__code__))
        scope = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, value in (scope | dict(inspect.getclosurevars(function).nonlocals)).items():
            if name != "__class__":  # which `super()` reads
                self.spell(name, value)
            if isinstance(value, ModuleType) and value.__name__ != _PACKAGE:
                for submodule in sys.modules.keys() & {f"{value.__name__}.{attribute}" for attribute in names}:
                    self.parts[submodule] = f"import {submodule}"

    def _complete_class(self, definition: ast.ClassDef, kind: type) -> None:
        definition.bases = [self._expression(base) for base in kind.__bases__]
        methods = {each.name: each for each in definition.body if isinstance(each, ast.FunctionDef)}
        others = [each for each in definition.body if not isinstance(each, ast.FunctionDef)]
        self._spell_globals_in([*definition.decorator_list, *definition.keywords, *others])
        for name, value in vars(kind).items():
            if name in methods:
                function = inspect.unwrap(value.fget if isinstance(value, property) and value.fget else value)
                if not isinstance(function, FunctionType) or function.__name__ != name:
                    raise _unwritable(f"{kind.__name__}.{name}")
                self._complete_function(methods[name], function)
            elif not name.startswith(("__", "_abc_")):  # it may have been set since the class was made
                definition.body += ast.parse(f"{name} = {ast.unparse(self._expression(value))}").body

    def _spell_globals_in(self, trees: Sequence[ast.AST]) -> None:
        scope = getattr(sys.modules.get(self._home), "__dict__", {})
        for node in (node for tree in trees for node in ast.walk(tree)):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in scope:
                self.spell(node.id, scope[node.id])

    def _expression(self, value: Any) -> ast.expr:
        if _is_literal(value):
            return ast.parse(repr(value), mode="eval").body
        self.spell(name := getattr(value, "__name__", type(value).__name__).replace(".", "_"), value)
        return ast.Name(name)


def _is_literal(value: Any) -> bool:
    with suppress(ValueError, SyntaxError):
        return bool(ast.literal_eval(repr(value)) == value)
    return False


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
