from dataclasses import replace

import pytest

from aidge_onnx.backends.cpu import compiler
from aidge_onnx.backends.cpu.native.target import runnable

OWN = {name: target for name, target in runnable().items() if not target.has_amx}  # AMX bears on integers alone
HOST = next(iter(OWN.values()))
# LLVM splits vectors that are too wide, so the tiles of the other families are tested on any machine.
TARGETS = {
    "tiled-as-avx512": replace(HOST, vector_bytes=64, registers=32),
    "tiled-as-neon": replace(HOST, vector_bytes=16, registers=32),
} | OWN


@pytest.fixture(params=TARGETS)
def target(request, monkeypatch):
    monkeypatch.setattr(compiler, "current", lambda: TARGETS[request.param])
    return request.param
