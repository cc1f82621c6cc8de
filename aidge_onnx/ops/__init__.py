"""What operators are, one file per family. Each is an attribute of this package: `ops.Conv`."""

from typing import TYPE_CHECKING

import aidge_onnx.core.builtin  # noqa: F401
from aidge_onnx.core.operator import OPERATORS
from aidge_onnx.system.discovery import import_families

if TYPE_CHECKING:
    # ruff: noqa: F403
    from aidge_onnx.core.builtin import *
    from aidge_onnx.ops.attention import *
    from aidge_onnx.ops.bert import *
    from aidge_onnx.ops.block_quantized import *
    from aidge_onnx.ops.cast import *
    from aidge_onnx.ops.control_flow import *
    from aidge_onnx.ops.convolution import *
    from aidge_onnx.ops.decoder import *
    from aidge_onnx.ops.elementwise import *
    from aidge_onnx.ops.experimental import *
    from aidge_onnx.ops.experts import *
    from aidge_onnx.ops.fixed_point import *
    from aidge_onnx.ops.fused import *
    from aidge_onnx.ops.generator import *
    from aidge_onnx.ops.hybrid import *
    from aidge_onnx.ops.image import *
    from aidge_onnx.ops.indexing import *
    from aidge_onnx.ops.matrix import *
    from aidge_onnx.ops.ml import *
    from aidge_onnx.ops.movement import *
    from aidge_onnx.ops.normalization import *
    from aidge_onnx.ops.packed import *
    from aidge_onnx.ops.pooling import *
    from aidge_onnx.ops.qlinear import *
    from aidge_onnx.ops.quantize import *
    from aidge_onnx.ops.recurrent import *
    from aidge_onnx.ops.reduction import *
    from aidge_onnx.ops.resize import *
    from aidge_onnx.ops.sequence import *
    from aidge_onnx.ops.signal import *
    from aidge_onnx.ops.text import *
    from aidge_onnx.ops.training import *
    from aidge_onnx.ops.trees import *
else:
    import_families(__name__)
    # The standard's classes come last, so that they win over another domain's of the same name.
    _BY_NAME = {op.__name__: op for op in sorted(OPERATORS.values(), key=lambda op: not op.onnx_domain)}
    globals().update(_BY_NAME)
    __all__ = sorted(_BY_NAME)
