"""How types, numbers and text from a model are spelled in C."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from aidge_onnx.core.dtypes import FLOAT16, Array, DType, as_dtype, dtype_name

WIDTH = 120
INDENT = " " * 4
_LONGEST_NAME, _LONGEST_COMMENT = 40, 1000


class Refused(Exception):
    """There is no exact C for a node. The message says why."""


class CType(NamedTuple):
    word: str
    """In the names of kernels."""
    name: str
    lowest: str
    highest: str


C_TYPES = {
    **{as_dtype(f"int{n}"): CType(f"s{n}", f"int{n}_t", f"INT{n}_MIN", f"INT{n}_MAX") for n in (8, 16, 32, 64)},
    **{as_dtype(f"uint{n}"): CType(f"u{n}", f"uint{n}_t", "0", f"UINT{n}_MAX") for n in (8, 16, 32, 64)},
    as_dtype("bool"): CType("bool", "uint8_t", "0", "1"),
    as_dtype("float16"): CType("f16", "uint16_t", "0xfc00", "0x7c00"),  # its bits, which are only moved and cast
    as_dtype("float32"): CType("f32", "float", "-INFINITY", "INFINITY"),
    as_dtype("float64"): CType("f64", "double", "-INFINITY", "INFINITY"),
}


def c_type(dtype: DType) -> CType:
    if dtype not in C_TYPES:
        raise Refused(f"C has no tensors of {dtype_name(dtype)}")
    return C_TYPES[dtype]


def comment(text: str) -> str:
    """Without stars it cannot end, and without question marks and backslashes nothing can make one."""
    harmless = re.sub(r"[^ -~]|[*?\\]", "_", text[:_LONGEST_COMMENT])
    lines = textwrap.wrap(harmless, WIDTH - 10, break_on_hyphens=False, break_long_words=False)
    return "/* " + "\n   ".join(lines) + " */"


def identifiers(prefix: str, names: Iterable[str], reserved: Iterable[str] = ()) -> list[str]:
    """One for each name, all different. The prefix keeps them apart from keywords, macros and kernels."""
    taken = dict.fromkeys(reserved, False)
    for name in names:
        words = re.findall("[a-z0-9]+", name.lower()) or ["tensor"]
        stem = found = "_".join([prefix, *words])[:_LONGEST_NAME].rstrip("_")
        number = 1
        while found in taken:
            number += 1
            found = f"{stem}_{number}"
        taken[found] = True
    return [name for name, is_new in taken.items() if is_new]


def literal(item: Any) -> str:
    """A number, a list or a struct. A Python float is taken as a float32."""
    if isinstance(item, Mapping):
        return "{" + ", ".join(f".{name} = {literal(field)}" for name, field in item.items()) + "}"
    if isinstance(item, tuple | list):
        return "{" + ", ".join(map(literal, item)) + "}"
    if isinstance(item, str):
        return item
    if isinstance(item, float | np.floating):
        with np.errstate(over="ignore"):
            return _real(str(np.float32(item)), "f")
    return _whole(int(item))


def elements(data: Array) -> list[str]:
    flat = data.ravel().view(np.uint16) if data.dtype == FLOAT16 else data.ravel()
    if flat.dtype.kind == "f":
        return [_real(str(number), "f" if flat.itemsize == 4 else "") for number in flat]
    return [_whole(int(number)) for number in flat.tolist()]


def _real(digits: str, suffix: str) -> str:
    if math.isfinite(float(digits)):
        return digits + suffix
    return digits.upper().replace("INF", "INFINITY")


def _whole(number: int) -> str:
    return "INT64_MIN" if number == -(2**63) else f"{number}u" if number >= 2**63 else str(number)


def filled(items: Iterable[str], indent: str = INDENT) -> str:
    """Between commas, on as few lines as hold them."""
    lines: list[list[str]] = []
    room = 0
    for item in items:
        room -= len(item) + 2
        if room < 0:
            lines.append([])
            room = WIDTH - len(indent) - len(item) - 1
        lines[-1].append(item)
    return ",\n".join(indent + ", ".join(line) for line in lines)


def listed(head: str, items: Iterable[str], tail: str, indent: str = "") -> str:
    """On one line if that is short enough."""
    items = list(items)
    if len(indent) + len(head) + sum(len(item) + 2 for item in items) + len(tail) <= WIDTH + 2:
        return f"{indent}{head}{', '.join(items)}{tail}"
    return f"{indent}{head}\n{filled(items, indent + INDENT)}\n{indent}{tail}"
