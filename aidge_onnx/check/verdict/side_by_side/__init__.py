"""Verdicts on the tensors of another file or of a dump, which cannot be asked to run a node again."""
