"""Where an export can run: on this machine, or on a Cortex-M4 that QEMU emulates."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from aidge_onnx.errors import AidgeError, printable
from aidge_onnx.export_c.example.files import BOARD_COMPILER, BOARD_FLAGS, EMULATOR, EMULATOR_FLAGS, PROCESSOR_FLAGS
from aidge_onnx.system.scratch import scratch_folder

_HOST_COMPILERS = "cc", "gcc", "clang"
_PACKAGES = "On Debian: apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm."


class MissingTool(AidgeError):
    """A compiler or the emulator is not installed, or does not work."""


@dataclass(frozen=True)
class Target:
    compiler: Sequence[str]
    """With its flags."""
    linking: Sequence[str] = ()
    """What else a program is built of."""
    emulator: Sequence[str] = ()

    def __str__(self) -> str:
        first_line = run([self.compiler[0], "--version"]).stdout.decode(errors="replace").partition("\n")[0]
        version = re.findall(r"(?<![\w.:-])\d+\.\d+\.\d+", first_line)[-1:]
        return " ".join([Path(self.compiler[0]).name, *version, *["under QEMU"] * bool(self.emulator)])


def host() -> Target:
    """It follows $CC and $CFLAGS, as the example's Makefile does."""
    compiler = _words("CC") or [name for name in _HOST_COMPILERS if shutil.which(name)][:1]
    if not compiler:
        raise MissingTool("No C compiler was found. Install gcc or clang, or name one in $CC.")
    found = _find(compiler[0], "So no C compiler was found: correct $CC, or unset it.")
    return Target(_tried([found, *compiler[1:], "-std=c99", *(_words("CFLAGS") or ["-O2"])], "-lm"))


def cortex_m4() -> Target:
    """It follows $BOARD_CC, $BOARD_CFLAGS and $QEMU, as the example's Makefile does."""
    compiler, emulator = _words("BOARD_CC") or [BOARD_COMPILER], _words("QEMU") or [EMULATOR]
    compiler[0], emulator[0] = _find(compiler[0], _PACKAGES), _find(emulator[0], _PACKAGES)
    compiler += ["-std=c99", *(_words("BOARD_CFLAGS") or ["-O2"]), *PROCESSOR_FLAGS]
    return Target(_tried(compiler, "--specs=rdimon.specs", _PACKAGES), BOARD_FLAGS, [*emulator, *EMULATOR_FLAGS])


def run(
    command: Sequence[str], folder: Path | None = None, seconds: float | None = None
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    except OSError as error:
        raise MissingTool(f"Cannot start {command[0]!r}: {error.strerror}.") from error


def cause_in(output: bytes) -> str:
    """The line of a tool's or a program's output that best says why it failed."""
    lines = [line for line in output.decode(errors="replace").splitlines() if line.strip() and line[0] != "#"]
    errors = [line for line in lines if "error" in line.lower()]
    return printable(next(iter(errors or lines[-1:]), "no message"))[:200].rstrip(".")


def _tried(compiler: list[str], library: str, advice: str = "") -> list[str]:
    """So that a missing C library or a wrong flag is not held against the export."""
    with scratch_folder() as folder:
        (folder / "empty.c").write_text("#include <stdio.h>\nint main(void) { return 0; }\n", "ascii")
        done = run([*compiler, "empty.c", library, "-o", "empty"], folder)
    if done.returncode:
        name = Path(compiler[0]).name
        raise MissingTool(f"{name} cannot build an empty program: {cause_in(done.stderr)}. {advice}".rstrip())
    return compiler


def _find(program: str, advice: str) -> str:
    if found := shutil.which(program):
        return str(Path(found).absolute())
    raise MissingTool(f"{printable(program)} is not installed. {advice}")


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""), posix=os.name != "nt")
    except ValueError as error:
        raise MissingTool(f"${variable} cannot be read: {error}.") from error
