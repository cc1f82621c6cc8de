"""Judging a model node by node. Start reading at `compare`."""
