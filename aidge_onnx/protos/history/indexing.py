import numpy as np

from aidge_onnx.core.dtypes import UNSIGNED
from aidge_onnx.ops.indexing import Compress, Gather, OneHot, ScatterElements, ScatterND, TopK
from aidge_onnx.protos.changes import Allowed, BecameInput, Change, Form, Inexpressible, history
from aidge_onnx.protos.history.axes import OWN_FORM, CountedFromEnd, shape_of, was_older


class _GainedNegativeIndices(Change):
    def down(self, form: Form, version: int) -> None:
        indices, shape, axis = form.input(1), shape_of(form), form.attributes["axis"]
        if was_older(form, version) or indices is None or (data := indices.fixed) is None or (data >= 0).all():
            return
        size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
        if not isinstance(size, int) or data.min() < -size:
            raise Inexpressible("its indices cannot be negative, and the size of its axis is unknown")
        form.set_input(1, form.literal(np.where(data < 0, data + data.dtype.type(size), data), "indices"))


def _never_negative(form: Form) -> bool:
    indices = form.input(0)
    if indices is None or indices.dtype in UNSIGNED:
        return True
    if indices.producer and indices.producer.op_type in ("ArgMax", "ArgMin"):
        return True
    return indices.fixed is not None and bool((indices.fixed >= 0).all())


class _NegativeIndicesSelect(Change):
    def up(self, form: Form) -> None:
        form.attributes["negative_indices"] = False

    def down(self, form: Form, version: int) -> None:
        if form.attributes.pop("negative_indices") and not _never_negative(form):
            raise Inexpressible("a negative index selects nothing")


class _NegativeIndicesAreOurs(Change):
    def down(self, form: Form, version: int) -> None:
        form.attributes["negative_indices"] |= _never_negative(form)


def _reductions(*names: str) -> Allowed:
    return Allowed(f"the reduction {' or '.join(names)}", lambda form: form.attributes["reduction"] in names)


history(Gather, {11: [_GainedNegativeIndices()]})
history(ScatterElements, {18: [_reductions("max", "min")], 29: [_reductions("mean")]})
history(ScatterND, {18: [_reductions("max", "min")], 29: [_reductions("mean")]})
history(Compress, {11: [CountedFromEnd()]})
history(TopK, {10: [BecameInput("k", 1, scalar=True, boxed=True)]})
history(OneHot, {11: [_NegativeIndicesSelect()], OWN_FORM: [_NegativeIndicesAreOurs()]})
