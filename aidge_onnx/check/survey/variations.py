"""Seeded variations of an operator's node cases: constant operands, older opsets, special values and odd shapes."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
from onnx import ModelProto, TensorProto

from aidge_onnx.check.oracle.session import newest_versions
from aidge_onnx.check.survey.trials import Trial
from aidge_onnx.core.builtin import Constant
from aidge_onnx.core.dtypes import FLOAT32, Array
from aidge_onnx.errors import AidgeError
from aidge_onnx.onnx_io.export import export_onnx
from aidge_onnx.onnx_io.load import load_onnx
from aidge_onnx.protos.tensors import write_tensor

_FLOAT32 = np.finfo(np.float32)
SPECIAL_VALUES = {
    "NaN": (np.nan,),
    "infinities": (np.inf, -np.inf),
    "signed zeros": (0.0, -0.0),
    "subnormals": (1e-39, -1e-39, _FLOAT32.smallest_subnormal),
    "extremes": (_FLOAT32.max, _FLOAT32.min, 1e10, -1e10, 100.0, -100.0),
}
_SIZES = {"an empty axis": 0, "an axis of 1": 1, "an axis of 17": 17}
_OLDEST_OPSET = 7
"""onnxruntime promises nothing below it."""
_MOST_TRIES, _LARGEST = 6, 20_000


def variations(cases: Sequence[Trial], seed: int) -> Iterator[Trial]:
    """One of each sort, from a case that allows it. They do not depend on which other operators are surveyed."""
    random = np.random.default_rng([seed, zlib.crc32(cases[0].operator.encode())])
    plain = [case for case in cases if case.feeds and all(isinstance(x, np.ndarray) for x in case.feeds.values())]
    plain = [case for case in plain if case.size < _LARGEST]
    usual = [case for case in plain if _is_usual(case)] or plain
    changes: list[Callable[[Trial], Trial | None]] = [_with_constants]
    changes += [partial(_at_opset, opset=opset) for opset in _older_opsets(cases[0].operator)]
    changes += [partial(_with_values, sort=sort, random=random) for sort in SPECIAL_VALUES]
    changes += [partial(_with_size, sort=sort, random=random) for sort in _SIZES]
    for change in changes:
        picks = (_readable(usual[position]) for position in random.permutation(len(usual))[:_MOST_TRIES])
        if trial := next(filter(None, map(change, filter(None, picks))), None):
            yield trial


def _readable(case: Trial) -> Trial | None:
    """At an opset that onnxruntime reads, since it has to give the answers."""
    newest = newest_versions()[1]
    if all(entry.domain or entry.version <= newest for entry in case.model.opset_import):
        return case
    return (older := _at_opset(case, newest)) and replace(older, name=case.name)


def _is_usual(case: Trial) -> bool:
    """A rare dtype would make most runtimes refuse the variation for that alone."""
    tensors = [x for x in (*case.feeds.values(), *(case.stored or {}).values()) if isinstance(x, np.ndarray)]
    return all(x.size and (x.dtype == FLOAT32 or x.dtype.kind in "iub") for x in tensors)


def _older_opsets(operator: str) -> list[int]:
    history = onnx.defs.get_all_schemas_with_history()
    return sorted({max(s.since_version, _OLDEST_OPSET) for s in history if (s.domain, s.name) == ("", operator)})[:-1]


def _copy(model: ModelProto) -> ModelProto:
    return ModelProto.FromString(model.SerializeToString())


def _with_constants(case: Trial) -> Trial | None:
    """Real models hold most operands but the first as weights, and some runtimes take them in no other way."""
    first, *others = case.feeds
    if not others:
        return None
    model = _copy(case.model)
    model.ir_version = max(model.ir_version, 4)  # before that, a weight had to be an input too
    del model.graph.input[1:]
    model.graph.initializer.extend(write_tensor(TensorProto(name=name), case.feeds[name]) for name in others)
    name = f"{case.name} with constants"
    return replace(case, family="constants", name=name, model=model, feeds={first: case.feeds[first]})


def _at_opset(case: Trial, opset: int) -> Trial | None:
    with suppress(AidgeError):
        model = export_onnx(load_onnx((fixed := _with_constants(case) or case).model), opset=opset)
        if [node.op_type for node in model.graph.node if node.op_type != Constant.onnx_name] == [case.operator]:
            return replace(fixed, family="opset", name=f"{case.name} at opset {opset}", model=model)
    return None


def _with_values(case: Trial, sort: str, random: np.random.Generator) -> Trial | None:
    """They go into the first operand. Where each result has operands of its own, they go into those like it too."""
    first: Array = next(iter(case.feeds.values()))
    if first.dtype != FLOAT32 or first.size < 2:  # a scalar steers, as in Range
        return None
    try:
        separate = load_onnx(case.model).nodes[-1].op.accuracy.kind in ("exact", "elementwise")
    except AidgeError:
        return None
    if sort == "extremes" and not separate:  # whether a sum overflows depends on its order
        return None
    feeds, values = dict(case.feeds), SPECIAL_VALUES[sort]
    for name, x in case.feeds.items():
        if x is first or (separate and (x.dtype, x.shape) == (first.dtype, first.shape)):
            count = min(x.size - 1, max(len(values), x.size // 4 if separate else 0))
            feeds[name] = x.copy()
            feeds[name].flat[random.choice(x.size, count, replace=False)] = np.resize(np.array(values), count)
    return replace(case, family="values", name=f"{case.name} with {sort}", feeds=feeds, stored=None)


def _with_size(case: Trial, sort: str, random: np.random.Generator) -> Trial | None:
    """An axis of the first operand is drawn anew from its own elements, as are those of its size in other operands."""
    first: Array = next(iter(case.feeds.values()))
    if not first.ndim or not first.size:
        return None
    chosen, new = 0 if _SIZES[sort] == 0 else int(random.integers(first.ndim)), _SIZES[sort]
    if (old := first.shape[chosen]) == new:
        return None
    model, feeds, picks = _copy(case.model), dict(case.feeds), random.integers(old, size=new)
    for value in model.graph.input:
        x = feeds[value.name]
        axis = chosen - first.ndim + x.ndim  # as broadcasting aligns them
        if axis >= 0 and x.shape[axis] == old and (x.dtype == first.dtype or x.ndim > 1):
            if len(dimensions := value.type.tensor_type.shape.dim) != x.ndim:
                return None
            feeds[value.name], dimensions[axis].dim_value = x.take(picks, axis), new
    for value in model.graph.output:
        for dimension in value.type.tensor_type.shape.dim:
            dimension.Clear()
    varied = replace(case, family="shapes", name=f"{case.name} with {sort}", model=model, feeds=feeds, stored=None)
    with suppress(onnx.shape_inference.InferenceError, AidgeError):
        # With its operands as constants, inference sees whether they still suit the new size.
        fixed = _with_constants(varied) or varied
        inferred = onnx.shape_inference.infer_shapes(fixed.model, check_type=True, strict_mode=True)
        return replace(fixed, family="shapes", name=varied.name, model=inferred)
    return None
