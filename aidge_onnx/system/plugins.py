"""A user's own modules, which add operators and kernels when they are imported."""

import importlib
import importlib.util
import sys
from pathlib import Path

from aidge_onnx.errors import InputError

IMPORTED: list[str] = []
"""What a worker process must import to know the same operators and kernels."""


def import_plugin(plugin: str) -> None:
    """Import a file, or a module from the path or the current folder, once."""
    file = Path(plugin if plugin.endswith(".py") or Path(plugin).is_file() else f"{plugin}.py").resolve()
    is_file = file.is_file() or plugin.endswith(".py")
    key = str(file) if is_file else plugin
    if key in IMPORTED:
        return
    try:
        if is_file:
            _import_file(file)
        else:
            sys.path.append(str(Path.cwd()))
            importlib.import_module(plugin)
    except Exception as error:
        raise InputError(f"Cannot import the plugin {plugin!r}: {type(error).__name__}: {error}") from error
    IMPORTED.append(key)


def _import_file(file: Path) -> None:
    spec = importlib.util.spec_from_file_location(f"aidge_onnx_plugin_{len(IMPORTED)}", file)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
