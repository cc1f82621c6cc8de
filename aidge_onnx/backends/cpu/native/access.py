"""Moving vectors to and from strided memory. No byte before the first element or after the last is touched."""

from collections.abc import Mapping, Sequence

from aidge_onnx.backends.cpu.native.code import Code, Reg, type_name
from aidge_onnx.core.dtypes import BOOL, UINT8, DType

DENSE_STRIDE = 4
"""Up to this stride it is faster to load the gaps too and shuffle them away."""


def load(code: Code, pointer: str, dtype: DType, stride: int, count: int, lanes: int) -> Reg:
    """`count` elements, `stride` apart. The lanes beyond them repeat the last."""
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
    size, pending = vector.dtype.itemsize, sorted(lanes, reverse=True)
    while pending:
        run = [pending.pop()]
        while pending and pending[-1] == run[-1] + 1 and len(run) < code.target.vector_bytes // size:
            run.append(pending.pop())
        piece = vector.shuffle([lanes[offset] for offset in run])
        piece = piece.convert("zext", UINT8) if piece.dtype == BOOL else piece
        code.do(f"store {piece}, ptr {code.advance(pointer, run[0], size)}, align 1")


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
