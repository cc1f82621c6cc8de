"""Plain NumPy kernels, written to be read beside the ONNX specification. One file per family."""

from aidge_onnx.backends.kernel import Kernel
from aidge_onnx.backends.registry import FORWARD, REFERENCE, Registry
from aidge_onnx.system.discovery import import_families

import_families(__name__)

BUILT_IN: Registry[Kernel] = Registry("forward")
"""These kernels as they are now, before a user can replace any."""
BUILT_IN.kernels = {op: {REFERENCE: dict(tables[REFERENCE])} for op, tables in FORWARD.kernels.items()}
