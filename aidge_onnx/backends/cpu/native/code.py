"""A function of LLVM text under construction, and the registers that its statements compute with."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TypeAlias

import numpy as np

from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT64, DType
from aidge_onnx.core.sizes import Polynomial, Size, evaluate

Operand: TypeAlias = "Reg | float"
_FLOAT_TYPES = {FLOAT16: "half", FLOAT32: "float", FLOAT64: "double"}


@cache
def type_name(dtype: DType, lanes: int = 0) -> str:
    """A dtype that LLVM lacks is carried as its bits."""
    scalar = _FLOAT_TYPES.get(dtype) or ("i1" if dtype == BOOL else f"i{dtype.itemsize * 8}")
    return f"<{lanes} x {scalar}>" if lanes else scalar


class Reg:
    """A vector of `lanes` elements, or a scalar if that is 0. Its operators mean what NumPy's do."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: Code, name: str, dtype: DType, lanes: int = 0) -> None:
        self.code, self.name, self.dtype, self.lanes, self.type = code, name, dtype, lanes, type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, x: Operand) -> Reg:
        return x if isinstance(x, Reg) else self.code.constant(x, self.dtype, self.lanes)

    def pick(self, floating: str, signed: str, unsigned: str | None = None) -> str:
        """The spelling of an instruction for this dtype."""
        kind = self.dtype.kind
        return floating if kind == "f" else signed if kind == "i" or unsigned is None else unsigned

    def binary(self, instruction: str, other: Operand, dtype: DType | None = None) -> Reg:
        text = f"{instruction} {self}, {self.like(other).name}"
        return self.code.reg(text, self.dtype if dtype is None else dtype, self.lanes)

    def intrinsic(self, name: str, *others: Operand) -> Reg:
        return self.code.call(f"llvm.{name}", [self, *map(self.like, others)], self.dtype, self.lanes)

    def convert(self, instruction: str, dtype: DType) -> Reg:
        result = self.code.reg(f"{instruction} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)
        if instruction == "trunc" and self.code.target.is_x86 and 0 < self.lanes * dtype.itemsize < 16:
            # With AVX-512, LLVM aborts on a select of so short a vector if it sees that it comes from a pack.
            whole = result.shuffle([min(lane, self.lanes - 1) for lane in range(16 // dtype.itemsize)])
            hidden = self.code.reg(f'call {whole.type} asm "", "=x,0"({whole})', dtype, whole.lanes)
            return hidden.shuffle(range(self.lanes))
        return result

    def shuffle(self, picks: Sequence[int], other: Reg | None = None) -> Reg:
        """The lanes `picks` of this vector followed by `other`."""
        if list(picks) == list(range(self.lanes)):
            return self
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        text = f"shufflevector {self}, {other or self}, <{len(picks)} x i32> <{mask}>"
        return self.code.reg(text, self.dtype, len(picks))

    def spread(self, lanes: int) -> Reg:
        """A scalar in every lane."""
        vector = self.code.reg(f"insertelement {type_name(self.dtype, 1)} poison, {self}, i32 0", self.dtype, 1)
        return vector.shuffle([0] * lanes)

    def lane(self, index: int) -> Reg:
        return self.code.reg(f"extractelement {self}, i32 {index}", self.dtype)

    def __add__(self, other: Operand) -> Reg:
        return self.binary(self.pick("fadd", "add"), other)

    def __sub__(self, other: Operand) -> Reg:
        return self.binary(self.pick("fsub", "sub"), other)

    def __mul__(self, other: Operand) -> Reg:
        return self.binary(self.pick("fmul", "mul"), other)

    def __truediv__(self, other: Operand) -> Reg:
        """Integers truncate. The caller sees to it that they are not divided by 0 and do not overflow."""
        return self.binary(self.pick("fdiv", "sdiv", "udiv"), other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Reg:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Reg:
        return self.like(other) / self

    def __neg__(self) -> Reg:
        return self.code.reg(f"fneg {self}", self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Reg:
        return self.intrinsic("fabs") if self.dtype.kind == "f" else where(self < 0, -self, self)

    def __and__(self, other: Operand) -> Reg:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Reg:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Reg:
        return self.binary("xor", other)

    def __invert__(self) -> Reg:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Reg:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Reg:
        return self.binary(self.pick("", "ashr", "lshr"), other)

    def __lt__(self, other: Operand) -> Reg:
        return self.binary(self.pick("fcmp olt", "icmp slt", "icmp ult"), other, BOOL)

    def __le__(self, other: Operand) -> Reg:
        return self.binary(self.pick("fcmp ole", "icmp sle", "icmp ule"), other, BOOL)

    def __gt__(self, other: Operand) -> Reg:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Reg:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Reg:
        return self.binary(self.pick("fcmp oeq", "icmp eq"), other, BOOL)


def where(condition: Reg, yes: Operand, no: Operand) -> Reg:
    model = yes if isinstance(yes, Reg) else no
    assert isinstance(model, Reg)
    return model.code.reg(f"select {condition}, {model.like(yes)}, {model.like(no)}", model.dtype, model.lanes)


class Variable:
    """A value that a loop can change. LLVM keeps it in a register."""

    def __init__(self, initial: Reg) -> None:
        self.initial, self.slot = initial, initial.code.slot(initial.type)
        self.set(initial)

    def get(self) -> Reg:
        like = self.initial
        return like.code.reg(f"load {like.type}, ptr {self.slot}", like.dtype, like.lanes)

    def set(self, value: Reg) -> None:
        value.code.do(f"store {value}, ptr {self.slot}")


class Code:
    """The body of one function. Pointers are names; all else is a Reg."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._slots: list[str] = []
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, None] = {}
        self._count = 0
        self.terms: dict[int, Reg] = {}
        """Those of which the function's sizes are polynomials, by their numbers."""
        self._sizes: dict[Polynomial, Reg] = {}
        self.failed = Variable(self.constant(False, BOOL))
        """Whether some `require` was not met."""
        self.amx_shape: Variable | None = None
        """The one that AMX's registers were last given, if the function uses them."""

    def fresh(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def do(self, statement: str) -> None:
        self._lines.append(statement)

    def named(self, instruction: str) -> str:
        name = self.fresh()
        self._lines.append(f"{name} = {instruction}")
        return name

    def reg(self, instruction: str, dtype: DType = INT64, lanes: int = 0) -> Reg:
        return Reg(self, self.named(instruction), dtype, lanes)

    def slot(self, type: str) -> str:
        name = self.fresh()
        self._slots.append(f"{name} = alloca {type}")
        return name

    def constant(self, number: float, dtype: DType = INT64, lanes: int = 0) -> Reg:
        if isinstance(number, Size):
            assert (dtype, lanes) == (INT64, 0)
            return self._size(number)
        text = _spell(number, dtype)
        return Reg(self, f"splat ({type_name(dtype)} {text})" if lanes else text, dtype, lanes)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """What is written meanwhile runs first of all, so it can be used anywhere."""
        body, self._lines = self._lines, self._entry
        yield
        self._lines = body

    def _size(self, size: Size) -> Reg:
        if size.polynomial not in self._sizes:
            with self.at_entry():
                self._sizes[size.polynomial] = self.constant(0) + evaluate(size.polynomial, self.terms.__getitem__)
        return self._sizes[size.polynomial]

    def number(self, x: Reg | int) -> Reg:
        return x if isinstance(x, Reg) else self.constant(x)

    def vector(self, numbers: Sequence[float], dtype: DType) -> Reg:
        elements = ", ".join(f"{type_name(dtype)} {_spell(number, dtype)}" for number in numbers)
        return Reg(self, f"<{elements}>", dtype, len(numbers))

    def call(self, intrinsic: str, arguments: Sequence[Reg], dtype: DType, lanes: int = 0) -> Reg:
        """Call one of LLVM's overloaded intrinsics."""
        result = type_name(dtype, lanes)
        name = f'@"{intrinsic}.{result}.{arguments[0].type}"'  # LLVM respells the suffix, which only has to be unique
        self.declare(f"{result} {name}({', '.join(x.type for x in arguments)})")
        return self.reg(f"call {result} {name}({', '.join(map(str, arguments))})", dtype, lanes)

    def declare(self, signature: str) -> None:
        self._declarations[f"declare {signature}"] = None

    def advance(self, pointer: str, count: Reg | int, size: int = 1) -> str:
        """The address `count` times `size` bytes further."""
        if (isinstance(size, int) and not size) or (isinstance(count, int) and not count):
            return pointer
        offset = count * size if isinstance(count, Reg) else self.constant(count * size)
        return self.named(f"getelementptr i8, ptr {pointer}, {offset}")

    def require(self, condition: Reg) -> None:
        """Where this is false in some lane, the kernel fails once it ends."""
        self.failed.set(self.failed.get() | self.call("llvm.vector.reduce.or", [~condition], BOOL))

    def length_of(self, write: Callable[[], object]) -> int:
        """How many statements `write` adds. They are taken back."""
        before = len(self._lines)
        write()
        added = len(self._lines) - before
        del self._lines[before:]
        return added

    def label(self, name: str) -> None:
        self._lines.append(f"{name[1:]}:")

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        then, after = self.fresh(), self.fresh()
        self.do(f"br {condition}, label {then}, label {after}")
        self.label(then)
        yield
        self.do(f"br label {after}")
        self.label(after)

    @contextmanager
    def repeat(self) -> Iterator[Variable]:
        """Runs the body, and again for as long as the variable that it is given ends up true."""
        again, body, after = Variable(self.constant(True, BOOL)), self.fresh(), self.fresh()
        self.do(f"br label {body}")
        self.label(body)
        yield again
        self.do(f"br {again.get()}, label {body}, label {after}")
        self.label(after)

    def loop(self, start: Reg | int, stop: Reg | int, step: int = 1) -> Iterator[Reg | int]:
        """`for i in code.loop(...)` writes its body once. The range must not be empty."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield start
            return
        counter = Variable(self.number(start))
        with self.repeat() as again:
            index = counter.get()
            yield index
            counter.set(following := index.binary("add nsw", step))
            again.set(following < stop)

    def loop_if_any(self, start: Reg | int, stop: Reg | int, step: int = 1) -> Iterator[Reg | int]:
        with self.when(self.number(start) < stop):
            yield from self.loop(self.number(start), stop, step)

    def cuts(self, size: int, step: int) -> Iterator[tuple[Reg | int, int]]:
        """The start and size of each piece of a range: a loop over the whole ones, then the rest."""
        if size >= step:
            for start in self.loop(0, size - size % step, step):
                yield start, step
        if size % step:
            yield size - size % step, size % step

    def function(self, signature: str) -> str:
        """The text of a module with this function. The body must have returned."""
        attributes = f'nounwind "min-legal-vector-width"="{self.target.vector_bytes * 8}" "no-builtins"'
        body = *self._slots, *self._entry, *self._lines
        return "\n".join([*self._declarations, f"define {signature} {attributes} {{", *body, "}"])


def _spell(number: float, dtype: DType) -> str:
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", np.asarray(number, dtype).item()).hex()
    return str(int(bool(number)) if dtype == BOOL else int(number))
