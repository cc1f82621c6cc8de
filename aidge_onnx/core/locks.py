"""Locks that survive a fork. The child has none of the threads that held them, so it finds them all open."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from functools import cached_property

_locks: weakref.WeakSet[threading.Lock] = weakref.WeakSet()


def new_lock() -> threading.Lock:
    """What it guards must be usable at any point at which its holder may vanish."""
    _locks.add(lock := threading.Lock())
    return lock


def _open_locks() -> None:
    for lock in _locks:
        if lock.locked():
            lock.release()


def _renew_llvm_lock() -> None:
    """llvmlite holds one during each call, down to asking for the processor's name."""
    if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        library._lock._lock = threading.RLock()


def _renew_property_locks() -> None:
    """Before Python 3.12, a cached_property holds one lock for all instances while it computes."""
    modules = [module for name, module in sys.modules.items() if name.startswith("aidge_onnx.")]
    classes = {item for module in modules for item in vars(module).values() if isinstance(item, type)}
    for member in (member for owner in classes for member in vars(owner).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_locks)
    os.register_at_fork(after_in_child=_renew_llvm_lock)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_property_locks)
