import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from aidge_onnx.backends.kernel import Body
from aidge_onnx.backends.registry import register_forward
from aidge_onnx.core.dtypes import BOOL, INT64, STRING, Array, DType
from aidge_onnx.core.limits import ITERATIONS, check_size
from aidge_onnx.core.node import Value
from aidge_onnx.core.types import Data, TensorType, type_of
from aidge_onnx.ops.control_flow import If, Loop, Scan, SequenceMap


@register_forward(If, "reference")
def if_(op: If, condition: Array, *, bodies: Mapping[str, Body]) -> tuple[Data, ...]:
    return tuple(bodies["then_branch" if _one(condition, BOOL, "the condition") else "else_branch"]())


@register_forward(Loop, "reference")
def loop(
    op: Loop, trips: Array | None, condition: Array | None, *carried: Data, bodies: Mapping[str, Body]
) -> tuple[Data, ...]:
    split = 1 + len(carried)
    if len(op.body.inputs) != 1 + split or len(op.body.outputs) < split:
        raise ValueError(f"it carries {len(carried)} values, which its body does not take and give")
    # With a trip count alone, the body's condition is ignored. With neither, only that condition can end the loop.
    counted = trips is not None and condition is None
    proceed = _counter(True, op.body.inputs[1]) if condition is None else condition
    state, slices = list(carried), []
    for iteration in itertools.count() if trips is None else range(_one(trips, INT64, "the trip count")):
        if not counted and not _one(proceed, BOOL, "the condition"):
            break
        ITERATIONS.check(iteration + 1, "The loop")
        results = bodies["body"](_counter(iteration, op.body.inputs[0]), proceed, *state)
        proceed, state = results[0], results[1:split]
        if row := results[split:]:
            slices.append(row)
            for x in row:
                check_size((len(slices), *np.shape(x)), np.asarray(x).itemsize)
    return *state, *(_stack([row[i] for row in slices], value) for i, value in enumerate(op.body.outputs[split:]))


@register_forward(Scan, "reference")
def scan(op: Scan, *inputs: Array, bodies: Mapping[str, Body]) -> tuple[Array, ...]:
    given = inputs[1:] if op.batched else inputs
    if len(given) != len(op.body.inputs):
        raise ValueError(f"its body takes {len(op.body.inputs)} inputs, but gets {len(given)}")
    return _scan_batch(op, bodies["body"], inputs[0], given) if op.batched else _scan(op, bodies["body"], given)


def _scan(op: Scan, body: Body, inputs: Sequence[Array]) -> tuple[Array, ...]:
    split = op.num_states
    state, slices = list(inputs[:split]), []
    scanned = [np.moveaxis(x, axis, 0) for x, axis in zip(inputs[split:], op.input_axes, strict=True)]
    scanned = _directed(scanned, op.scan_input_directions)
    for step in range(_common_length(scanned, "the scanned inputs")):
        results = body(*state, *(x[step, ...] for x in scanned))
        state = results[:split]
        slices.append(results[split:])
    stacked = [_stack([row[i] for row in slices], value) for i, value in enumerate(op.body.outputs[split:])]
    stacked = _directed(stacked, op.scan_output_directions)
    return *state, *(np.moveaxis(y, 0, axis) for y, axis in zip(stacked, op.output_axes, strict=True))


def _scan_batch(op: Scan, body: Body, lengths: Array | None, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """Each item is scanned on its own, and its results are padded with zeros."""
    split, batch, longest = op.num_states, _common_length(inputs, "the batches"), inputs[-1].shape[1]
    lengths = np.full(batch, longest) if lengths is None else lengths
    if lengths.shape != (batch,) or ((lengths < 1) | (lengths > longest)).any():
        raise ValueError(f"sequence_lens must be {batch} lengths from 1 to {longest}")
    items = []
    for item, length in enumerate(lengths):
        states, scanned = [x[item, ...] for x in inputs[:split]], [x[item, :length] for x in inputs[split:]]
        results = _scan(op, body, states + scanned)
        items.append([*results[:split], *(_padded(y, longest) for y in results[split:])])
    return tuple(np.stack(column) for column in zip(*items, strict=True))


@register_forward(SequenceMap, "reference")
def sequence_map(op: SequenceMap, *inputs: Data, bodies: Mapping[str, Body]) -> tuple[list[Data], ...]:
    if not isinstance(inputs[0], list):
        raise ValueError(f"its first input must be a sequence, not {type_of(inputs[0])}")
    length = _common_length([x for x in inputs if isinstance(x, list)], "the sequences")
    rows = [bodies["body"](*(x[i] if isinstance(x, list) else x for x in inputs)) for i in range(length)]
    return tuple([row[i] for row in rows] for i in range(len(op.body.outputs)))


def _one(x: Data, dtype: DType, what: str) -> int:
    if not isinstance(x, np.ndarray) or x.size != 1 or x.dtype != dtype:
        raise ValueError(f"{what} must be one {dtype}, not {type_of(x)}")
    return int(x.item())


def _counter(content: int, formal: Value) -> Array:
    """A scalar, or a vector of one where the body declares its input so."""
    return np.full((1,) if formal.shape else (), content, BOOL if content is True else INT64)


def _common_length(items: Sequence[Data], what: str) -> int:
    if len(lengths := {len(item) for item in items}) != 1:
        raise ValueError(f"{what} must have one length, but have {sorted(lengths)}")
    return lengths.pop()


def _directed(tensors: list[Array], backwards: Sequence[int] | None) -> list[Array]:
    return [x[::-1] if backwards and backwards[i] else x for i, x in enumerate(tensors)]


def _padded(x: Array, length: int) -> Array:
    return np.concatenate([x, np.full((length - len(x), *x.shape[1:]), "" if x.dtype == STRING else 0, x.dtype)])


def _stack(slices: list[Array], output: Value) -> Array:
    if slices:
        if len(types := set(map(type_of, slices))) != 1:
            raise ValueError(f"{output.name!r} changes between iterations: {', '.join(sorted(map(str, types))[:2])}")
        check_size((len(slices), *slices[0].shape), slices[0].itemsize)
        return np.stack(slices)
    known = [type for type in (output.type, output.declared) if isinstance(type, TensorType)]
    if not known:
        raise ValueError(f"its body never runs, and does not declare the type of its output {output.name!r}")
    # Only what is known ahead of time can shape the result: for each axis, a size from either type, or else 0.
    shapes = [type.shape for type in known if type.shape is not None]
    dims = [next((dim for dim in dims if isinstance(dim, int)), 0) for dims in zip(*shapes, strict=False)]
    return np.empty((0, *dims), known[0].dtype)
