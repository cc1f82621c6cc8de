"""Speed and memory, beside onnxruntime's."""
