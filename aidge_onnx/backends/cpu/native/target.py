"""The processor that code is generated for."""

import ctypes
import os
import platform
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from aidge_onnx.errors import InputError

LINE_BYTES = 64
"""Of a cache."""


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    has_float16: bool
    """It converts float16 in hardware."""
    rounds: bool
    """It rounds floats to whole numbers in hardware."""
    l2_bytes: int = 1 << 19
    integer_bytes: int = 0
    """The widest vector that its own multiply-adds of integers take, or 0 if `dot` is to use none of them."""
    has_dot: bool = False
    """It sums four products of bytes in one instruction: VNNI, or NEON's dot product."""
    has_amx: bool = False
    """It multiplies matrices of bytes, and the system lets this process do so."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def lanes(self) -> int:
        """The float32 numbers in a vector."""
        return self.vector_bytes // 4


def current() -> Target:
    """This machine, or the narrower one that AIDGE_ONNX_TARGET names."""
    name, choices = os.environ.get("AIDGE_ONNX_TARGET"), runnable()
    if name and name not in choices:
        raise InputError(f"AIDGE_ONNX_TARGET is {name!r}, but this machine runs only {', '.join(choices)}.")
    return choices[name] if name else next(iter(choices.values()))


@cache
def runnable() -> dict[str, Target]:
    """The targets whose code this machine executes, widest first."""
    triple, l2 = llvm.get_process_triple(), _l2_bytes()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:
        features = llvm.FeatureMap()
    host: tuple[str, str, str] = triple, llvm.get_host_cpu_name(), features.flatten()
    if not triple.startswith("x86_64"):
        if triple.startswith(("aarch64", "arm64")):
            own = Target(*host, 16, 32, True, True, l2, 16)
            with_dot = replace(own, features=f"{own.features},+dotprod".lstrip(","), has_dot=True)
            return {"neon": with_dot if _arm_has_dot() else own}
        return {"generic": Target(*host, 16, 16, False, False, l2)}
    targets = {}
    if all(features.get(name) for name in ("avx512f", "avx512vl", "avx512bw", "avx512dq")):
        own = Target(*host, 64, 32, True, True, l2, 64, bool(features.get("avx512vnni")))
        if own.has_dot and features.get("amx-int8") and _may_use_amx():
            targets["amx"] = replace(own, has_amx=True)
        targets["avx512"] = own
    if all(features.get(name) for name in ("avx2", "fma", "f16c")):
        own = Target(*host, 32, 16, True, True, l2, 32, bool(features.get("avxvnni")))
        targets["avx2"] = replace(own, cpu="x86-64-v3", features="", has_dot=False) if targets else own
    if features.get("sse4.2"):
        targets["sse4"] = Target(triple, "x86-64-v2", "", 16, 16, False, True, l2, 16)
    return targets or {"generic": Target(*host, 16, 16, False, False, l2)}


def _may_use_amx() -> bool:
    """Linux must be asked. Its answer holds for all threads, and after a fork."""
    arch_prctl, request_permission, tile_data = map(ctypes.c_long, (158, 0x1023, 18))
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data)


def _arm_has_dot() -> bool:
    """LLVM does not list this feature. All of Apple's computers have it."""
    try:
        return b"asimddp" in Path("/proc/cpuinfo").read_bytes().split()
    except OSError:
        return platform.system() == "Darwin"


def _l2_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_bytes().strip()
        return min(max(int(size.removesuffix(b"K")) << 10, 1 << 18), 1 << 21)
    except (OSError, ValueError):
        return Target.l2_bytes
