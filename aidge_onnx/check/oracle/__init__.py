"""What onnxruntime computes from the file as it is stored."""
