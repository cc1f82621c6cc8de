"""How older opsets spelled each operator, one file per family."""

from aidge_onnx.system.discovery import import_families

import_families(__name__)
