"""From one file to another, with proof that the result computes what the source does."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from aidge_onnx.core.types import Data, Dim
from aidge_onnx.inputs.fitting import Note
from aidge_onnx.inputs.source import InputSource, silent
from aidge_onnx.onnx_io.export import write_files
from aidge_onnx.onnx_io.files import staging
from aidge_onnx.onnx_io.load import load_onnx
from aidge_onnx.parity.equivalence import Verification
from aidge_onnx.parity.trial import Trial
from aidge_onnx.transforms import renaming, surgery
from aidge_onnx.transforms import simplify as simplifying
from aidge_onnx.transforms.retarget import retarget
from aidge_onnx.transforms.shapes import set_shapes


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
    external_data: bool = False,
    verify: bool = True,
    inputs: InputSource | Mapping[str, Data] | None = None,
    note: Note = silent,
) -> Verification:
    """Edit a model in the order of these options, and write it unless it then disagrees with the source.

    Both run in onnxruntime, on `inputs` for the source or on generated ones.
    """
    original = load_onnx(source)
    graph = original.extract(cut_from or None, cut_to or None) if cut_from or cut_to else original.clone()
    if freeze_weights:
        surgery.freeze_weights(graph)
    graph = set_shapes(graph, shapes) if shapes else graph
    graph = simplifying.simplify(graph) if simplify else graph
    result = retarget(renaming.rename(graph, rename) if rename else graph, opset, ir_version)
    report = Verification.for_graph(original)
    with staging(output) as staged:
        write_files(result, staged, Path(output), external_data=external_data)
        if not verify:
            report.gaps.append("the result: that was turned off.")
        else:
            Trial(Path(source), original, graph, rename or {}, report).run(staged, inputs, note)
        if not report.ok:
            staged.unlink()
    return report
