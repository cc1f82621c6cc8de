"""The text of the example's files."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from aidge_onnx.core.dtypes import FLOAT16
from aidge_onnx.export_c.network import Network, Port
from aidge_onnx.export_c.syntax import INDENT, ORIGIN, c_type, listed

FOLDER = "example"
BOARD_COMPILER, EMULATOR = "arm-none-eabi-gcc", "qemu-system-arm"
PROCESSOR_FLAGS = "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"
BOARD_FLAGS = "-DEMULATED", "--specs=rdimon.specs", "-nostartfiles", "-Wl,--gc-sections", "-Tboard.ld", "board.c"
"""With the example's folder as the current one."""
EMULATOR_FLAGS = (
    *("-M", "mps2-an386", "-display", "none", "-monitor", "none", "-serial", "none", "-nic", "none"),
    *("-semihosting-config", "enable=on,target=native", "-icount", "shift=0,sleep=off", "-kernel"),
)
_MOST_PRINTED = 16
_RANDOM = "(state = state * 1664525u + 1013904223u)"


def example_files(network: Network) -> dict[str, str]:
    """By their paths within the export."""
    ports = *network.inputs, *network.outputs
    arguments = ["arena", *(port.identifier for port in ports)]
    fields = {
        "origin": ORIGIN,
        "name": network.name,
        "NAME": network.name.upper(),
        "buffers": "\n".join(f"static {c_type(p.dtype).name} {p.identifier}[{max(p.size, 1)}];" for p in ports),
        "reading": _statements(
            f"is_whole &= fread({port.identifier}, 1, {port.nbytes}, file) == {port.nbytes};"
            for port in network.inputs
            if port.size
        ),
        "making": _statements(_making(network)),
        "printing": _statements(line for port in network.outputs for line in _printing(port)),
        "call": listed(f"status = {network.name}_run(", arguments, ");", INDENT),
        "input_bytes": str(sum(port.nbytes for port in network.inputs)),
        "board_compiler": BOARD_COMPILER,
        "board_flags": " \\\n\t\t".join(map(" ".join, [PROCESSOR_FLAGS, BOARD_FLAGS])),
        "emulator": EMULATOR,
        "emulator_flags": " ".join(EMULATOR_FLAGS).replace(" -semihosting", " \\\n\t\t-semihosting"),
    }
    names = "main.c.in", "Makefile.in", "board.c", "board.ld"
    return {f"{FOLDER}/{name.removesuffix('.in')}": _filled(name, fields) for name in names}


def _filled(name: str, fields: Mapping[str, str]) -> str:
    return re.sub(r"@(\w+)@", lambda match: fields[match[1]], Path(__file__).with_name(name).read_text("ascii"))


def _statements(lines: Iterable[str]) -> str:
    return "\n".join(INDENT + line for line in lines)


def _making(network: Network) -> Iterator[str]:
    """Integers of more than 16 bits stay 0, since they are likely to be indices."""
    ports = [port for port in network.inputs if port.size and (port.dtype.kind == "f" or port.dtype.itemsize <= 2)]
    if ports:
        yield "uint32_t state = 1;"
    for port in ports:
        yield f"for (int32_t i = 0; i < {port.size}; i++) {port.identifier}[i] = {_made_up(port)};"


def _made_up(port: Port) -> str:
    """Floats lie between -1 and 1."""
    if port.dtype == FLOAT16:
        return f"(uint16_t)(({_RANDOM} >> 16 & 0x8BFF) | 0x3000)"
    if port.dtype.kind == "f":
        return f"(float)({_RANDOM} >> 8) / 8388608 - 1"
    return f"({c_type(port.dtype).name})({_RANDOM} >> {31 if port.dtype.kind == 'b' else 16})"


def _printing(port: Port) -> Iterator[str]:
    """A float16 is printed as its bits."""
    name = port.identifier
    form, type = ("%ld", "long") if port.dtype.kind != "f" and port.dtype.itemsize <= 2 else ("%.9g", "double")
    form, type = ("0x%04x", "unsigned") if port.dtype == FLOAT16 else (form, type)
    shown = min(port.size, _MOST_PRINTED)
    yield f'printf("{name}:");'
    if shown:
        yield f'for (int i = 0; i < {shown}; i++) printf(" {form}", ({type}){name}[i]);'
    yield 'printf(" ...\\n");' if shown < port.size else 'printf("\\n");'
    yield f"sum = checksum(sum, {name}, {port.nbytes});"
