"""One operator in one setting and one place: right kernels must pass, and wrong ones must be blamed."""

import zlib
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import pytest

import aidge_onnx as ax
from aidge_onnx.backends.cpu.steps import NativeStep
from aidge_onnx.backends.registry import FORWARD
from aidge_onnx.check.oracle.original import is_random
from aidge_onnx.check.oracle.session import Oracle, OrtCannotLoad, OrtCannotRun
from aidge_onnx.core.dtypes import FLOATS
from tests.support.faults import fuse_all
from tests.support.models import run
from tests.support.planting.places import PLACES
from tests.support.planting.templates import draw, is_float, with_weights

_MOST_CONDITION = {2: 10, 4: 100, 8: 100}
"""Up to which little cancels, by the bytes of a float. In float16, 100 would make 5% of one rounding of an input."""
FAULTS = "one element", "a few", "all", "zeros"
_PROBES = 9


class Outcome(NamedTuple):
    operator: str
    setting: str
    place: str
    kernel: str
    """One of FAULTS, or the name of a right kernel."""
    blamed: list

    @property
    def is_right(self):
        return self.blamed == (["node"] if self.kernel in FAULTS else [])


def trials(operator, setting, seed, on_cpu=0.1):
    """The outcomes of two faults and of the right kernels. A share of the draws tries `cpu`, which compiles."""
    random = np.random.default_rng([seed, zlib.crc32(f"{operator}{setting}".encode())])
    if not (drawn := draw(operator, setting, random)):
        return
    template, results = drawn
    node = ax.load_onnx(template.model).nodes[0]
    if is_random(node):
        return
    exact, conditions = _in_float64(template, results, random)
    theirs = template.on_onnxruntime()
    place = str(random.choice([place for place in PLACES if not (node.op.bodies and "fused" in place)]))
    placed = PLACES[place](with_weights(template) if random.random() < 0.5 else template, results)

    def outcome(kernel, backend):
        blamed = [fault.name for fault in ax.compare(placed.model, placed.feeds, backend).faults]
        return Outcome(operator[1], setting, place, kernel, blamed)

    try:
        with suppress(OrtCannotLoad):
            Oracle(placed.model).run(placed.feeds)
    except OrtCannotRun:  # in this place
        return
    yield outcome("reference", "reference")
    if "cpu" in place or random.random() < on_cpu:
        yield outcome("cpu", "cpu")
    with np.errstate(all="ignore"):
        rounded = [z.astype(y.dtype) if is_float(y) else y for y, z in zip(results, exact, strict=True)]
    if any(is_float(y) and not np.array_equal(y, z, equal_nan=True) for y, z in zip(results, rounded, strict=True)):
        with _giving(node, "planted", rounded):
            yield outcome("float64", "planted")
    fit = {i: _fit(y, exact[i], theirs[i], conditions[i]) for i, y in enumerate(results) if is_float(y)}
    fit = {i: elements for i, elements in fit.items() if elements.size}
    for fault in (FAULTS[0], str(random.choice(FAULTS[1:]))) if fit else ():
        position = random.choice(list(fit))
        factors = _factors(fault, results[position], fit[position], random)
        with _planted(node, place, results, position, factors) as (backend, hits):
            found = outcome(fault, backend)
        if hits:
            yield found


def _size(y):
    return 0.05 if y.itemsize == 2 else 0.005


def _in_float64(template, results, random):
    """The results, and each element's condition number: the sum over all float inputs of |dy/dx · x|, over |y|.

    If each input is off by a Cauchy-distributed share of itself, the median change of y is in proportion to that sum.
    """
    exact, wide = results, template
    for dtype in np.float32, np.float64:
        with suppress(ax.AidgeError):
            candidate = template.cast(FLOATS - {np.dtype(np.float64)}, dtype)
            found = run(candidate.model, candidate.feeds)
            if all(not is_float(y) or y.shape == z.shape for y, z in zip(results, found, strict=True)):
                exact, wide = found, candidate
    share = 1e-11 if all(y.itemsize == 8 for y in exact if is_float(y)) and wide is not template else 1e-6
    scheduler, changes = ax.Scheduler(ax.load_onnx(wide.model), "reference"), [[] for _ in exact]
    with np.errstate(all="ignore"):
        for _ in range(_PROBES):
            data = {name: wide.feeds[name] for name in wide.data}
            moved = {k: np.asarray(x * (1 + share * random.standard_cauchy(x.shape)), x.dtype) for k, x in data.items()}
            for change, y, z in zip(changes, exact, scheduler.forward(wide.feeds | moved).values(), strict=True):
                change.append(np.abs(z.astype(float) / y - 1) if is_float(y) and y.shape == z.shape else np.inf)
        return exact, [np.median(np.broadcast_arrays(*change), axis=0) / share for change in changes]


def _fit(y, exact, theirs, condition):
    """The elements that may be spoilt: normal numbers where little cancels, and which both sides get right."""
    if np.shape(theirs) != y.shape:
        return np.zeros(0, int)
    with np.errstate(all="ignore"):
        size, exact = np.abs(y.astype(float)), exact.astype(float)
        right = np.maximum(np.abs(theirs - exact), np.abs(y - exact)) < _size(y) / 10 * size
        limits = np.finfo(y.dtype if y.dtype.kind == "f" else np.float32)
        normal = (size > float(limits.tiny) * (1 if y.itemsize == 2 else 1e3)) & (size < float(limits.max) / 2)
        return np.flatnonzero(right & normal & (condition <= _MOST_CONDITION[y.itemsize]))


def _factors(fault, y, fit, random):
    factors = np.full(y.shape, float(fault != "zeros"))
    if fault != "zeros":
        count = {"one element": 1, "a few": 4, "all": None}[fault]
        factors.flat[random.permutation(fit)[:count]] += _size(y) * random.choice([-1, 1])
    return factors


@contextmanager
def _giving(node, backend, results):
    """The backend's kernel for this node gives these results."""
    given, calls = iter(results), []
    padded = tuple(value and next(given) for value in node.outputs)

    @ax.register_forward(type(node.op), backend)
    def planted(op, *inputs):
        calls.append(op)
        return tuple(y.copy() if isinstance(y, np.ndarray) else y for y in padded)

    try:
        yield calls
    finally:
        del FORWARD.kernels[type(node.op)][backend]


def _has_the_node(step):
    return any(origin.name == "node" for origin in step.origins)


@contextmanager
def _planted(node, place, results, position, factors):
    """The backend that has the fault, and a list that fills as the fault takes effect."""
    right, hits = results[position], []

    def spoilt(y):
        """Only that result, which a step may have negated."""
        if not (is_float(y) and y.shape == right.shape and y.dtype == right.dtype):
            return y
        with np.errstate(all="ignore"):
            if not np.allclose(np.abs(y.astype(float)), np.abs(right.astype(float)), _size(y), 1e-6, equal_nan=True):
                return y
            hits.append(y)
            return np.asarray(np.where(factors, y * factors, 0), y.dtype)

    def bind(cls, steps, memory, bind=NativeStep.bind):
        runs = [(step, bind([step], memory)) for step in steps]

        def run_all():
            for step, run_step in runs:
                run_step()
                if _has_the_node(step):
                    for value in step.outputs:
                        if value.producer and (y := memory.data[value]).flags.writeable:  # scratch has none
                            y[...] = spoilt(y)

        return run_all

    with pytest.MonkeyPatch.context() as patch:
        if "cpu" in place:
            patch.setattr(NativeStep, "bind", classmethod(bind))
            yield "cpu", hits
            return
        backend, only_fused = "fusing" if "fused" in place else "planted", "only" in place
        given = [spoilt(y) if i == position and not only_fused else y for i, y in enumerate(results)]
        with _giving(node, backend, given) as calls:
            if backend == "fusing":
                fuse_all(patch, spoilt, lambda step: only_fused and _has_the_node(step))
            yield backend, hits if only_fused else calls
