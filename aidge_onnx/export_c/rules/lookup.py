"""Tables. One for codes of 16 bits would take 128 kB, so it is kept as a few knots and what lines through them miss."""

from dataclasses import dataclass

import numpy as np

from aidge_onnx.core.dtypes import INT64, UINT8, Array
from aidge_onnx.export_c.builder import Builder
from aidge_onnx.export_c.calls import Struct
from aidge_onnx.export_c.tensors import Tensor

_SHORT = 256
_SPACINGS = range(2, 9)


@dataclass(frozen=True)
class _Curve:
    fields: dict[str, int]
    knots: Array
    residues: Array

    @property
    def nbytes(self) -> int:
        return self.knots.nbytes + self.residues.nbytes


def look_up(b: Builder, table: Array, first: int, x: Tensor, y: Tensor) -> Tensor:
    """The table begins at the code `first`. Beyond its ends the results stay the same."""
    last, curves = first + len(table) - 1, [_curve(table, each) for each in _SPACINGS if len(table) > _SHORT]
    curve = min(filter(None, curves), key=lambda each: each.nbytes, default=None)
    if curve is None or curve.nbytes >= table.nbytes:
        return b.each(f"lookup_{x.word}_{y.word}", y, x, settings=[b.constant(table, "table"), first, last])
    params = Struct("curve_params", {"first": first, "last": last, **curve.fields})
    arrays = b.constant(curve.knots, "knots"), b.constant(curve.residues, "residues")
    return b.each(f"curve_{x.word}_{y.word}", y, x, settings=[params, *arrays])


def _curve(table: Array, spacing: int) -> _Curve | None:
    knots = np.append(table[:: 1 << spacing], table[-1])
    knot, steps = np.divmod(np.arange(len(table)), 1 << spacing)
    wide = knots.astype(INT64)
    missed = table - wide[knot] - (np.diff(wide)[knot] * steps >> spacing)
    if (bits := next((bits for bits in (1, 2, 4, 8) if np.ptp(missed) < 1 << bits), None)) is None:
        return None
    spelled = (missed - missed.min())[:, None] >> np.arange(bits) & 1
    residues = np.packbits(spelled.astype(UINT8), bitorder="little")
    return _Curve({"spacing": spacing, "bits": bits, "least": int(missed.min())}, knots, residues)
