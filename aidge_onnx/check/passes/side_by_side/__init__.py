"""Tensors that are already there: those of another file or of a dump."""
