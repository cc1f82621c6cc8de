"""The example program of an export, built and run on given inputs."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aidge_onnx.check.subjects.dump.log import is_log, read_log
from aidge_onnx.core.dtypes import Array
from aidge_onnx.errors import AidgeError, InputError, UnsupportedError
from aidge_onnx.export_c.example.files import FOLDER
from aidge_onnx.export_c.exporting import write
from aidge_onnx.export_c.network import Network
from aidge_onnx.export_c.proof.targets import Target, cause_in, run
from aidge_onnx.system.scratch import scratch_folder
from aidge_onnx.system.worker import ending

_INPUTS = "inputs.bin"
_SECONDS_TO_START, _SECONDS_PER_OPERATION = 600, 2e-6
"""Far more than the emulator needs on a busy machine, so that only a program that never ends meets them."""


class ProgramError(AidgeError):
    """The C did not build, crashed or gave an error."""


@dataclass(frozen=True)
class Printed:
    """What a run of the example printed."""

    text: bytes

    def field(self, name: str) -> str:
        """The first word of the line that begins with this name and a colon."""
        found = re.search(rf"^{name}: (\w+)".encode(), self.text, re.MULTILINE)
        if found is None:
            raise ProgramError(f"The program ended without printing its {name}.")
        return found[1].decode()


def run_example(network: Network, target: Target, feeds: Mapping[str, Array], *, traced: bool = False) -> Printed:
    with scratch_folder() as scratch:
        write(network, scratch)
        folder = scratch / FOLDER
        (folder / _INPUTS).write_bytes(_input_bytes(network, feeds))
        macros = [f'-DINPUT_FILE="{_INPUTS}"', *[f"-D{network.name.upper()}_TRACE"] * traced]
        _build([*target.compiler, *macros, *target.linking, "main.c", f"../{network.name}.c", "-lm"], folder)
        seconds = _SECONDS_TO_START + _SECONDS_PER_OPERATION * network.multiply_adds
        try:
            done = run([*target.emulator, str(folder / "example.out")], folder, seconds)
        except subprocess.TimeoutExpired:
            raise ProgramError(f"The program did not end within {seconds:.0f} s.") from None
    if done.returncode:
        raise ProgramError(f"The program failed ({ending(done.returncode)}): {cause_in(done.stderr + done.stdout)}")
    return Printed(done.stdout)


def shown_tensors(
    network: Network, target: Target, feeds: Mapping[str, Array], *, confirm: bool = True
) -> dict[str, Array]:
    """The results of all layers and the outputs, by their names in the model.

    They come from a build that traces. `confirm` holds its outputs against those of the build that does not.
    """
    traced = run_example(network, target, feeds, traced=True)
    if confirm and traced.field("checksum") != run_example(network, target, feeds).field("checksum"):
        raise ProgramError("The program gives other outputs when it is built to trace its layers.")
    by_key = read_log(traced.text, "the program's output") if is_log(traced.text) else {}
    tensors = {port.name: np.zeros(port.shape, port.dtype) for port in network.outputs if not port.size}
    ports = *(port for layer in network.layers for port in layer.tensors), *network.outputs
    return tensors | {port.name: by_key[port.key] for port in ports if port.key in by_key}


def _input_bytes(network: Network, feeds: Mapping[str, Array]) -> bytes:
    for port in network.inputs:
        if (x := feeds[port.name]).shape != port.shape or x.dtype != port.dtype:
            raise InputError(f"The C takes {port.name!r} as {port.dtype}{list(port.shape)}, not as {list(x.shape)}.")
    if others := feeds.keys() - {port.name for port in network.inputs}:
        raise UnsupportedError(f"{min(others)!r} is a weight, and so a constant in C. Leave it out of the inputs.")
    return b"".join(feeds[port.name].tobytes() for port in network.inputs)


def _build(command: list[str], folder: Path) -> None:
    done = run([*command, "-o", "example.out"], folder)
    if b"will not fit in region" in done.stderr:
        raise UnsupportedError("The weights and the RAM do not fit the 16 MB of the emulated board.")
    if done.returncode:
        raise ProgramError(f"{Path(command[0]).name} failed ({ending(done.returncode)}): {cause_in(done.stderr)}")
