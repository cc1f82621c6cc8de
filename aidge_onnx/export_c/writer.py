"""The text of the files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from aidge_onnx import ops
from aidge_onnx.core.dtypes import dtype_name
from aidge_onnx.core.node import Node
from aidge_onnx.export_c.calls import Argument, Block, Call, Out, Struct, Table
from aidge_onnx.export_c.library import library
from aidge_onnx.export_c.lowering import Lowering
from aidge_onnx.export_c.network import Layer, Network, Port
from aidge_onnx.export_c.planning import ALIGNMENT, Plan
from aidge_onnx.export_c.syntax import INDENT, ORIGIN, c_type, comment, elements, listed, literal
from aidge_onnx.export_c.tensors import Storage, Tensor

_CONVERSIONS = ops.QuantizeLinear | ops.DequantizeLinear

_HEADER = """\
/* {origin} */
#ifndef {NAME}_H
#define {NAME}_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* The working memory of one call. Align it to {alignment} bytes. Nothing in it has to be set or kept between calls. */
#define {NAME}_ARENA_BYTES {arena}

/* Tensors are dense, with the last axis innermost. Where there is a scale, number = (code - ZERO_POINT) * SCALE. */
{ports}

/* Runs the network, and returns 0. If data holds an index out of range or an integer divisor of 0, it returns the
   number of that layer instead. The arena, the inputs and the outputs must not overlap. */
{signature};

#ifdef {NAME}_TRACE
typedef struct {{
    const char *key; /* the tensor's name, as `aidge-onnx check --dump` knows it */
    const char *dtype;
    const void *data; /* valid until the callback returns */
    int32_t rank;
    int32_t shape[{rank}];
    int32_t strides[{rank}]; /* in elements */
}} {name}_tensor;

/* Define this. It is called with each input, with the results of each layer, and with each output. */
void {name}_trace(const {name}_tensor *tensor);
#endif

#ifdef __cplusplus
}}
#endif

#endif
"""

_SOURCE = """\
/* {origin} */
#include "{name}.h"

#include "{name}_kernels.h"
#include "{name}_weights.h"

typedef char int_must_have_32_bits[sizeof(int) >= 4 ? 1 : -1];

#define AT(type, offset) ((type *)(void *)((unsigned char *)arena + (offset)))

#ifdef {NAME}_TRACE
#define TRACE(key, dtype, data, ...) \\
    do {{ \\
        static const struct {{ int32_t rank, shape[{rank}], strides[{rank}]; }} form = {{__VA_ARGS__}}; \\
        show(key, dtype, data, form.rank, form.shape, form.strides); \\
    }} while (0)

static void show(
    const char *key, const char *dtype, const void *data, int32_t rank, const int32_t *shape, const int32_t *strides
) {{
    {name}_tensor tensor;
    tensor.key = key;
    tensor.dtype = dtype;
    tensor.data = data;
    tensor.rank = rank;
    memcpy(tensor.shape, shape, sizeof tensor.shape);
    memcpy(tensor.strides, strides, sizeof tensor.strides);
    {name}_trace(&tensor);
}}
#else
#define TRACE(...) (void)0
#endif

{signature} {{
{body}

    return 0;
}}
"""


class Writer:
    def __init__(self, name: str, lowering: Lowering) -> None:
        self._name, self._lowering, self._plan = name, lowering, Plan(lowering.blocks)
        self._layers: list[Layer] = []
        self._definitions: list[str] = []
        self._constants: dict[object, str] = {}
        """The identifiers, by what they hold, so that equal constants are written once."""
        self._identifiers: set[str] = set()
        self._needs: dict[str, None] = {}
        self._used_ports: set[str] = set()
        self._flash_bytes = 0

    def network(self) -> Network:
        name, inputs, outputs = self._name, self._lowering.inputs, self._lowering.outputs
        paragraphs = [list(self._block(block)) for block in self._lowering.blocks]
        ports = [port for port, _ in (*inputs, *outputs)]
        unused = ["arena", *(port.identifier for port in ports)]
        unused = [f"{INDENT}(void){each};" for each in unused if each not in self._used_ports]
        shown = [*ports, *(port for layer in self._layers for port in layer.tensors)]
        first, last = ([self._trace(*each) for each in side] for side in (inputs, outputs))
        paragraphs = [unused + first, *paragraphs, last]
        declared = [
            f"{'const ' * (i < len(inputs))}{c_type(port.dtype).name} *{port.identifier}"
            for i, port in enumerate(ports)
        ]
        fields = {
            "origin": ORIGIN,
            "name": name,
            "NAME": name.upper(),
            "alignment": ALIGNMENT,
            "arena": self._plan.arena_bytes,
            "rank": max([1, *(len(port.shape) for port in shown)]),
            "ports": "\n\n".join("\n".join(_described(name, port)) for port in ports),
            "signature": listed(f"int {name}_run(", ["void *arena", *declared], ")"),
            "body": "\n\n".join("\n".join(filter(None, lines)) for lines in paragraphs if any(lines)),
        }
        network = Network(name, ports[: len(inputs)], ports[len(inputs) :], self._plan.arena_bytes, self._layers)
        files = {f"{name}.h": _HEADER.format_map(fields), f"{name}.c": _SOURCE.format_map(fields)}
        return replace(network, files=files | self._included_files())

    def _included_files(self) -> dict[str, str]:
        name, kernels, weights = self._name, library().source(self._needs), "\n\n".join(self._definitions)
        has_floats = any(word in kernels + weights for word in ("float ", "double "))
        includes = "".join(f"#include <{header}.h>\n" for header in ["math"] * has_floats + ["stdint", "string"])
        return {
            f"{name}_kernels.h": f"/* The kernels that {name}.c calls. {ORIGIN} */\n{includes}\n{kernels}\n",
            f"{name}_weights.h": f"/* The weights and parameters of {name}.c. {ORIGIN} */\n\n{weights}\n",
        }

    def _block(self, block: Block) -> Iterator[str]:
        calls = [call for call in block.calls if not self._plan.is_idle(call)]
        nodes = [node for node in block.nodes if not isinstance(node.op, _CONVERSIONS)] or block.nodes
        operators = list(dict.fromkeys(map(_operator, nodes))) or ["output"]
        names = [node.name for node in nodes if node.name] or [block.name]
        if not (calls or block.traced):
            yield _indented(comment(f"{block.name} ({', '.join(operators)}) needs no code."))
            return
        number, before = len(self._layers) + 1, self._flash_bytes
        yield _indented(comment(f"Layer {number}: {', '.join(dict.fromkeys(names))} ({', '.join(operators)})"))
        yield from (self._call(call, number) for call in calls)
        yield from (self._trace(*each) for each in block.traced)
        kernels, tensors = list(dict.fromkeys(call.kernel for call in calls)), [port for port, _ in block.traced]
        figures = self._plan.bytes_in_use[block], self._flash_bytes - before, block.multiply_adds
        self._layers.append(Layer(number, block.name, operators, kernels, tensors, *figures))

    def _call(self, call: Call, number: int) -> str:
        self._needs[call.kernel] = None
        arguments = [self._argument(each, f"layer{number}") for each in call.arguments]
        homes = (self._plan.home(x.storage) for x in (*call.reads, *call.writes) if x.size and not x.is_constant)
        self._used_ports.update(home.port or "arena" for home in homes)
        if call.can_fail:
            return listed(f"if ({call.kernel}(", arguments, f")) return {number};", INDENT)
        return listed(f"{call.kernel}(", arguments, ");", INDENT)

    def _trace(self, port: Port, x: Tensor) -> str:
        if not (port.key and x.size):
            return ""
        form = str(x.rank), literal(x.shape or (1,)), literal(x.strides or (0,))
        return listed(
            "TRACE(", [f'"{port.key}"', f'"{dtype_name(x.dtype)}"', self._address(x, ""), *form], ");", INDENT
        )

    def _argument(self, argument: Argument, layer: str) -> str:
        if isinstance(argument, Tensor | Out):
            return self._address(argument.tensor if isinstance(argument, Out) else argument, layer)
        if not isinstance(argument, Struct | Table):
            return "0" if argument is None else literal(argument)
        self._needs[argument.type] = None
        if isinstance(argument, Table):
            rows = list(map(literal, argument.rows))
            return self._define(argument.type, f"{layer}_{argument.role}", "[]", rows, 4 * _count(argument.rows))
        fields = [line for name, field in argument.fields.items() for line in _designated(name, field)]
        return "&" + self._define(argument.type, f"{layer}_{argument.role}", "", fields, 4 * _count(argument.fields))

    def _address(self, x: Tensor, layer: str) -> str:
        home = self._plan.home(x.storage)
        if not x.size:
            return "0"
        if home.is_in_arena:
            return f"AT({c_type(x.dtype).name}, {self._plan.offset(home) + x.offset * x.dtype.itemsize})"
        return (home.port or self._array(home, layer)) + (f" + {x.offset}" if x.offset else "")

    def _array(self, storage: Storage, layer: str) -> str:
        assert storage.data is not None
        if (key := (storage.dtype, storage.data.tobytes())) not in self._constants:  # spelling them takes long
            type, numbers = c_type(storage.dtype).name, elements(storage.data)
            name = f"{layer}_{storage.role}"
            self._constants[key] = self._define(type, name, f"[{storage.size}]", numbers, storage.nbytes)
        return self._constants[key]

    def _define(self, type: str, stem: str, brackets: str, items: Sequence[str], nbytes: int) -> str:
        if (key := (type, brackets, ",".join(items))) not in self._constants:
            name, number = stem, 1
            while name in self._identifiers:
                number += 1
                name = f"{stem}{number}"
            self._identifiers.add(name)
            self._constants[key] = name
            self._definitions.append(listed(f"static const {type} {name}{brackets} = {{", items, "};"))
            self._flash_bytes += nbytes
        return self._constants[key]


def _described(name: str, port: Port) -> Iterator[str]:
    macro = f"{name}_{port.identifier}".upper()
    yield comment(f"{port.identifier} is '{port.name}': {dtype_name(port.dtype)} {list(port.shape)}")
    yield from (comment(f"It {remark}.") for remark in port.remarks)
    yield f"#define {macro}_ELEMENTS {port.size}"
    if port.shape:
        yield f"#define {macro}_SHAPE {literal(port.shape)}"
    if port.encoding:
        yield f"#define {macro}_SCALE {literal(port.encoding.scales[0])}"
        yield f"#define {macro}_ZERO_POINT ({port.encoding.zeros[0]})"


def _operator(node: Node) -> str:
    """An integer operator goes by the name of the one that it stands for."""
    return str(getattr(node.op, "inner", node.op).op_type)


def _designated(name: str, field: Any) -> list[str]:
    """A long inner struct is spelled field by field, so that it can be wrapped."""
    whole = f".{name} = {literal(field)}"
    if len(whole) < 100 or not isinstance(field, Mapping):
        return [whole]
    first, *others, last = (f".{inner} = {literal(each)}" for inner, each in field.items())
    return [f".{name} = {{{first}", *others, f"{last}}}"]


def _count(item: Any) -> int:
    """Of the numbers in it."""
    parts = item.values() if isinstance(item, Mapping) else item
    return sum(map(_count, parts)) if isinstance(item, Mapping | tuple | list) else 1


def _indented(text: str) -> str:
    return INDENT + text.replace("\n", "\n" + INDENT)
