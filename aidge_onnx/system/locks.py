"""Locks that survive a fork. The child has none of the threads that held them, so it finds them all open."""

import os
import sys
import threading
import weakref
from contextlib import ExitStack
from functools import cached_property

_locks: weakref.WeakSet[threading.Lock] = weakref.WeakSet()
_across_fork = ExitStack()


def new_lock() -> threading.Lock:
    """What it guards must be usable at any point at which its holder may vanish."""
    _locks.add(lock := threading.Lock())
    return lock


def _open_locks() -> None:
    for lock in _locks:
        lock._at_fork_reinit()  # type: ignore[attr-defined]  # releasing it could hand it to a waiter that is gone


def _wait_for_llvm() -> None:
    """LLVM has locks that we cannot open, so a fork waits for the one that llvmlite holds during each call."""
    if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        _across_fork.enter_context(library._lock)


def _release_llvm() -> None:
    _across_fork.pop_all().close()


def _renew_property_locks() -> None:
    """Before Python 3.12, a cached_property holds one lock for all instances while it computes."""
    modules = [module for name, module in sys.modules.items() if name.startswith("aidge_onnx.")]
    classes = {item for module in modules for item in vars(module).values() if isinstance(item, type)}
    for member in (member for owner in classes for member in vars(owner).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open_locks)
    os.register_at_fork(before=_wait_for_llvm, after_in_parent=_release_llvm, after_in_child=_release_llvm)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_property_locks)
