"""Moving vectors to and from strided memory. No byte before the first element or after the last is touched."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from aidge_onnx.backends.cpu.native.code import Code, Reg, type_name, where
from aidge_onnx.core.dtypes import BOOL, INT32, INT64, UINT8, DType
from aidge_onnx.core.sizes import alike, constant_part, is_fixed

DENSE_STRIDE = 4
"""Up to this stride it is faster to load the gaps too and shuffle them away."""


def load(code: Code, pointer: str, dtype: DType, stride: int, count: int, lanes: int) -> Reg:
    """`count` elements, `stride` apart. The lanes beyond them repeat the last."""
    if not is_fixed(stride) and count > 1:
        return gather(code, [code.advance(pointer, i * stride, dtype.itemsize) for i in range(count)], dtype, lanes)
    if dtype == BOOL and (count == 1 or stride == 0):  # from a vector of one, LLVM would spread it bit by bit
        bit = code.reg(f"load i8, ptr {pointer}", UINT8) > 0
        return code.reg(f"insertelement {type_name(BOOL, lanes)} poison, {bit}, i32 0", BOOL, lanes).shuffle(
            [0] * lanes
        )
    if count == 1 or stride == 0:
        return _contiguous(code, pointer, dtype, 1).shuffle([0] * lanes)
    if stride == 1 and count == lanes:
        return _contiguous(code, pointer, dtype, lanes)
    offsets = [min(lane, count - 1) * stride for lane in range(lanes)]
    if abs(stride) > DENSE_STRIDE:
        return gather(code, [code.advance(pointer, i * stride, dtype.itemsize) for i in range(count)], dtype, lanes)
    low, span = min(offsets), abs(stride) * (count - 1) + 1
    width = min(lanes, 1 << span.bit_length() - 1)
    starts = [low + min(start, span - width) for start in range(0, span, width)]  # the last overlaps its neighbour
    pieces = [_contiguous(code, code.advance(pointer, start, dtype.itemsize), dtype, width) for start in starts]
    return join(pieces).shuffle([(i := (offset - low) // width) * width + offset - starts[i] for offset in offsets])


def gather(code: Code, pointers: Sequence[str], dtype: DType, lanes: int) -> Reg:
    vector = join([_contiguous(code, pointer, dtype, 1) for pointer in pointers])
    return vector.shuffle([min(lane, len(pointers) - 1) for lane in range(lanes)])


def store(code: Code, pointer: str, vector: Reg, lanes: Mapping[int, int]) -> None:
    """Write a lane at each offset. Neighbours in memory go together, wherever they are in the vector."""
    if not is_fixed(*lanes):
        by_start: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for offset, lane in lanes.items():
            by_start[offset - constant_part(offset)][constant_part(offset)] = lane
        for start, own in by_start.items():
            store(code, code.advance(pointer, start, vector.dtype.itemsize), vector, own)
        return
    size, pending = vector.dtype.itemsize, sorted(lanes, reverse=True)
    while pending:
        run = [pending.pop()]
        while pending and pending[-1] == run[-1] + 1 and len(run) < code.target.vector_bytes // size:
            run.append(pending.pop())
        piece = vector.shuffle([lanes[offset] for offset in run])
        piece = piece.convert("zext", UINT8) if piece.dtype == BOOL else piece
        code.do(f"store {piece}, ptr {code.advance(pointer, run[0], size)}, align 1")


def first_lanes(count: Reg, lanes: int) -> Reg:
    """The mask of the lanes before `count`."""
    narrow = where(count < lanes, count, lanes).convert("trunc", INT32)
    return count.code.vector(range(lanes), INT32) < narrow.spread(lanes)


def steps(code: Code, stride: int, lanes: int) -> Reg:
    return code.vector(range(lanes), INT64) * code.constant(stride).spread(lanes)


def load_some(pointer: str, dtype: DType, stride: int, mask: Reg, shifts: Reg | None = None) -> Reg:
    """The lanes of a mask that has the first. The others repeat that one."""
    code, lanes = mask.code, mask.lanes
    if dtype == BOOL:
        return load_some(pointer, UINT8, stride, mask, shifts) > 0
    start = code.advance(pointer, shifts.lane(0), dtype.itemsize) if shifts else pointer
    first = _contiguous(code, start, dtype, 1).shuffle([0] * lanes)
    if shifts is None and alike(stride, 0):
        return first
    addresses, kind = (
        _addresses(pointer, dtype, stride, mask, shifts),
        "load" if alike(stride, 1) and not shifts else "gather",
    )
    name = f'@"llvm.masked.{kind}.{first.type}"'
    code.declare(f"{first.type} {name}({addresses.rpartition(' align')[0]}, {mask.type}, {first.type})")
    return code.reg(f"call {first.type} {name}({addresses}, {mask}, {first})", dtype, lanes)


def store_some(pointer: str, vector: Reg, stride: int, mask: Reg) -> None:
    vector = vector.convert("zext", UINT8) if vector.dtype == BOOL else vector
    addresses, kind = _addresses(pointer, vector.dtype, stride, mask), "store" if alike(stride, 1) else "scatter"
    name = f'@"llvm.masked.{kind}.{vector.type}"'
    mask.code.declare(f"void {name}({vector.type}, {addresses.rpartition(' align')[0]}, {mask.type})")
    mask.code.do(f"call void {name}({vector}, {addresses}, {mask})")


def _addresses(pointer: str, dtype: DType, stride: int, mask: Reg, shifts: Reg | None = None) -> str:
    """As an operand: one pointer if the lanes are neighbours, or else one for each."""
    if alike(stride, 1) and shifts is None:
        return f"ptr align 1 {pointer}"
    offsets = steps(mask.code, stride, mask.lanes)
    offsets = offsets + shifts if shifts else offsets
    pointers = mask.code.named(f"getelementptr {type_name(dtype)}, ptr {pointer}, {offsets}")
    return f"<{mask.lanes} x ptr> align 1 {pointers}"


def join(vectors: Sequence[Reg]) -> Reg:
    """Vectors of one width, end to end, and then repeats up to a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [first.shuffle(range(2 * first.lanes), second) for first, second in pairs]
    return vectors[0]


def _contiguous(code: Code, pointer: str, dtype: DType, lanes: int) -> Reg:
    if dtype == BOOL:
        return _contiguous(code, pointer, UINT8, lanes) > 0
    return code.reg(f"load {type_name(dtype, lanes)}, ptr {pointer}, align 1", dtype, lanes)
