"""From LLVM text to code in memory. Equal texts share their code, within a process and through the disk cache."""

import hashlib
import os
import threading
import warnings
import weakref
from collections import deque
from functools import cache as memoised

import llvmlite.binding as llvm

from aidge_onnx.backends.cpu.native import cache
from aidge_onnx.backends.cpu.native.target import Target

_KEPT = 512
_RECIPE = f"1 {llvm.llvm_version_info}"
"""Its number changes with the passes below."""


class Library:
    """Machine code, which stays in memory for as long as this object does."""

    def __init__(self, code: bytes, target: Target) -> None:
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_machine(target))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address("entry")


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
    key = hashlib.sha256(f"{_RECIPE} {target} {text}".encode()).hexdigest()
    with _lock:
        if (found := _alive.get(key)) is None:
            if (code := cache.read(key)) is None:
                cache.write(key, code := _machine(target).emit_object(_optimised(text, target)))
            found = _alive[key] = Library(code, target)
            _recent.append(found)
        return found


def assembly(text: str, target: Target) -> str:
    with _lock:
        return str(_machine(target).emit_assembly(_optimised(text, target)))


def _optimised(text: str, target: Target) -> llvm.ModuleRef:
    """The text is vectorised and unrolled already, so a few passes do as well as LLVM's pipeline, and much sooner."""
    machine = _machine(target)
    module = llvm.parse_assembly(text, llvm.create_context())  # a shared context never frees its constants
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2)))
    return module


def _new_machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    machines = llvm.Target.from_triple(target.triple)
    return machines.create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True)


_machine = memoised(_new_machine)
