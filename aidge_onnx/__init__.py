"""Load, edit, run and convert ONNX models, and prove node by node that they match onnxruntime."""

# Names are imported on first use, so that the command line starts without NumPy, ONNX, LLVM or onnxruntime.
import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from aidge_onnx import ops as ops
    from aidge_onnx.aidge.reading import from_aidge as from_aidge
    from aidge_onnx.aidge.writing import to_aidge as to_aidge
    from aidge_onnx.backends.backward import register_backward as register_backward
    from aidge_onnx.backends.registry import register_forward as register_forward
    from aidge_onnx.backends.transfers import register_transfer as register_transfer
    from aidge_onnx.building import sequential as sequential
    from aidge_onnx.check.compare import compare as compare
    from aidge_onnx.check.subjects.runtimes import register_runtime as register_runtime
    from aidge_onnx.convert.conversion import convert_onnx as convert_onnx
    from aidge_onnx.core.accuracy import Accuracy as Accuracy
    from aidge_onnx.core.builtin import GenericOperator as GenericOperator
    from aidge_onnx.core.fields import attribute as attribute
    from aidge_onnx.core.graph import Graph as Graph
    from aidge_onnx.core.node import Node as Node
    from aidge_onnx.core.node import Value as Value
    from aidge_onnx.core.operator import Operator as Operator
    from aidge_onnx.core.operator import operator as operator
    from aidge_onnx.core.types import TensorType as TensorType
    from aidge_onnx.errors import AidgeError as AidgeError
    from aidge_onnx.errors import UnsupportedError as UnsupportedError
    from aidge_onnx.export_c.exporting import export_c as export_c
    from aidge_onnx.inference.graph import infer_types as infer_types
    from aidge_onnx.onnx_io.export import export_onnx as export_onnx
    from aidge_onnx.onnx_io.load import load_onnx as load_onnx
    from aidge_onnx.ops.cast import Cast as Cast
    from aidge_onnx.ops.cast import Convert as Convert
    from aidge_onnx.ops.elementwise import LeakyReLU as LeakyReLU
    from aidge_onnx.ops.elementwise import ReLU as ReLU
    from aidge_onnx.ops.fixed_point import QuantizedLeakyReLU as QuantizedLeakyReLU
    from aidge_onnx.ops.movement import Slice as Slice
    from aidge_onnx.quantization.float16 import to_float16 as to_float16
    from aidge_onnx.quantization.quantize import quantize as quantize
    from aidge_onnx.runtime.scheduler import Scheduler as Scheduler
    from aidge_onnx.transforms.renaming import rename as rename
    from aidge_onnx.transforms.shapes.setting import set_shapes as set_shapes
    from aidge_onnx.transforms.simplify import simplify as simplify

__version__ = "0.1.0"

_MODULES = {
    "aidge.reading": ["from_aidge"],
    "aidge.writing": ["to_aidge"],
    "backends.backward": ["register_backward"],
    "backends.registry": ["register_forward"],
    "backends.transfers": ["register_transfer"],
    "building": ["sequential"],
    "core.accuracy": ["Accuracy"],
    "core.builtin": ["GenericOperator"],
    "errors": ["AidgeError", "UnsupportedError"],
    "core.fields": ["attribute"],
    "core.graph": ["Graph"],
    "core.node": ["Node", "Value"],
    "core.operator": ["Operator", "operator"],
    "core.types": ["TensorType"],
    "export_c.exporting": ["export_c"],
    "inference.graph": ["infer_types"],
    "onnx_io.export": ["export_onnx"],
    "onnx_io.load": ["load_onnx"],
    "ops": ["Cast", "LeakyReLU", "QuantizedLeakyReLU", "ReLU", "Slice"],
    "ops.cast": ["Convert"],
    "check.compare": ["compare"],
    "check.subjects.runtimes": ["register_runtime"],
    "convert.conversion": ["convert_onnx"],
    "quantization.float16": ["to_float16"],
    "quantization.quantize": ["quantize"],
    "runtime.scheduler": ["Scheduler"],
    "transforms.renaming": ["rename"],
    "transforms.shapes.setting": ["set_shapes"],
    "transforms.simplify": ["simplify"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted([*_HOMES, "ops"])


def __getattr__(name: str) -> Any:
    if name in ("ops", "onnx_backend"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "operator":  # ours come first, so that a plugin's replaces one of the same ONNX name
        importlib.import_module(f"{__name__}.ops")
    found = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the package `export_c` would hide the function of that name."""
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """A runtime's function may name this package, and is pickled. Only plain modules are known to cloudpickle."""
        return importlib.import_module, (self.__name__,)


sys.modules[__name__].__class__ = _Package
