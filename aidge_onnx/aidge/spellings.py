"""How an operator is spelled in Aidge: one table, which `write` and `read` take in opposite directions.

A row only names things. What Aidge's kernel cannot be given, such as a bound out of range, is the business of `rules`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from aidge_onnx import ops
from aidge_onnx.aidge.library import DTYPES, AidgeNode, aidge, from_dtype, from_tensor, to_dtype, to_tensor
from aidge_onnx.core.builtin import Identity
from aidge_onnx.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT8, INT32, INT64, UINT8, DType, dtype_name
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.ops.cast import Cast
from aidge_onnx.ops.elementwise import LeakyReLU, ReLU
from aidge_onnx.ops.movement import Slice
from aidge_onnx.protos.changes import Inexpressible

REAL = frozenset({FLOAT32, FLOAT64})
NUMBERS = REAL | {INT32, INT64}
SLICED = NUMBERS | {INT8}
_ONLY_READ: frozenset[DType] = frozenset()


@dataclass(frozen=True)
class Spelling:
    op: type[Operator]
    name: str
    """Aidge's type."""
    dtypes: Set[DType] = REAL
    """Those of the data for which Aidge's kernel computes what ours does. With none, the row is only read."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """Aidge's attribute for each of our fields. Our other fields must have their defaults, or be `implied`."""
    settings: Sequence[str] = ()
    """Aidge's attribute for each of our inputs after the first. An input that is connected in Aidge overrides it."""
    implied: Mapping[str, Any] = field(default_factory=dict)
    """Our fields that have another value than their default, for which Aidge has no attribute."""
    required: Mapping[str, Any] = field(default_factory=dict)
    """Aidge's attributes that must have this value, for which we have no field."""
    rank: int | None = None
    """Of the first input."""
    counts: str = ""
    """The argument by which Aidge is told how many inputs or outputs there are."""
    has_weights: bool = False
    is_depthwise: bool = False
    """A Conv with a group for each channel. Aidge has no other groups."""


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _windows(n: int) -> list[Spelling]:
    window = {"kernel_shape": "kernel_dims", "strides": "stride_dims"}
    conv: dict[str, Any] = {"fields": window | {"dilations": "dilation_dims"}, "rank": n + 2, "has_weights": True}
    pool: dict[str, Any] = {"fields": window | _same("dilations", "ceil_mode"), "rank": n + 2}
    up_to_2d = REAL if n < 3 else _ONLY_READ
    return [
        Spelling(ops.Conv, f"Conv{n}D", **conv),
        Spelling(ops.Conv, f"ConvDepthWise{n}D", up_to_2d, is_depthwise=True, **conv),
        Spelling(ops.ConvTranspose, f"ConvTranspose{n}D", **conv),
        Spelling(ops.MaxPool, f"MaxPooling{n}D", up_to_2d, **pool),
        Spelling(ops.AveragePool, f"AvgPooling{n}D", up_to_2d, required={"ignore_pads": [0] * 2 * n}, **pool),
    ]


_REDUCTION: dict[str, Any] = {"fields": {"keepdims": "keep_dims"} | _same("noop_with_empty_axes"), "settings": ["axes"]}
_RESIZE = _same("coordinate_transformation_mode", "cubic_coeff_a", "extrapolation_value", "exclude_outside", "axes")
_FUNCTIONS = (
    *(ops.Asin, ops.Atan, ops.Cos, ops.Cosh, ops.Sin, ops.Sinh, ops.Tan, ops.Tanh),
    *(ops.Ceil, ops.Floor, ops.Erf, ops.Exp, ops.Pow, ops.Reciprocal, ops.Sigmoid),
)
_OPERATIONS = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Neg),
    *(ops.Less, ops.Greater, ops.LessOrEqual, ops.GreaterOrEqual, ops.Where),
)

SPELLINGS = [
    Spelling(ReLU, "ReLU", REAL | {INT8, INT32}),
    Spelling(LeakyReLU, "LeakyReLU", fields=_same("negative_slope")),
    Spelling(Slice, "Slice", SLICED, settings=["starts", "ends", "axes", "steps"]),
    Spelling(Cast, "Cast", DTYPES, {"to": "target_type"}),
    *(Spelling(op, op.__name__) for op in _FUNCTIONS),
    *(Spelling(op, op.__name__, NUMBERS) for op in _OPERATIONS),
    Spelling(ops.Abs, "Abs", REAL | {INT32}),
    Spelling(ops.Log, "Ln"),
    Spelling(ops.Sqrt, "Sqrt", {FLOAT32}),  # its kernel for float64 works in float32
    Spelling(ops.Round, "Round", required={"rounding_mode": "half_to_even"}),
    Spelling(ops.HardSigmoid, "HardSigmoid", fields=_same("alpha", "beta")),
    Spelling(ops.Clip, "Clip", {FLOAT32}, settings=["min", "max"]),  # its bounds are float32
    Spelling(ops.Max, "Max", NUMBERS, counts="nb_inputs"),
    Spelling(ops.Min, "Min", NUMBERS, counts="nb_inputs"),
    Spelling(ops.Equal, "Equal", NUMBERS | {BOOL}),
    Spelling(ops.And, "And", {BOOL}),
    Spelling(ops.Not, "Not", {BOOL}),
    Spelling(Identity, "Identity", DTYPES),
    Spelling(ops.Reshape, "Reshape", DTYPES, {"allowzero": "allow_zero"}, ["shape"]),
    Spelling(ops.Flatten, "Flatten", DTYPES, _same("axis")),
    Spelling(ops.Squeeze, "Squeeze", DTYPES, settings=["axes"]),
    Spelling(ops.Unsqueeze, "Unsqueeze", DTYPES, settings=["axes"]),
    Spelling(ops.Transpose, "Transpose", NUMBERS | {BOOL, INT8, UINT8}, {"perm": "output_dims_order"}),
    Spelling(ops.Concat, "Concat", DTYPES, _same("axis"), counts="nb_inputs"),
    Spelling(ops.Split, "Split", DTYPES, _same("axis"), ["split"], counts="nb_outputs"),
    Spelling(ops.Gather, "Gather", DTYPES, _same("axis"), ["indices"]),
    Spelling(ops.Pad, "Pad", NUMBERS | {INT8}, _same("mode"), ["pads", "constant_value", "axes"]),
    Spelling(ops.MatMul, "MatMul", REAL | {INT32}),
    Spelling(ops.Gemm, "FC", implied={"transB": True}, has_weights=True),
    *(spelling for n in (1, 2, 3) for spelling in _windows(n)),
    Spelling(ops.GlobalAveragePool, "GlobalAveragePooling"),
    Spelling(
        ops.BatchNormalization,
        "BatchNorm2D",
        {FLOAT32},
        _same("epsilon", "momentum", "training_mode"),
        has_weights=True,
    ),
    Spelling(ops.InstanceNormalization, "InstanceNorm", fields=_same("epsilon"), has_weights=True),
    Spelling(ops.Softmax, "Softmax", fields=_same("axis")),
    Spelling(ops.LogSoftmax, "LogSoftmax", fields=_same("axis")),
    Spelling(ops.ReduceSum, "ReduceSum", NUMBERS, **_REDUCTION),
    Spelling(ops.ReduceMean, "ReduceMean", **_REDUCTION),
    Spelling(ops.ReduceMax, "ReduceMax", REAL | {INT32}, **_REDUCTION),
    Spelling(ops.ReduceMin, "ReduceMin", REAL | {INT32}, **_REDUCTION),
    Spelling(ops.ArgMax, "ArgMax", REAL | {INT32}, {"keepdims": "keep_dims"} | _same("axis", "select_last_index")),
    Spelling(ops.Sum, "Sum", _ONLY_READ),
    Spelling(ops.CastLike, "CastLike", _ONLY_READ),
    Spelling(ops.Shape, "Shape", _ONLY_READ, _same("start", "end")),
    Spelling(ops.Size, "Size", _ONLY_READ),
    Spelling(ops.Range, "Range", _ONLY_READ),
    Spelling(ops.Expand, "Expand", _ONLY_READ),
    Spelling(ops.Hardmax, "Hardmax", _ONLY_READ, _same("axis")),
    Spelling(ops.LRN, "LRN", _ONLY_READ, _same("size", "alpha", "beta", "bias")),
    Spelling(ops.Dropout, "Dropout", _ONLY_READ, settings=["probability", "training_mode"]),
    Spelling(
        ops.Resize,
        "Resize",
        _ONLY_READ,
        _RESIZE | {"keep_aspect_ratio_policy": "aspect_ratio"},
        ["roi"],
        required={"padding_mode": "edge", "antialias": False},
    ),
]
BY_NAME = {spelling.name: spelling for spelling in SPELLINGS}
WRITTEN = {spelling.op for spelling in SPELLINGS if spelling.dtypes}

_ARGUMENTS = {"allow_zero": "allowzero"}
"""Where a constructor's argument is not named as the attribute is."""
_INTEGER_SETTINGS = {"starts", "ends", "axes", "steps", "shape", "split", "indices", "pads"}


def spelling_of(node: Node) -> Spelling:
    """The row that spells a typed node as it stands. Raises Inexpressible if none does."""
    op, x = node.op, node.inputs[1 if isinstance(node.op, ops.Where) else 0]
    assert x is not None
    rows = [row for row in SPELLINGS if row.op is type(op) and row.dtypes and row.rank in (None, len(x.tensor.dims))]
    given = op.settings()
    if isinstance(op, ops.Conv):  # `rules` leave groups only where each channel is one
        is_depthwise = given.pop("group", 1) > 1
        rows = [row for row in rows if row.is_depthwise == is_depthwise]
    if not rows:
        raise Inexpressible(f"Aidge has no such operator{' for this rank' if type(op) in WRITTEN else ''}")
    row = rows[0]
    if x.dtype not in row.dtypes:
        raise Inexpressible(f"Aidge has no exact kernel for {dtype_name(x.tensor.dtype)}")
    others = (given.keys() | row.implied.keys()) - row.fields.keys()
    if unspelled := sorted(name for name in others if name not in row.implied or given.get(name) != row.implied[name]):
        raise Inexpressible(f"Aidge's {row.name} has no {', '.join(unspelled)}")
    for value in (*operands_of(row, node), *node.results):
        if value and value.dtype not in DTYPES:
            raise Inexpressible(f"Aidge has no tensors of {dtype_name(value.tensor.dtype)}")
        if value and not value.tensor.size:
            raise Inexpressible("Aidge's kernels take no empty tensor")
    return row


def is_mistaken(op: ops.Conv) -> bool:
    """Aidge's kernels take any window that spans 3 by 3 elements for nine weights."""
    axes = zip(op.kernel_shape or (), op.dilations or (1, 1), strict=False)
    return len(op.kernel_shape or ()) == 2 and set(axes) in ({(2, 2)}, {(2, 2), (3, 1)})


def operands_of(row: Spelling, node: Node) -> list[Value | None]:
    """The inputs that are connected in Aidge, with None for those that become attributes."""
    settings = range(1, len(row.settings) + 1)
    return [
        None if i in settings and value and value.constant is not None else value for i, value in enumerate(node.inputs)
    ]


def write(row: Spelling, node: Node, name: str) -> AidgeNode:
    """Aidge's node, not connected yet."""
    arguments = {theirs: getattr(node.op, ours) for ours, theirs in row.fields.items()} | dict(row.required)
    arguments.pop("ignore_pads", None)  # its constructor sets none
    for attribute, value in zip(row.settings, node.inputs[1:], strict=False):
        if value and (data := value.constant) is not None:
            is_list, is_tensor = attribute in _INTEGER_SETTINGS, attribute == "constant_value"
            arguments[attribute] = data.ravel().tolist() if is_list else to_tensor(data) if is_tensor else data.item()
            if attribute == "indices":
                arguments["gathered_shape"] = data.shape
    if row.counts:
        arguments[row.counts] = len(node.inputs if row.counts == "nb_inputs" else node.outputs)
    arguments = {_ARGUMENTS.get(k, k): to_dtype(v) if isinstance(v, np.dtype) else v for k, v in arguments.items()}
    if row.has_weights:  # the function that has the type's name would add Producers of its own
        return aidge().Node(getattr(aidge(), f"{row.name}Op")(**arguments), name)
    return getattr(aidge(), row.name)(**arguments, name=name)


def attributes_of(node: AidgeNode) -> dict[str, Any]:
    """As plain values. A member of an enumeration is its name in lower case, which is how ONNX has it."""
    attributes = node.get_operator().attr
    return {name: _plain(value) for name, value in (attributes.dict() if attributes else {}).items()}


def _plain(value: Any) -> Any:
    if isinstance(value, aidge().dtype):
        if (dtype := from_dtype(value)) is None:
            raise Inexpressible(f"its dtype {value.name} cannot be read")
        return dtype
    if isinstance(value, aidge().Tensor):
        return from_tensor(value) if value.has_impl() and not value.undefined() else None
    return value.name.lower() if isinstance(value, Enum) or hasattr(value, "__members__") else value


def read(row: Spelling, attributes: Mapping[str, Any], inputs: Sequence[Value | None]) -> tuple[Operator, list[Any]]:
    """Our operator and its inputs, for a node of Aidge with these attributes and connected inputs."""
    x = inputs[1 if row.op is ops.Where else 0]
    assert x is not None
    # On integers, Aidge's averages and activations round in ways of their own.
    if x.dtype not in FLOATS and row.dtypes and row.dtypes <= REAL and not row.op.exact:
        raise Inexpressible(f"ONNX does not compute it as Aidge does on {dtype_name(x.tensor.dtype)}")
    for name, value in row.required.items():
        if attributes.get(name, value) != value:
            raise Inexpressible(f"ONNX has no form for its {name} {attributes[name]}")
    fields = {ours: attributes[theirs] for ours, theirs in row.fields.items() if attributes[theirs] != []}
    operands: list[Any] = list(inputs)
    for position, attribute in enumerate(row.settings, 1):
        if operands[position] is None and (value := attributes[attribute]) is not None and np.size(value):
            dtype = INT64 if attribute in _INTEGER_SETTINGS else BOOL if isinstance(value, bool) else x.dtype
            shape = attributes["gathered_shape"] if attribute == "indices" else np.shape(value)
            operands[position] = np.array(value).astype(dtype).reshape(shape)
    while operands[-1] is None:
        operands.pop()
    return row.op(**fields, **row.implied), operands
