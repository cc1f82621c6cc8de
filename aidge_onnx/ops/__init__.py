"""What operators are, one file per family. Each is an attribute of this package: `ops.Conv`."""

import aidge_onnx.core.builtin  # noqa: F401
from aidge_onnx.core.operator import OPERATORS, Operator
from aidge_onnx.system.discovery import import_families

_BY_NAME: dict[str, type[Operator]] = {}
import_families(__name__)

# The standard's classes come last, so that they win over another domain's of the same name.
_BY_NAME |= {op.__name__: op for op in sorted(OPERATORS.values(), key=lambda op: not op.onnx_domain)}
__all__ = sorted(_BY_NAME)


def __getattr__(name: str) -> type[Operator]:
    if name not in _BY_NAME:
        raise AttributeError(f"There is no operator named {name!r}.")
    return _BY_NAME[name]
