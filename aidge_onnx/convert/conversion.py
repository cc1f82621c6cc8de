"""From one file to another, with proof that the result computes what the source does."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from aidge_onnx.convert.side_by_side import SideBySide
from aidge_onnx.convert.verification import Verification
from aidge_onnx.core.graph import Graph
from aidge_onnx.core.types import Data, Dim
from aidge_onnx.errors import InputError, UnsupportedError
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.source import InputSource, silent
from aidge_onnx.onnx_io.export import write_files
from aidge_onnx.onnx_io.files import publishing
from aidge_onnx.onnx_io.load import load_onnx
from aidge_onnx.quantization.float16 import TOLERANCE, halve
from aidge_onnx.quantization.samples import Sample
from aidge_onnx.runtime.scheduler import Scheduler
from aidge_onnx.transforms import renaming, surgery, widths
from aidge_onnx.transforms import simplify as simplifying
from aidge_onnx.transforms.opsets.retarget import retarget
from aidge_onnx.transforms.shapes.setting import set_shapes


def convert_onnx(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    opset: int | None = None,
    ir_version: int | None = None,
    freeze_weights: bool = False,
    cut_from: Sequence[str] | None = None,
    cut_to: Sequence[str] | None = None,
    shapes: Mapping[str, Sequence[Dim] | Dim] | None = None,
    simplify: bool = False,
    rename: Mapping[str, str] | None = None,
    dtype: Literal["float16", "float32"] | None = None,
    int32: bool = False,
    standard: bool = False,
    external_data: bool = False,
    verify: bool = True,
    must_verify: bool = False,
    inputs: InputSource | Mapping[str, Data] | None = None,
    note: Note = silent,
) -> Verification:
    """Edit a model in the order of these options, and write it unless it then disagrees with the source.

    Both run in onnxruntime, on `inputs` for the source or on generated ones. With `must_verify`, what cannot be
    verified is an error, and nothing is written.
    """
    if must_verify and not verify:
        raise InputError("Verification cannot be both required and turned off. Leave out one of the two options.")
    if dtype not in (None, "float16", "float32"):
        raise InputError(f"dtype must be 'float16' or 'float32', not {dtype!r}.")
    original = load_onnx(source)
    graph = original.extract(cut_from or None, cut_to or None) if cut_from or cut_to else original.clone()
    if freeze_weights:
        surgery.freeze_weights(graph)
    reshaped = set_shapes(graph, shapes) if shapes else graph
    graph = simplifying.simplify(reshaped) if simplify else reshaped
    report = Verification.for_graph(original, standard=standard)
    if dtype == "float16":
        halved = halve(graph, _samples(original, graph, inputs, note))
        graph, report.in_float32, report.tolerance = halved.graph, halved.kept, max(report.tolerance, 2 * TOLERANCE)
    graph = widths.to_float32(graph) if dtype == "float32" else graph
    graph = widths.to_int32(graph) if int32 else graph
    result = retarget(renaming.rename(graph, rename) if rename else graph, opset, ir_version, standard=standard)
    result = _cleaned(result) if simplify and (standard or opset is not None) else result
    with publishing(output) as pending:
        write_files(result, pending, Path(output), external_data=external_data)
        if not verify:
            report.gaps.append("the result: that was turned off.")
        else:
            SideBySide(Path(source), original, reshaped, graph, rename or {}, report, standard).run(
                pending, inputs, note
            )
        if not report.ok:
            pending.unlink()
        elif must_verify and report.gaps:
            gaps = "".join(f"Could not verify {gap}\n" for gap in report.gaps)
            raise UnsupportedError(f"{gaps}Nothing was written, since verification is required.")
    return report


def _samples(original: Graph, part: Graph, inputs: InputSource | Mapping[str, Data] | None, note: Note) -> list[Sample]:
    """The inputs of `part`, which may have been cut out, from those that were given for the whole."""
    if not isinstance(inputs, Mapping) and not (inputs and inputs.files):
        note("What overflows float16 depends on the data, which is generated here. Give real inputs with --inputs.")
        return list((inputs or InputSource()).samples(part))
    samples: list[Sample] = [inputs] if isinstance(inputs, Mapping) else list(inputs.samples(original))
    feeding = original.extract(outputs=[value.name for value in part.required_inputs])
    scheduler, names = Scheduler(feeding, "reference"), [value.name for value in feeding.required_inputs]
    return [scheduler.forward({name: x for name, x in sample.items() if name in names}) for sample in samples]


def _cleaned(graph: Graph) -> Graph:
    """Equivalents bring constants and shape arithmetic of their own, through which less can be inferred."""
    cleaned = retarget(simplifying.simplify(graph))
    for old, new in zip(graph.outputs, cleaned.outputs, strict=True):
        new.type = old.type
    return cleaned
