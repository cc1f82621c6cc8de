"""The dot product of narrow integers, with every set of instructions that this machine runs."""

import ctypes
import re
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from aidge_onnx.backends.cpu.native import access, jit
from aidge_onnx.backends.cpu.native.code import Code
from aidge_onnx.backends.cpu.native.dot import dot
from aidge_onnx.backends.cpu.native.target import Target, runnable
from aidge_onnx.core.dtypes import INT8, INT16, INT32, UINT8
from tests.support.native import INTEGER_TARGETS

FACTORS = [*product([UINT8, INT8], repeat=2), (INT16, INT16)]
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


def text(target, dtypes, lanes, depth, small=False):
    code = Code(target)
    a, b = (access.load(code, f"%{x}", t, 1, lanes * depth, lanes * depth) for x, t in zip("ab", dtypes, strict=True))
    total = dot(access.load(code, "%total", INT32, 1, lanes, lanes), a, b, small=small)
    access.store(code, "%total", total, {lane: lane for lane in range(lanes)})
    code.do("ret void")
    return code.function("void @entry(ptr %total, ptr %a, ptr %b)")


@pytest.mark.parametrize("name", INTEGER_TARGETS)
def test_sums_are_exact_at_the_ends_of_each_range(name):
    target, random = INTEGER_TARGETS[name], np.random.default_rng(0)
    cases = [(dtypes, lanes, depth, False) for dtypes in FACTORS for lanes in (1, target.lanes) for depth in (2, 4)]
    cases += [((UINT8, INT8), lanes, 4, small) for lanes in (2, 4, 32) for small in (False, True)]
    libraries = jit.libraries([text(target, *case) for case in cases], target)
    for (dtypes, lanes, depth, small), library in zip(cases, libraries, strict=True):
        kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(library.address)
        ends = [(np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in dtypes]
        ends[1] = (-64, 64) if small else ends[1]
        drawn = [[random.integers(*own, lanes * depth, endpoint=True) for own in ends] for _ in range(4)]
        for pair in [*product(*ends), *drawn]:
            a, b = (np.full(lanes * depth, x, dtype) for x, dtype in zip(pair, dtypes, strict=True))
            total = random.integers(-(2**31), 2**31, lanes, INT32)
            expected = (total + (a.astype(np.int64) * b).reshape(lanes, depth).sum(1)).astype(INT32)
            kernel(total.ctypes.data, a.ctypes.data, b.ctypes.data)
            assert total.tolist() == expected.tolist(), (dtypes, lanes, depth)


@pytest.mark.parametrize(
    ("target", "first", "depth", "instruction"),
    [
        (Target(X86, "cascadelake", "", 64, 32, True, True, 1 << 20, 64, True), UINT8, 4, r"vpdpbusd.*zmm"),
        (Target(X86, "alderlake", "", 32, 16, True, True, 1 << 20, 32, True), UINT8, 4, r"vpdpbusd.*ymm"),
        (Target(X86, "haswell", "", 32, 16, True, True, 1 << 18, 32), UINT8, 4, r"vpmaddwd.*ymm"),
        (Target(ARM, "cortex-a76", "", 16, 32, True, True, 1 << 18, 16, True), INT8, 4, r"sdot\s"),
        (Target(ARM, "cortex-a53", "", 16, 32, True, True, 1 << 18, 16), INT8, 2, r"smull(.|\n)*sadalp"),
    ],
    ids=lambda x: getattr(x, "cpu", ""),
)
def test_each_processor_uses_its_own_instruction_and_none_that_saturates(target, first, depth, instruction):
    listing = jit.assembly(text(target, (first, INT8), target.lanes, depth), target)
    assert re.search(instruction, listing)
    assert not re.search("pmaddubsw|vpdpbusds", listing)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's list of the processor's features")
def test_the_dot_product_of_vnni_or_neon_is_found_where_there_is_one():
    features = set(Path("/proc/cpuinfo").read_text(encoding="utf-8").split())
    assert next(iter(runnable().values())).has_dot == bool(features & {"avx512_vnni", "avx_vnni", "asimddp"})
