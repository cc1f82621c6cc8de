"""The opt-in backend that hands nodes to onnxruntime, and keeps the tensors between them in its memory."""

from aidge_onnx.backends.onnxruntime.session import NodeSession
from aidge_onnx.backends.registry import FORWARD

FORWARD.open_ended["onnxruntime"] = NodeSession
