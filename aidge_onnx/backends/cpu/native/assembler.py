"""From LLVM text to an object file.

It imports nothing of this package, so that it starts at once as a process of its own: llvmlite lets only one thread
into LLVM. That process reads a line of JSON for each module, and answers with its length and its bytes.
"""

import json
import sys
from functools import cache

import llvmlite.binding as llvm

LENGTH_BYTES = 8


def new_machine(triple: str, cpu: str, features: str) -> llvm.TargetMachine:
    _initialise()
    machines = llvm.Target.from_triple(triple)
    return machines.create_target_machine(cpu, features, opt=2, reloc="pic", codemodel="small", jit=True)


machine = cache(new_machine)


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def optimised(text: str, target: llvm.TargetMachine) -> llvm.ModuleRef:
    """The text is vectorised and unrolled already, so a few passes do as well as LLVM's pipeline, and much sooner."""
    module = llvm.parse_assembly(text, llvm.create_context())  # a shared context never frees its constants
    module.triple, module.data_layout = target.triple, str(target.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options(speed_level=2)))
    return module


def assemble(text: str, name: str, triple: str, cpu: str, features: str) -> bytes:
    """With its function `entry` renamed, so that many objects can be loaded side by side."""
    target = machine(triple, cpu, features)
    module = optimised(text, target)
    module.get_function("entry").name = name
    return bytes(target.emit_object(module))


if __name__ == "__main__":
    print(flush=True)  # ready
    for line in sys.stdin:
        code = assemble(*json.loads(line))
        sys.stdout.buffer.write(len(code).to_bytes(LENGTH_BYTES) + code)
        sys.stdout.buffer.flush()
