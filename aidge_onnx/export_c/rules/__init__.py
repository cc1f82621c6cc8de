"""Each operator as calls of kernels, one family to a file. A rule may raise `Refused`."""

from aidge_onnx.system.discovery import import_families

import_families(__name__)
