"""From LLVM text to code in memory. Equal texts share their code, within a process and through the disk cache."""

import hashlib
import os
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache as memoised

import llvmlite.binding as llvm

from aidge_onnx.backends.cpu.native import assembler, cache
from aidge_onnx.backends.cpu.native.assembling import assemble_all
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.system.memory import release_code

_KEPT = 512
RECIPE = f"2 {llvm.llvm_version_info}"
"""Its number changes with the assembler's passes."""


@dataclass(frozen=True, eq=False)
class Library:
    """The machine code of one function, which stays in memory for as long as this object does."""

    key: str
    address: int
    engine: llvm.ExecutionEngine


_lock = threading.RLock()
_alive: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()
_recent: deque[Library] = deque(maxlen=_KEPT)
if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation that is half done
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@memoised
def may_execute() -> bool:
    """Whether the system lets this process run code that it has generated. If not, it says so once."""
    try:
        llvm.check_jit_execution()
    except OSError:
        warnings.warn(
            "This system denies executable memory, as systemd's MemoryDenyWriteExecute and SELinux can. "
            "So the backend 'cpu' runs every node on 'reference', which is much slower.",
            RuntimeWarning,
            stacklevel=1,
        )
        return False
    return True


def library(text: str, target: Target) -> Library:
    """The compiled form of a module whose one function is called `entry`."""
    return libraries([text], target)[0]


def libraries(texts: Sequence[str], target: Target) -> list[Library]:
    keys = [hashlib.sha256(f"{RECIPE} {target} {text}".encode()).hexdigest() for text in texts]
    with _lock:
        found, objects = _gathered(keys)
        missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in found and key not in objects}
        made = assemble_all({_name(key): text for key, text in missing.items()}, target)
        for key in missing:
            cache.write(key, objects.setdefault(key, made[_name(key)]))
        found |= _loaded(objects, target)
    return [found[key] for key in keys]


def cached_libraries(keys: Sequence[str], target: Target) -> list[Library] | None:
    """None unless all are there."""
    with _lock:
        found, objects = _gathered(keys)
        if len(found) + len(objects) < len(set(keys)):
            return None
        found |= _loaded(objects, target)
    return [found[key] for key in keys]


def _gathered(keys: Sequence[str]) -> tuple[dict[str, Library], dict[str, bytes]]:
    """Those that are loaded already, and those that are on disk."""
    found = {key: library for key in keys if (library := _alive.get(key))}
    return found, {key: code for key in dict.fromkeys(keys) if key not in found and (code := cache.read(key))}


def _loaded(objects: Mapping[str, bytes], target: Target) -> dict[str, Library]:
    """All in one engine, since making one takes longer than loading an object."""
    if not objects:
        return {}
    machine = assembler.new_machine(target.triple, target.cpu, target.features)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    for code in objects.values():
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    loaded = {key: Library(key, engine.get_function_address(_name(key)), engine) for key in objects}
    _alive.update(loaded)
    _recent.extend(loaded.values())
    _release_llvm()
    return loaded


@memoised
def _release_llvm() -> None:
    """Loading LLVM touches 20 MB of its code, most of it never again. Once only, since what is needed comes back."""
    release_code("libllvmlite.")


def _name(key: str) -> str:
    return f"kernel_{key}"


def assembly(text: str, target: Target) -> str:
    with _lock:
        machine = assembler.machine(target.triple, target.cpu, target.features)
        return str(machine.emit_assembly(assembler.optimised(text, machine)))
