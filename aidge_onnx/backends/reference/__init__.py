"""Plain NumPy kernels, written to be read beside the ONNX specification. One file per family."""

from aidge_onnx.system.discovery import import_families

import_families(__name__)
