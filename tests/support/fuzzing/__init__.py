"""Mutated models, and the proof that each gives a result or an AidgeError."""
