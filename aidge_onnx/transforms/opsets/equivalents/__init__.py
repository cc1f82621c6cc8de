"""Exact equivalents for what an opset cannot spell, one file per family."""

from aidge_onnx.system.discovery import import_families

import_families(__name__)
