"""Assembling many modules at once, on all cores."""

import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress

from aidge_onnx.backends.cpu.native import assembler
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.system.cores import usable_cores

_TEXT_WORTH_A_PROCESS = 150_000
_MOST_PROCESSES = 7


def assemble_all(texts: Mapping[str, str], target: Target) -> dict[str, bytes]:
    """The object of each text, by the name of its function. What a process fails at is done here."""
    machine, done = (target.triple, target.cpu, target.features), dict[str, bytes]()
    waiting = deque(sorted(texts, key=lambda name: -len(texts[name])))

    def taken() -> Iterator[str]:
        with suppress(IndexError):
            while True:
                yield waiting.popleft()

    def serve(process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        with suppress(OSError, ValueError):
            for name in taken() if process.stdout.readline().isspace() else ():
                busy.add(threading.current_thread())
                process.stdin.write(json.dumps([texts[name], name, *machine]).encode() + b"\n")
                process.stdin.flush()
                length = int.from_bytes(process.stdout.read(assembler.LENGTH_BYTES))
                if not length or len(code := process.stdout.read(length)) < length:
                    return
                done[name] = code

    busy: set[threading.Thread] = set()
    count = min(sum(map(len, texts.values())) // _TEXT_WORTH_A_PROCESS, len(texts) - 1, _MOST_PROCESSES)
    with ExitStack() as processes:
        with suppress(OSError, RuntimeError):
            for _ in range(min(count, usable_cores() - 1) if count > 0 and _has_python() else 0):
                process = _start()
                processes.callback(_stop, process)
                threading.Thread(target=serve, args=[process], daemon=True).start()
        for name in taken():
            done[name] = assembler.assemble(texts[name], name, *machine)
        for thread in list(busy):
            thread.join()
    return {name: done.get(name) or assembler.assemble(text, name, *machine) for name, text in texts.items()}


def _has_python() -> bool:
    """In a frozen or an embedding program, the executable is that program."""
    return "python" in os.path.basename(sys.executable or "").lower() and not getattr(sys, "frozen", False)  # noqa: PTH119


def _start() -> "subprocess.Popen[bytes]":
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command, pipe = [sys.executable, "-P", "-S", assembler.__file__], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=variables)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), process:
        process.kill()
