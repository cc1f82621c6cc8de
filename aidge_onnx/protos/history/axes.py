"""What the families share: negative axes came with opset 11, and knowing a shape often saves a node from refusal."""

from dataclasses import dataclass

import numpy as np

from aidge_onnx.core.types import Shape
from aidge_onnx.protos.changes import Change, Form, Inexpressible
from aidge_onnx.protos.schemas import NEWEST_OPSET

OWN_FORM = NEWEST_OPSET + 1
"""The version of the step from ONNX's newest form to ours, which every opset takes."""


def shape_of(form: Form, position: int = 0) -> Shape | None:
    value = form.input(position)
    return value.shape if value else None


def was_older(form: Form, version: int) -> bool:
    """Whether the node was read from before `version`, and so can be written there as it was."""
    return form.source_opset is not None and form.source_opset < version


@dataclass(frozen=True)
class CountedFromEnd(Change):
    """The axes in this attribute may now be negative."""

    name: str = "axis"
    inserted: bool = False
    """They are new axes, and count in the result."""

    def down(self, form: Form, version: int) -> None:
        axes, shape = np.asarray(form.attributes.get(self.name, 0)), shape_of(form)
        if was_older(form, version) or not (axes < 0).any():
            return
        if shape is None:
            raise Inexpressible(f"its {self.name} cannot be negative, and the rank of its input is unknown")
        rank = len(shape) + axes.size if self.inserted else len(shape)
        counted = np.where(axes < 0, axes + rank, axes)
        form.attributes[self.name] = tuple(counted.tolist()) if axes.ndim else counted.item()
