"""Choosing the inputs of a check, by running the whole model on them."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from aidge_onnx.backends.kernel import noting_declines
from aidge_onnx.check.oracle.original import Original
from aidge_onnx.check.oracle.session import OrtOptions
from aidge_onnx.check.oracle.whole_model import run_whole
from aidge_onnx.check.verdict.difference import is_float
from aidge_onnx.check.verdict.finding import Finding, Verdict
from aidge_onnx.core.node import Node, NodeError
from aidge_onnx.core.types import Data
from aidge_onnx.runtime.scheduler import Scheduler

_REFUSED = Finding(verdict=Verdict.NOT_CHECKED, reason="neither side can run it on these inputs")


@dataclass(frozen=True)
class FirstRun:
    """Inputs, with the outputs of a plain call and of onnxruntime's session. Either is empty where it cannot run."""

    feeds: dict[str, Data]
    plain: dict[str, Data]
    whole: dict[str, Data]
    remarks: tuple[str, ...]
    declined: dict[Node, str]
    """In the plain call, which is the only one that asks the kernel of a view or of a folded node."""

    @property
    def nan_outputs(self) -> int:
        return sum(bool(is_float(y) and y.size and np.isnan(y).all()) for y in self.whole.values())


def choose_inputs(
    original: Original,
    scheduler: Scheduler | None,
    candidates: Iterable[dict[str, Data]],
    options: OrtOptions,
    *,
    generated: bool,
) -> FirstRun:
    """The first inputs that leave no output NaN throughout, or else those that leave the fewest."""
    runs = []
    for feeds in candidates:
        plain = {}
        # Before onnxruntime, since we have limits that it lacks. The watched run will meet a NodeError too.
        with noting_declines() as declined, suppress(NodeError):
            plain = scheduler.forward(feeds) if scheduler else {}
        # Generated inputs that neither side takes are no use. Any others are followed as far as they go.
        optional = scheduler is not None and (bool(plain) or not generated)
        whole = run_whole(original, feeds, options, generated=generated, optional=optional)
        runs.append(FirstRun(feeds, plain, *whole, declined))
        if not runs[-1].nan_outputs:
            break
    return min(runs, key=lambda run: run.nan_outputs)
