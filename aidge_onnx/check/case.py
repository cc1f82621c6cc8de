"""A small failing model, as a folder to attach to a bug report."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from aidge_onnx.check.report.report import Report
from aidge_onnx.check.subjects.runtime_process import RuntimeProcess
from aidge_onnx.core.types import Data
from aidge_onnx.errors import InputError
from aidge_onnx.protos.tensors import write_tensor
from aidge_onnx.system.plugins import IMPORTED
from aidge_onnx.system.scratch import scratch_folder

_SCRIPT = '''"""Shows the fault in model.onnx, and exits with 1 for as long as it is there."""

{imports}import sys
from pathlib import Path

import aidge_onnx as ax

{plugins}here = Path(__file__).parent
report = ax.compare(here / "model.onnx", here / "test_data_set_0", {options})
print(report)
sys.exit(0 if report.ok else 1)
'''


_SCRIPT_FOR_A_RUNTIME = '''"""Shows a runtime's fault on model.onnx, and exits with 1 for as long as it is there.

It needs {needs}. report.txt has the details, and says whose the expected values are.
"""

{adapter}

def main():
    import faulthandler
    import sys
    from pathlib import Path

    import numpy as np
    import onnx
    from onnx import numpy_helper

    here = Path(__file__).parent
    graph = onnx.load(str(here / "model.onnx")).graph

    def read(role, position, value):
        stored = (here / "test_data_set_0" / f"{{role}}_{{position}}.pb").read_bytes()
        if value.type.HasField("sequence_type"):
            return numpy_helper.to_list(onnx.SequenceProto.FromString(stored))
        return numpy_helper.to_array(onnx.TensorProto.FromString(stored))

    def described(x):
        return list(map(described, x)) if isinstance(x, list) else f"{{np.asarray(x).dtype}}{{list(np.shape(x))}}"

    def elements(x):  # those of a sequence are counted in a row
        return np.concatenate([np.ravel(item) for item in x]) if isinstance(x, list) else np.asarray(x)

    feeds = {{value.name: read("input", i, value) for i, value in enumerate(graph.input)}}
    expected = {{value.name: read("output", i, value) for i, value in enumerate(graph.output)}}
    faulthandler.enable()
    faulthandler.dump_traceback_later({patience!r}, exit=True)  # a hang
    outputs = load(str(here / "model.onnx"), {options!r})(feeds)
    name, index, allowed = {worst!r}  # the element that was worst, and its tolerance
    got, want = outputs[name], expected[name]
    if index is None:
        print(f"{{name}}: {{described(got)}}, expected {{described(want)}}")
        sys.exit(int(described(got) != described(want)))
    got, want = elements(got).reshape(elements(want).shape)[index], elements(want)[index]
    print(f"{{name}}{{list(index)}}: {{got}}, expected {{want}} within {{allowed:.2g}}")
    same = got == want or (got != got and want != want)
    sys.exit(0 if same or (allowed and abs(float(got) - float(want)) <= allowed) else 1)


main()
'''


@dataclass(frozen=True)
class Adapter:
    """What drives a runtime from a script."""

    text: str
    options: Mapping[str, Any]
    patience: float
    needs_this_package: bool

    @classmethod
    def of(cls, process: RuntimeProcess, patience: float) -> Adapter:
        return cls(process.adapter_text(), process.options, patience, process.runtime.needs_this_package)


@dataclass(frozen=True)
class Case:
    model: ModelProto
    inputs: Mapping[str, Data]
    expected: Mapping[str, Data]
    """onnxruntime's outputs."""
    report: Report
    options: Mapping[str, str | float]
    """Those of `compare` under which it fails."""
    adapter: Adapter | None = None

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it in ONNX's test-data layout, with its report and a script, into a folder that is new or empty."""
        folder = Path(folder).absolute()
        require_unused(folder)
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with scratch_folder(folder.parent) as private:
                (case := private / "case").mkdir()
                self._write(case)
                _move(case, folder)
        except OSError as error:
            raise InputError(f"Cannot write {str(folder)!r}: {error.strerror or error}.") from error

    def _write(self, folder: Path) -> None:
        (folder / "model.onnx").write_bytes(self.model.SerializeToString())
        (folder / "report.txt").write_text(f"{replace(self.report, model='model.onnx')}\n", "utf-8")
        (folder / "reproduce.py").write_text(self._script(), "utf-8")
        (data := folder / "test_data_set_0").mkdir()
        for role, values in (("input", self.inputs), ("output", self.expected)):
            for position, (name, value) in enumerate(values.items()):
                (data / f"{role}_{position}.pb").write_bytes(_serialized(name, value))

    def _script(self) -> str:
        if adapter := self.adapter:
            fault = self.report.first_fault
            difference = fault and fault.isolated
            name = difference.output if difference and difference.output in self.expected else next(iter(self.expected))
            element = difference.worst if difference and _holds_tensors(self.expected[name]) else None
            worst = (name, element.index, element.allowed) if element else (name, None, 0)
            given = {**adapter.options, "outputs": list(self.expected), "alone": len(self.model.graph.node) == 1}
            needs = (
                "that runtime and aidge-onnx-bridge"
                if adapter.needs_this_package
                else "only that runtime, onnx and NumPy"
            )
            return _SCRIPT_FOR_A_RUNTIME.format(
                needs=needs, adapter=adapter.text, options=given, worst=worst, patience=adapter.patience
            )
        plugins = plugin_lines()
        options = ", ".join(f"{key}={value!r}" for key, value in self.options.items())
        return _SCRIPT.format(imports="import runpy\n" if plugins else "", plugins=plugins, options=options)


def _holds_tensors(data: Data) -> bool:
    return all(isinstance(item, np.ndarray) for item in (data if isinstance(data, list) else [data]))


def plugin_lines() -> str:
    """What a script needs, besides `import runpy`, to know the same kernels."""
    return "".join(f"runpy.run_{'path' if Path(name).is_absolute() else 'module'}({name!r})\n" for name in IMPORTED)


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{str(folder)!r} exists and is not an empty folder. Remove it, or give another name.")


def _move(case: Path, folder: Path) -> None:
    if not folder.exists():
        case.rename(folder)
        return
    # The folder stays, since a shell may be in it. The model comes last, so that it is never there without its data.
    for entry in sorted(case.iterdir(), key=lambda entry: entry.suffix == ".onnx"):
        entry.rename(folder / entry.name)


def _serialized(name: str, data: Data) -> bytes:
    if isinstance(data, list):
        return numpy_helper.from_list(data, name).SerializeToString()
    if data is None or isinstance(data, dict):
        return (
            numpy_helper.from_dict(data, name) if data else numpy_helper.from_optional(None, name)
        ).SerializeToString()
    return write_tensor(TensorProto(name=name), data).SerializeToString()
