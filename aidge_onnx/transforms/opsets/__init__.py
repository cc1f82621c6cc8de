"""A graph at another opset. Start reading at `retarget`."""
