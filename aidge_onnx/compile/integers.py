"""The integer graph: what lies between DequantizeLinear and QuantizeLinear, and the QLinear operators, as FixedPoint.

Each group is found from its QuantizeLinear backwards, and that node becomes the integer one, so its result stays the
same value. What then has no reader is pruned. A group that does not fit is left in float, which is right too.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aidge_onnx import ops
from aidge_onnx.backends.lowering import Options
from aidge_onnx.backends.reference.fixed_point import clamp_for, in_float, tabulate
from aidge_onnx.backends.registry import FORWARD, REFERENCE, key_of, load_backend
from aidge_onnx.backends.transfers import has_own_memory
from aidge_onnx.compile.specialise import Stretch
from aidge_onnx.core.dtypes import FLOAT32, INT32, Array, DType
from aidge_onnx.core.fields import fields_of
from aidge_onnx.core.node import Node, Value
from aidge_onnx.core.operator import Operator
from aidge_onnx.core.types import TensorType
from aidge_onnx.ops import fixed_point
from aidge_onnx.ops.axes import operands
from aidge_onnx.ops.fixed_point import CODES, INTEGER_FORMS, REARRANGING, Encoding, FixedPoint, FixedPointProduct

_STARTS = ops.QuantizeLinear, ops.QLinearConv, ops.QLinearMatMul, FixedPoint
_PRODUCTS = ops.Conv, ops.Gemm, ops.MatMul
_TABULATED = (
    *fixed_point.ACTIVATIONS,
    *(ops.ReLU, ops.LeakyReLU, ops.Clip, ops.Neg, ops.Exp, ops.Log, ops.Sqrt, ops.Reciprocal),
    *(ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Pow),
)
_LONGEST_CHAIN = 16
"""Of the nodes that one table stands for, and of the rearrangements that are looked through."""


@dataclass(frozen=True)
class _Operand:
    value: Value | None
    encoding: Encoding | None = None
    nodes: tuple[Node, ...] = ()
    """Those that would have made floats of it."""


@dataclass(frozen=True)
class _Group:
    op: FixedPoint
    inputs: Sequence[Value | None]
    nodes: Sequence[Node]
    """In order."""
    main: Node


def make_integer(stretch: Stretch, options: Options) -> None:
    """Rewrite the stretch's own graph, on the backends that take integer operators."""
    starts = [node for node in stretch.graph.nodes if isinstance(node.op, _STARTS)]
    if (starts or stretch.sources) and not options.training:
        rewriter = _Rewriter(stretch, options)
        for node in filter(rewriter.is_free, starts):
            rewriter.rewrite(node)
        stretch.graph.prune()
        for node in [node for node in stretch.graph.nodes if isinstance(node.op, _PRODUCTS)]:
            rewriter.sum_in_integers(node)
        stretch.graph.prune()
        _forget_unused_floats(stretch)


def _forget_unused_floats(stretch: Stretch) -> None:
    """Weights that were dequantized for nothing would take four times the memory of their codes."""
    unused = {value: Value(stretch.graph, value.name, value.type) for value in stretch.sources if not value.is_used}
    stretch.sources.clear()
    for node, values in stretch.operands.items():
        if isinstance(node.op, ops.DequantizeLinear) and values[-1] in unused:
            stretch.from_weights.pop(node, None)
        values[:] = [value and unused.get(value, value) for value in values]


class _Rewriter:
    def __init__(self, stretch: Stretch, options: Options) -> None:
        self.graph, self.sources, self.options = stretch.graph, stretch.sources, options
        self._rearranged: dict[Value, _Operand] = {}

    def is_free(self, node: Node, inputs: Sequence[Value | None] = ()) -> bool:
        """Whether it would run on one of our reference kernels, or under a compiler that asks for the integer graph."""
        backend = self.options.backend_of(node)
        compiler = getattr(load_backend(backend), "COMPILER", None)
        if has_own_memory(backend) or (compiler and not getattr(compiler, "takes_integer_graph", False)):
            return False
        source, result = key_of(node)  # a node that was folded has lost its `inputs`
        kernel = FORWARD.lookup(node.op, backend, (inputs[0].dtype if inputs and inputs[0] else source, result))
        return bool(kernel and kernel.function.__module__.startswith(f"aidge_onnx.backends.{REFERENCE}."))

    def rewrite(self, node: Node) -> None:
        if isinstance(node.op, ops.QuantizeLinear):
            node = self._quantizing(node, node.op)
        elif not isinstance(node.op, FixedPoint) and (group := _qlinear(node)):
            _become(node, group)
        if isinstance(node.op, fixed_point.FixedPointRescale) and node.op.encodings[0] == node.op.result:
            self._absorb_clamp(node, node.op)

    def sum_in_integers(self, product: Node) -> None:
        """A product of codes whose result stays in float is quicker so too, where a compiler has code for it."""
        is_compiled = self.options.is_claimed(product) and self._maker(product.results[0])
        if is_compiled and (group := self._layer(product, fixed_point.REALS)):
            _become(product, group)

    def _maker(self, value: Value | None) -> Node | None:
        node = value.producer if value else None
        return node if node and self.is_free(node) and all(result.is_static for result in node.results) else None

    def _sole_maker(self, value: Value | None) -> Node | None:
        """If nothing else needs its result, so that no work would be done twice."""
        node = self._maker(value)
        return node if node and value and len(node.outputs) == len(value.uses) == 1 and not value.is_output else None

    def _quantizing(self, node: Node, op: ops.QuantizeLinear) -> Node:
        """The node that now rounds."""
        x, scale, zero = operands(node.inputs, 3)
        result = _encoding(node.results[0].dtype, scale, zero)
        if not (x and result and result.dtype in CODES and x.dtype == FLOAT32) or op.block_size:
            return node
        if op.precision is not None and op.precision != FLOAT32:
            return node
        moves: list[Node] = []
        while not (group := self._clamped(x, result)):
            move = self._sole_maker(x)
            if not (move and isinstance(move.op, REARRANGING)) or len(moves) == _LONGEST_CHAIN:
                return node
            moves.append(move)
            x = next(move.reads())
        last = node
        for move in moves:  # they follow on codes
            codes = self._codes_like(next(move.reads()), result.dtype)
            last.group, last.origin = _origins([move, last]), move.origin
            self.graph.replace(last, move.op, [codes, *move.inputs[1:]])
            last = self.graph.add_node(ops.Identity(), [x], [codes])
            last.backend = node.backend
        _become(last, replace(group, nodes=[*group.nodes, last]))
        return last

    def _codes_like(self, value: Value, dtype: DType) -> Value:
        return self.graph.new_value(self.graph.fresh_name(f"{value.name}_codes"), TensorType(dtype, value.shape))

    def _clamped(self, y: Value, result: Encoding) -> _Group | None:
        """The group that gives `y`, with the ReLU or Clip at its end as a clamp."""
        if (source := self._codes(y)) and source.encoding and source.nodes and _is_plain(source):
            op: FixedPoint = fixed_point.FixedPointRescale(ops.Identity(), (source.encoding,), result)
            return _Group(op, [source.value], source.nodes, source.nodes[-1])
        if not (node := self._sole_maker(y)):
            return None
        bounds = fixed_point.bounds_of(node.op, node.inputs)
        if bounds and (group := self._clamped(next(node.reads()), result)):
            op = _with_clamp(group.op, clamp_for(bounds, result))
            main = node if isinstance(op, fixed_point.FixedPointRescale) else group.main
            return _Group(op, group.inputs, [*group.nodes, node], main)
        return (
            self._layer(node, result)
            or self._biased(node, result)
            or self._scaled(node, result)
            or self._table(y, result)
        )

    def _codes(self, value: Value | None, depth: int = 0) -> _Operand | None:
        """The codes that a float tensor was made from."""
        if value is None or value.dtype != FLOAT32 or depth > _LONGEST_CHAIN:
            return None
        node, inputs = self.sources.get(value) or (value.producer, value.producer.inputs if value.producer else ())
        if node is None or not self.is_free(node, inputs) or not all(result.is_static for result in node.results):
            return None
        if isinstance(node.op, ops.DequantizeLinear) and not node.op.block_size:
            x, scale, zero = operands(inputs, 3)
            if x and (encoding := _encoding(x.dtype, scale, zero, x, node.op.axis)):
                return _Operand(x, encoding, (node,)) if value.producer else _Operand(self._weight(x), encoding)
        elif value.producer and isinstance(node.op, REARRANGING) and value not in self._rearranged:
            source = self._codes(inputs[0], depth + 1)
            if source and source.encoding and _is_plain(source):
                outputs = [each and self._codes_like(each, source.encoding.dtype) for each in node.outputs]
                twin = self.graph.add_node(node.op, [source.value, *inputs[1:]], outputs, name=node.name)
                twin.origin, twin.backend = node.origin, node.backend
                for old, new in zip(node.results, twin.results, strict=True):
                    self._rearranged[old] = _Operand(new, source.encoding, (*source.nodes, node))
        return self._rearranged.get(value)

    def _weight(self, pruned: Value) -> Value:
        return self.graph.literal(pruned.constant, pruned.name)

    def _layer(self, node: Node, result: Encoding, added: Value | None = None) -> _Group | None:
        op, form = node.op, INTEGER_FORMS.get(type(node.op))
        if not form or form in (fixed_point.FixedPointTable, fixed_point.FixedPointRescale):
            return None
        if fixed_point.has_factors(op, node.inputs):
            return None
        coded = [self._codes(value) or _Operand(None) for value in fixed_point.coded_inputs(op, node.inputs)]
        rest = [_Operand(value) for value in node.inputs[len(coded) :]]
        if issubclass(form, FixedPointProduct):
            if self.options.compiler_for(node) and any(x.encoding and x.encoding.dtype.itemsize > 1 for x in coded):
                return None  # processors sum 16-bit codes exactly only in float64, at half the speed
            bias = added or operands(node.inputs, 3)[2]
            return _product(form, op, [*coded, *([self._codes(bias) or _Operand(bias)] if bias else [])], result, node)
        return _group(form, op, [*coded, *rest], result, node) if all(map(_is_plain, coded)) else None

    def _biased(self, add: Node, result: Encoding) -> _Group | None:
        """A product, and an Add of one constant for each column."""
        if not isinstance(add.op, ops.Add) or add.op.axis is not None:
            return None
        for sums, bias in (add.inputs, add.inputs[::-1]):
            node = self._sole_maker(sums)
            is_product = node and isinstance(node.op, ops.MatMul | ops.Gemm) and not any(node.inputs[2:])
            if node and is_product and bias and sums and sums.shape and _is_row(bias, sums):
                group = self._layer(node, result, bias)
                return group and replace(group, nodes=[*group.nodes, add])
        return None

    def _scaled(self, mul: Node, result: Encoding) -> _Group | None:
        """What QLinearSoftmax and QGemm are defined as: a Mul by the multipliers, which are then rounded."""
        if not isinstance(mul.op, ops.Mul) or mul.op.axis is not None or result.scales != (1,):
            return None
        y, factor = mul.inputs
        node = self._sole_maker(y)
        if not (y and node and factor and factor.fixed is not None and _are_scales(factor.fixed)):
            return None
        group = None
        if isinstance(node.op, ops.Softmax) and factor.fixed.shape in ((), (1,)):
            group = self._layer(node, Encoding.of(result.dtype, 1 / factor.fixed, result.zeros[0]))
        elif isinstance(node.op, ops.Cast) and _is_row(factor, y):
            group = self._summed(node, factor, result)
        return group and replace(group, nodes=[*group.nodes, mul])

    def _summed(self, cast: Node, factor: Value, result: Encoding) -> _Group | None:
        node, bias, after = self._sole_maker(cast.inputs[0]), None, [cast]
        if node and isinstance(node.op, ops.Add) and (bias := node.inputs[1]) and _is_row(bias, node.results[0]):
            after.insert(0, node)
            node = self._sole_maker(node.inputs[0])
        if not (node and isinstance(node.op, ops.MatMulInteger)):
            return None
        a, b, a_zero, b_zero = operands(node.inputs, 4)
        first = _encoding(a.dtype, self.graph.literal(np.float32(1)), a_zero) if a else None
        given = [_Operand(a, first), _Operand(b, _encoding(b.dtype, factor, b_zero, b, -1) if b else None)]
        group = _product(fixed_point.FixedPointMatMul, ops.MatMul(), _with_bias(given, bias), result, node)
        return group and replace(group, nodes=[*group.nodes, *after])

    def _table(self, y: Value, result: Encoding) -> _Group | None:
        """Any function of the elements of one tensor of codes."""
        nodes: dict[Node, None] = {}
        sources: dict[Value, _Operand] = {}
        pending = [y]
        for value in pending:
            node = self._maker(value)
            if value.fixed is not None and value.fixed.size == 1 and value.fixed.ndim <= len(y.tensor.dims):
                continue
            if (source := self._codes(value)) and _is_plain(source) and len(value.tensor.dims) == len(y.tensor.dims):
                sources[value] = source
            elif (
                node
                and isinstance(node.op, _TABULATED)
                and value.dtype == FLOAT32
                and len(pending) < 4 * _LONGEST_CHAIN
            ):
                nodes[node] = None
                pending += node.reads()
            else:
                return None
        if len({(source.value, source.encoding) for source in sources.values()}) != 1 or not y.producer:
            return None
        source, order = next(iter(sources.values())), dict[Node, None]()
        assert source.encoding
        table = tabulate(lambda x: _evaluate(y, dict.fromkeys(sources, x), order), source.encoding, result)
        inner = y.producer.op if len(nodes) == len(y.producer.inputs) == 1 else ops.Identity()
        op = fixed_point.FixedPointTable(inner, (source.encoding,), result, table=table)
        return _Group(op, [source.value], [*(n for each in sources.values() for n in each.nodes), *order], y.producer)

    def _absorb_clamp(self, node: Node, op: FixedPoint) -> None:
        """A node that only clamps becomes part of the one before it, and one that does nothing becomes a view."""
        x = next(node.reads())
        before = self._last_integer(x, node)
        if before and isinstance(before.op, FixedPoint):
            _become(node, _Group(_with_clamp(before.op, op.limits), before.inputs, [before, node], before))
        elif op.limits == op.result.limits:
            self.graph.replace(node, ops.Identity(), [x])

    def _last_integer(self, x: Value, reader: Node) -> Node | None:
        """The node that gives `x`, if it has no reader but this one and those that are about to be pruned."""
        others = [other for other, _ in x.uses if other is not reader]
        return None if x.is_output or any(map(_is_needed, others)) else self._maker(x)


def _is_needed(node: Node, depth: int = 0) -> bool:
    """Rewriting leaves short chains of nodes without readers behind."""
    return depth > _LONGEST_CHAIN or any(
        value.is_output or any(_is_needed(reader, depth + 1) for reader, _ in value.uses) for value in node.results
    )


def _evaluate(value: Value, known: Mapping[Value, Array], order: dict[Node, None]) -> Array:
    if value in known or value.producer is None:
        return known[value] if value in known else np.reshape(np.asarray(value.fixed), ())
    x, *others = (_evaluate(each, known, order) if each else None for each in value.producer.inputs)
    assert x is not None
    order[value.producer] = None
    return in_float(value.producer.op, x, *others)


def _qlinear(node: Node) -> _Group | None:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias = operands(node.inputs, 9)
    if not (x and w and (result := _encoding(node.results[0].dtype, y_scale, y_zero))):
        return None
    is_conv = isinstance(node.op, ops.QLinearConv)
    inner = ops.Conv(**{f.name: getattr(node.op, f.name) for f in fields_of(ops.Conv)}) if is_conv else ops.MatMul()
    given = [
        _Operand(x, _encoding(x.dtype, x_scale, x_zero)),
        _Operand(w, _encoding(w.dtype, w_scale, w_zero, w, 0 if is_conv else -1)),
    ]
    return _product(INTEGER_FORMS[type(inner)], inner, _with_bias(given, bias), result, node)


def _with_bias(factors: list[_Operand], bias: Value | None) -> list[_Operand]:
    """With a bias in units of the sums."""
    first, second = (each.encoding for each in factors)
    if not (bias and first and second):
        return factors
    scales = np.multiply(first.scales, second.scales, dtype=FLOAT32)
    return [*factors, _Operand(bias, Encoding.of(INT32, scales, axis=len(bias.tensor.dims) - 1))]


def _product(
    form: type[FixedPoint], op: Operator, given: Sequence[_Operand], result: Encoding, node: Node
) -> _Group | None:
    x, w, *bias = given
    if not (_is_plain(x) and w.value and w.encoding and w.encoding.dtype in CODES):
        return None
    if w.encoding.axis not in (None, fixed_point.channel_axis(op, len(w.value.tensor.dims))):
        return None
    if any(b.value and b.encoding and b.encoding.axis not in (None, len(b.value.tensor.dims) - 1) for b in bias):
        return None
    return _group(form, op, given, result, node)


def _group(form: type[FixedPoint], op: Operator, given: Sequence[_Operand], result: Encoding, node: Node) -> _Group:
    nodes = [*(each for operand in given for each in operand.nodes), node]
    return _Group(form(op, tuple(each.encoding for each in given), result), [each.value for each in given], nodes, node)


def _become(node: Node, group: _Group) -> None:
    node.group, node.origin, node.name = _origins(group.nodes), group.main.origin, group.main.name
    node.graph.replace(node, group.op, group.inputs)


def _origins(nodes: Sequence[Node]) -> list[Node]:
    return list(dict.fromkeys(origin for node in nodes for origin in node.origins))


def _with_clamp(op: FixedPoint, clamp: tuple[int, int]) -> FixedPoint:
    return op.replace(clamp=np.clip(op.limits, *clamp))


def _is_plain(operand: _Operand) -> bool:
    """Whether it is codes of at most 16 bits, with one scale."""
    return bool(operand.encoding and operand.encoding.axis is None and operand.encoding.dtype in CODES)


def _is_row(constant: Value, y: Value) -> bool:
    """Whether it is one number, or one for each index of the last axis of `y`."""
    return constant.fixed is not None and constant.fixed.shape in ((), (1,), y.tensor.dims[-1:]) and bool(y.shape)


def _are_scales(scales: Array) -> bool:
    widest = 2.0**fixed_point.WIDEST_EXPONENT
    return scales.dtype == FLOAT32 and scales.size > 0 and bool(((scales >= 1 / widest) & (scales <= widest)).all())


def _encoding(
    dtype: DType | None, scale: Value | None, zero: Value | None, x: Value | None = None, axis: int = 0
) -> Encoding | None:
    """Of constants that are one number, or one for each index of `axis` of `x`."""
    scales, zeros = scale.fixed if scale else None, zero.fixed if zero else np.zeros((), INT32)
    if dtype is None or dtype not in {*CODES, INT32} or scales is None or zeros is None or not _are_scales(scales):
        return None
    shapes = {scales.shape, zeros.shape} - {(), (1,)}
    if not shapes:
        return Encoding.of(dtype, scales, zeros)
    dims = x.tensor.dims if x else ()
    if not -len(dims) <= axis < len(dims) or shapes != {(dims[axis],)}:
        return None
    return Encoding.of(dtype, np.broadcast_to(scales, shapes.pop()), zeros, axis % len(dims))
