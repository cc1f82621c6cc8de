"""Comparing with onnxruntime: the oracle, tolerances, the report and the reducer."""
