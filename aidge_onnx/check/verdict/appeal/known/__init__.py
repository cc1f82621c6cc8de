"""Where onnxruntime is known to depart from the specification, which we follow, or where that leaves a result open.

An entry gives the elements at which our result is the specification's, or one that a reading of it allows. It gets that
value from a formula, from onnxruntime on an equivalent node, or else from the package's built-in kernel.
"""

from aidge_onnx.check.verdict.appeal.known.entries import ENTRIES, known_differences
from aidge_onnx.system.discovery import import_families

__all__ = ["ENTRIES", "known_differences"]
import_families(__name__)
