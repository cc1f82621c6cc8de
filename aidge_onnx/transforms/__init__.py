"""From graph to graph: another opset, other shapes and names, fewer nodes."""
