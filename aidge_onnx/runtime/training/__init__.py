"""Gradients of a whole graph."""
