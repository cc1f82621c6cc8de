"""Building an export, running it, and holding what it shows against onnxruntime."""
