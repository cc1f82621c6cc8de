"""What Aidge's kernels must not be given, and how what it lacks is written. One file for each family."""

from aidge_onnx.system.discovery import import_families

import_families(__name__)
