"""Dynamic quantization needs the range of a tensor. The loops that store that tensor find it on their way."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from aidge_onnx.backends.cpu.loops.nest import Nest
from aidge_onnx.backends.cpu.loops.tensor import Tensor, filled
from aidge_onnx.backends.cpu.steps import Launch, NativeStep, step_of
from aidge_onnx.backends.lowering import Lowering
from aidge_onnx.backends.steps import Step, ViewStep
from aidge_onnx.core.node import Value
from aidge_onnx.core.sizes import alike


class Search(NamedTuple):
    """These launches read a value only to find its `peaks`."""

    value: Value
    peaks: Tensor
    launches: Sequence[Launch]


def fuse_searches(lowering: Lowering, searches: Iterable[Search]) -> None:
    """The two steps become one that shows the results of both, so that neither is judged by the other's errors."""
    steps = lowering.steps
    for search in searches:
        native = [step for step in steps if isinstance(step, NativeStep)]
        maker = next((step for step in native if step.outputs[0] is search.value), None)
        reader = next((step for step in native if set(search.launches) <= set(step.launches)), None)
        if not (maker and reader and reader.inputs == [lowering.layouts.base(search.value)]):
            continue
        if launches := _searching(maker.launches, lowering.layouts.base(search.value), search):
            launches += [launch for launch in reader.launches if launch not in search.launches]
            views = [step for step in steps if isinstance(step, ViewStep) and step.nodes == reader.nodes]
            joined = step_of([*maker.nodes, *reader.nodes], search.value, launches, lowering, maker.backend)
            joined.outputs = list(dict.fromkeys([*joined.outputs, *_outputs([maker, reader, *views])]))
            steps[:] = [joined if step is maker else step for step in steps if step not in (reader, *views)]


def _outputs(steps: Iterable[Step]) -> list[Value | None]:
    return [value for step in steps for value in step.outputs]


def _searching(launches: Sequence[Launch], buffer: Value, search: Search) -> list[Launch] | None:
    """The same launches, which also raise the peaks. None unless they write each element of the value once."""
    peaks = search.peaks.memory
    assert peaks

    def writes(nest: Nest) -> bool:
        return any(target.source is buffer for target in nest.targets)

    def searching(nest: Nest) -> Nest:
        target = peaks.moved((0,) * len(nest.targets[0].strides), peaks.offset)
        return replace(nest, targets=(*nest.targets, target), exprs=nest.exprs * 2, has_peaks=True)

    writers = [nest for launch in launches for nest in launch.nests if writes(nest)]
    sizes = sum(math.prod(nest.shape) for nest in writers), buffer.tensor.size
    if not alike(sizes, (search.value.tensor.size,) * 2) or any(len(nest.targets) > 1 for nest in writers):
        return None
    if any(launch.detour or launch.recurrence for launch in launches):
        return None
    reset = Nest(search.peaks.shape, (peaks,), (filled(0, peaks.dtype, search.peaks.shape).expr,))
    changed = (replace(x, nests=[searching(nest) if writes(nest) else nest for nest in x.nests]) for x in launches)
    return [Launch([reset], launches[0].target), *changed]
