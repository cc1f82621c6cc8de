"""The types and shapes of values, and constant folding."""
