"""`export_c`."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from aidge_onnx.core.graph import Graph
from aidge_onnx.errors import InputError, LimitError
from aidge_onnx.export_c.example.files import example_files
from aidge_onnx.export_c.lowering import Lowering
from aidge_onnx.export_c.network import Network
from aidge_onnx.export_c.syntax import ORIGIN
from aidge_onnx.export_c.writer import Writer
from aidge_onnx.system.scratch import UNDISTURBED, scratch_folder
from aidge_onnx.transforms.fixing import Shapes

_TAKEN = re.compile(
    "main|assert|complex|ctype|errno|features|fenv|float|inttypes|limits|locale|math|newlib|setjmp|signal|strings?|time"
    "|std(arg|bool|def|int|io|lib)",
    re.IGNORECASE,
)
"""A file of such a name would hide one that the code needs."""


def export_c(
    graph: Graph,
    folder: str | os.PathLike[str],
    name: str = "net",
    shapes: Shapes | None = None,
    *,
    max_ram: int | None = None,
) -> Network:
    """Write the graph as C99, whose files, function and macros begin with `name`. `shapes` fixes open dimensions.

    Nothing is written if a node has no kernel, or if arena, inputs and outputs take more than `max_ram` bytes.
    """
    network = translate(graph, name, shapes)
    require_ram(network, max_ram)
    write(network, folder)
    return network


def translate(graph: Graph, name: str = "net", shapes: Shapes | None = None) -> Network:
    """The files and their description. Raises UnsupportedError with all that stands in the way."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,62}", name)):
        raise InputError(f"The name must be a letter and at most 62 more letters, digits or '_', not {name!r:.80}.")
    if _TAKEN.fullmatch(name):
        raise InputError(f"The name {name!r} is that of a standard header or of the example. Give another.")
    reserved = [f"{name}_{end}" for end in ("run", "trace", "tensor")]
    network = Writer(name, Lowering(graph, shapes, reserved).run()).network()
    return replace(network, files={**network.files, **example_files(network)})


def require_ram(network: Network, max_ram: int | None) -> None:
    if max_ram is not None and network.ram_bytes > max_ram:
        layer = network.peak
        peak = f" The peak is at layer {layer.number}, {layer.name!r}, with {layer.ram_bytes:,} bytes." if layer else ""
        raise LimitError(
            f"The network needs {network.ram_bytes:,} bytes of RAM, and may have {max_ram:,}: {network.arena_bytes:,} "
            f"for the arena, and {network.ram_bytes - network.arena_bytes:,} for inputs and outputs.{peak}"
        )


def write(network: Network, folder: str | os.PathLike[str]) -> None:
    """The files of an earlier export are replaced, and others stay. None appears before all are written."""
    target = Path(folder).resolve()
    try:
        for path in (target / name for name in network.files):
            if path.is_dir() or any(each.exists() and not each.is_dir() for each in path.parents):
                raise InputError(f"Cannot write {str(path)!r}: a folder or a file is in the way. Give another folder.")
            if path.exists() and not _is_generated(path):
                raise InputError(f"No export wrote {str(path)!r}, so it is not replaced. Give another folder.")
        with scratch_folder(next(each for each in (target, *target.parents) if each.exists())) as private:
            for number, text in enumerate(network.files.values()):
                (private / str(number)).write_bytes(text.encode("ascii"))
            with UNDISTURBED:
                for number, name in enumerate(network.files):
                    (target / name).parent.mkdir(parents=True, exist_ok=True)
                    (private / str(number)).replace(target / name)
    except OSError as error:
        raise InputError(f"Cannot write {os.fspath(folder)!r}: {error.strerror or error}.") from error


def _is_generated(path: Path) -> bool:
    return path.is_file() and ORIGIN.encode() in path.read_bytes()
