"""Tensors that were saved elsewhere: reading them, finding their places in the model, and writing such a dump."""
