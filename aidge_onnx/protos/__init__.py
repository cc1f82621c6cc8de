"""How ONNX spells a graph, in both directions. Nothing here infers or runs."""
