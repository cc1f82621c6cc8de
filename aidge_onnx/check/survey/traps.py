"""The mistakes that kernels for LeakyRelu, Relu, Slice and Cast are known to make, each as a trial."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from aidge_onnx.check.survey.trials import Trial
from aidge_onnx.check.survey.variations import SPECIAL_VALUES
from aidge_onnx.core.dtypes import Array
from aidge_onnx.protos.tensors import write_tensor

_MAX, _MIN, _MAX32 = 2**63 - 1, -(2**63), 2**31 - 1
_AROUND_ZERO = -3.5, -1, -0.25, 0, 0.25, 2
_SHAPES = (), (0,), (2, 0, 3), (1,), (67,), (1, 3, 5, 7), (2, 1, 2, 1, 2, 3)
"""Among them, lengths that leave a tail after any width of vector."""


def traps(operator: str) -> Iterator[Trial]:
    return _TRAPS[operator]() if operator in _TRAPS else iter(())


def _trial(
    name: str,
    nodes: Sequence[NodeProto],
    feeds: Mapping[str, Array],
    opset: int,
    weights: Mapping[str, Array] | None = None,
    y: Array | None = None,
) -> Trial:
    """The last node has the operator that is tried. What no node reads is an output; `y` is the right one."""
    read = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "trap",
        [helper.make_tensor_value_info(key, _code(x.dtype), x.shape) for key, x in feeds.items()],
        [onnx.ValueInfoProto(name=node.output[0]) for node in nodes if node.output[0] not in read],
        [write_tensor(TensorProto(name=key), x) for key, x in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=max(4, helper.find_min_ir_version_for(opsets)))
    model = onnx.shape_inference.infer_shapes(model)
    for output in model.graph.output:
        if not output.type.tensor_type.HasField("shape"):  # which inference leaves open where bounds are fed
            output.type.tensor_type.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in feeds["x"].shape)
    return Trial(nodes[-1].op_type, "trap", name, model, feeds, None if y is None else {"y": np.asarray(y)})


def _code(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _ramp(*shape: int) -> Array:
    """Distinct numbers of both signs."""
    count = int(np.prod(shape))
    return np.asarray((np.arange(count, dtype=np.float32) - count // 2 - 0.5).reshape(shape))


def _rectifier(operator: str, opset: int, **attributes: Any) -> Iterator[Trial]:
    node = helper.make_node(operator, ["x"], ["y"], **attributes)
    for sort, values in SPECIAL_VALUES.items():
        yield _trial(sort, [node], {"x": np.resize(np.array([*values, -1, 1], np.float32), 19)}, opset)
    for shape in _SHAPES:
        yield _trial(f"the shape {list(shape)}", [node], {"x": _ramp(*shape)}, opset)
    for dtype in map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float64)):
        x = np.array(_AROUND_ZERO, dtype)
        y = np.where(x < 0, x.astype(float) * attributes.get("alpha", 0), x).astype(dtype)
        yield _trial(dtype.name, [node], {"x": x}, opset, y=y)
    x = np.array([1 + 2**-40, -1 - 2**-40, 1e300, -1e300, 1e-300])
    y = np.where(x < 0, x * attributes.get("alpha", 0), x)
    yield _trial("float64 that float32 cannot hold", [node], {"x": x}, opset, y=y)
    # A kernel that works in place must not write over what another node has yet to read.
    for name, source, before in ("input", "x", []), ("operand", "t", [helper.make_node(operator, ["x"], ["t"])]):
        readers = [helper.make_node(operator, [source], [result], **attributes) for result in "yz"]
        yield _trial(f"its {name} has another reader", [*before, *readers], {"x": _ramp(6)}, opset)


def _relu() -> Iterator[Trial]:
    yield from _rectifier("Relu", 14)
    node = helper.make_node("Relu", ["x"], ["y"])
    for dtype in np.int8, np.int16, np.int32, np.int64:
        limits = np.iinfo(dtype)
        x = np.array([limits.min, -1, 0, 1, limits.max - 1, limits.max], dtype)
        yield _trial(x.dtype.name, [node], {"x": x}, 14, y=np.maximum(x, 0))
    readers = [helper.make_node("Neg", ["x"], ["t"]), helper.make_node("Relu", ["t"], ["r"])]
    readers += [helper.make_node("Sub", ["r", "t"], ["d"]), helper.make_node("Relu", ["d"], ["y"])]
    yield _trial("its operand is read after it", readers, {"x": _ramp(6)}, 14)


def _leaky_relu() -> Iterator[Trial]:
    yield from _rectifier("LeakyRelu", 16, alpha=0.25)
    x = {"x": np.array(_AROUND_ZERO, np.float32)}
    for alpha in 0.0, 1.0, -2.0, 3.0, 0.1, 1e-6:  # max(x, alpha * x) is right only up to 1
        yield _trial(f"alpha {alpha:g}", [helper.make_node("LeakyRelu", ["x"], ["y"], alpha=alpha)], x, 16)
    default = helper.make_node("LeakyRelu", ["x"], ["y"])
    yield _trial("the default alpha", [default], x, 16)
    other = helper.make_node("LeakyRelu", ["x"], ["z"], alpha=0.5)
    yield _trial("the default alpha after another", [other, default], x, 16)


_SLICES: dict[str, tuple[tuple[int, ...], list[list[int] | None]]] = {
    # The shape, then starts, ends, axes and steps.
    "start after end": ((2, 4), [[3], [1], [1]]),
    "start beyond the axis": ((2, 4), [[7], [9], [0]]),
    "start equal to end": ((2, 4), [[2], [2], [1]]),
    "backward with start before end": ((2, 4), [[0], [3], [1], [-1]]),
    "backward to -1, which is the last": ((2, 4), [[3], [-1], [1], [-1]]),
    "to the largest int64": ((5,), [[1], [_MAX]]),
    "to the largest int32": ((5,), [[-2], [_MAX32]]),
    "to 2**32, which int32 takes for 0": ((5,), [[1], [2**32]]),
    "from the least int64": ((5,), [[_MIN], [-1]]),
    "a step that leaves a remainder": ((11,), [[1], [9], [0], [3]]),
    "a step longer than the axis": ((5,), [[1], [5], [0], [100]]),
    "a step up to the largest int64": ((5,), [[0], [_MAX], [0], [2]]),
    "backward between inner bounds": ((11,), [[6], [2], [0], [-1]]),
    "backward to 0, which is left out": ((11,), [[8], [0], [0], [-3]]),
    "backward between negative bounds": ((11,), [[-2], [-9], [0], [-4]]),
    "backward from below the axis": ((5,), [[-100], [-200], [0], [-1]]),
    "backward from beyond the axis": ((5,), [[100], [1], [0], [-1]]),
    "backward to the least int64": ((5,), [[-1], [_MIN], [0], [-1]]),
    "backward from the largest int64": ((5,), [[_MAX], [_MIN + 1], [0], [-2]]),
    "backward to the largest int64": ((5,), [[-1], [_MAX], [0], [-1]]),
    "backward to the largest int32": ((5,), [[-1], [_MAX32], [0], [-1]]),
    "negative and unsorted axes": ((2, 3, 4), [[3, 1], [0, 2], [-1, 0], [-2, 1]]),
    "fewer bounds than axes": ((3, 4, 2), [[1], [3]]),
    "steps without axes": ((3, 4), [[0, 1], [3, 4], None, [2, 2]]),
    "all of it": ((3, 4), [[0, 0], [3, 4]]),
    "six axes": ((2, 3, 2, 3, 2, 3), [[1, 1, 0], [3, 2, 3], [1, 4, 5], [1, 1, 2]]),
    "beside an empty axis": ((0, 3), [[1], [3], [1]]),
    "backward along an empty axis": ((0, 3), [[-1], [_MIN], [0], [-1]]),
}


def _slice() -> Iterator[Trial]:
    def trial(name: str, x: Array, lists: Sequence[Sequence[int] | None], index: type, fed: bool = False) -> Trial:
        roles = dict(zip(("starts", "ends", "axes", "steps"), lists, strict=False))
        bounds: dict[str, Array] = {role: np.array(numbers, index) for role, numbers in roles.items() if numbers}
        node = helper.make_node("Slice", ["x", *(role if role in bounds else "" for role in roles)], ["y"])
        return _trial(name, [node], {"x": x, **bounds} if fed else {"x": x}, 13, None if fed else bounds)

    for name, (shape, lists) in _SLICES.items():
        yield trial(name, _ramp(*shape), lists, np.int64)
        yield trial(f"{name}, with the bounds as inputs", _ramp(*shape), lists, np.int64, fed=True)
    yield trial("int32 bounds", _ramp(5), [[-1], [-(2**31)], [0], [-2]], np.int32)
    for dtype in np.bool_, np.uint8, np.float16, np.float64, np.int64:
        x = (np.arange(6) % 4 * (2**53 + 1 if np.dtype(dtype).itemsize == 8 else 1)).astype(dtype)
        yield trial(x.dtype.name, x, [[1], [6], [0], [2]], np.int64)
    node = helper.make_node("Slice", ["x"], ["y"], starts=[-3, 1], ends=[-1, 1000], axes=[1, 0])
    for opset in 1, 9:
        yield _trial(f"attributes at opset {opset}", [node], {"x": _ramp(3, 4)}, opset, y=_ramp(3, 4)[1:, -3:-1])


_FLOAT8 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
_WIDE_INTEGERS = 200, -200, 256, -1, 70_000, 2**31 + 5, 2**32, -(2**40) - 3
_CASTS: list[tuple[str, Any, Sequence[Any], Sequence[Any]]] = [
    # What it is about, the source's dtype, its values, and the dtypes to cast to.
    ("truncation", np.float32, (-2.7, -1.5, -0.5, 0.5, 0.99, 1.5, 2.5, 100.9), (np.int8, np.int32, np.int64)),
    ("truncation", np.float32, (0.5, 1.5, 2.5, 200.9, 255.5), (np.uint8, np.uint16)),
    ("beyond int32", np.float32, (3e9, 2.0**31, 4e9), (np.int64, np.uint32, np.uint64)),
    ("whatever is not 0", np.float32, (0, -0.0, 0.25, -0.25, 256, 1e-30, np.inf, np.nan), (np.bool_,)),
    ("overflow", np.float32, (65504, 65519, 65520, 1e6, -1e6, np.inf, np.nan), (np.float16,)),
    ("underflow", np.float32, (6e-5, 1e-6, 6e-8, 2e-8, -1e-7), (np.float16,)),
    ("ties", np.float32, (2049, 2051, 2049.5, -2051), (np.float16,)),
    ("ties", np.float32, (257, 259, 257.5, -259, 3.4e38, np.nan), (ml_dtypes.bfloat16,)),
    ("ties and overflow", np.float64, (1 + 2**-24, 1 + 3 * 2**-24, 1e300, -1e300, 1e-300), (np.float32,)),
    ("beyond float32", np.float64, (2**24 + 1, -(2**30) - 1.5), (np.int32, np.int64)),
    ("wrapping", np.int64, _WIDE_INTEGERS, (np.int8, np.uint8, np.int16, np.int32, np.bool_)),
    ("wrapping", np.int32, _WIDE_INTEGERS[:5], (np.int8, np.uint8, np.uint32, np.bool_)),
    ("the sign", np.int8, (-128, -1, 0, 127), (np.uint8, np.int32, np.uint64, np.float32)),
    ("the top bit", np.uint8, (0, 127, 128, 255), (np.int8, np.int32, np.float32)),
    ("the top bit", np.uint64, (1, 2**63 + 2**11, 2**64 - 1), (np.float64, np.int64, np.uint32)),
    ("large integers", np.int64, (2**24 + 1, 2**31, 2**53 + 1, -(2**62) - 1), (np.float32, np.float64, np.int64)),
    ("0 and 1", np.bool_, (True, False, True), (np.float32, np.int64)),
    ("special values", np.float16, (6e-8, -65504, np.inf, np.nan), (np.float32,)),
    ("saturation", np.float32, (1.0625, 1.1875, 448, 500, 1e6, -1e6, np.inf, np.nan), _FLOAT8),
    ("infinities", np.float32, (np.inf, -np.inf, -0.0, 1), (ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz)),
    ("an odd count", np.float32, (0, 1, 2, 7, 3), (ml_dtypes.int4, ml_dtypes.uint4)),
    ("ties", np.float32, (-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 3.5), (ml_dtypes.int4,)),
    ("an odd count", ml_dtypes.int4, (-8, -1, 0, 7, 3), (np.int32,)),
    ("digits", np.int64, (0, -7, 2**53 + 1), (object,)),
    ("digits", np.float32, (0.5, -2.25, 314.5), (object,)),
    ("spellings", object, ("3.14", "1e-5", "-1E8", "100", "+INF", "inf", "-Inf", "NaN"), (np.float32,)),
    ("no elements", np.float32, (), (np.int32,)),
]
_ROUND_TRIPS = (
    (np.float32, (-1.5, -0.5, 0.5, 2.75), np.int32),
    (np.float32, (-1.5, 0, 0.5, 2.75), np.bool_),
    (np.float32, (0.1, 2049, 1e6), np.float16),
    (np.int64, (2**24 + 1, 2**30 + 1, -5), np.float32),
)
"""An optimiser that drops such a pair of Casts keeps what they lose."""


def _cast() -> Iterator[Trial]:
    def name(dtype: Any) -> str:
        return "string" if dtype is object else str(np.dtype(dtype).name)

    def cast(source: str, result: str, dtype: Any, **attributes: Any) -> NodeProto:
        return helper.make_node("Cast", [source], [result], to=_code(dtype), **attributes)

    for about, source, values, targets in _CASTS:
        for target in targets:
            opset = 21 if max(_code(source), _code(target)) > TensorProto.BFLOAT16 else 13
            feeds = {"x": np.array(values, source)}
            yield _trial(f"{name(source)} to {name(target)}: {about}", [cast("x", "y", target)], feeds, opset)
    for target in _FLOAT8:
        feeds = {"x": np.array([449, 464, 465, 57345, 61440, -1e6], np.float32)}
        yield _trial(f"float32 to {name(target)}: no saturation", [cast("x", "y", target, saturate=0)], feeds, 21)
    for source, numbers, middle in _ROUND_TRIPS:
        nodes = [cast("x", "t", middle), cast("t", "y", source)]
        yield _trial(f"{name(source)} to {name(middle)} and back", nodes, {"x": np.array(numbers, source)}, 13)


_TRAPS: dict[str, Callable[[], Iterator[Trial]]] = {
    "Relu": _relu,
    "LeakyRelu": _leaky_relu,
    "Slice": _slice,
    "Cast": _cast,
}
