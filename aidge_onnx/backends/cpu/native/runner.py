"""The native loop that runs a list of kernels, and shares the tasks of large ones among threads.

A program is a table of int64 rows: a kernel, its arguments, its number of tasks, and how many are worth sharing.
A kernel is `entry(arguments, cells, first task, end task, thread)`. The cells are a call's own: the failure flag,
base addresses, and the table of sizes.

To share a kernel, the caller posts it on the team's board and fills each thread's counter with chunks. Whoever takes
a chunk from a counter, its own first, runs it. The caller takes them too, so it never depends on a worker turning up.
"""

from aidge_onnx.backends.cpu.native.code import Code, Reg, Variable, where
from aidge_onnx.backends.cpu.native.target import Target
from aidge_onnx.core.dtypes import BOOL, INT64

ROW = 4
FAILED = 0
# The board, in int64 slots. What different threads write lies in different cache lines.
LINE = 16
THREADS, YIELD, ACTIVE, POSTED_ROW, POSTED_CELLS = range(5)
DONE, COUNTERS = LINE, 2 * LINE

_CHUNKS = 8
_SPINS_BETWEEN_YIELDS = 256
_SPINS_BEFORE_SLEEP = 1 << 13


def run_text(target: Target) -> str:
    """`entry(rows, count, cells, board)`, with a null board for one thread.

    It stops at a kernel that fails, and returns how many rows are left, that one included.
    """
    code = Code(target)
    count = Reg(code, "%count", INT64)
    with_team, left = code.reg("icmp ne ptr %board, null", BOOL), Variable(count)
    with code.when(with_team):
        _write(code, "%board", ACTIVE, code.constant(1))
    with code.repeat() as again:
        row = code.advance("%rows", count - left.get(), 8 * ROW)
        shared = with_team & (_read(code, row, 2) >= _read(code, row, 3))
        with code.when(~shared):
            _launch(code, row, "%cells", code.constant(0), _read(code, row, 2), code.constant(0))
        with code.when(shared):
            _share(code, row)
        done = _read(code, "%cells", FAILED).equals(0)
        left.set(where(done, left.get() - 1, left.get()))
        again.set(done & (left.get() > 0))
    with code.when(with_team):
        _write(code, "%board", ACTIVE, code.constant(0))
    code.do(f"ret {left.get()}")
    return code.function("i64 @entry(ptr %rows, i64 %count, ptr %cells, ptr %board)")


def work_text(target: Target) -> str:
    """`entry(board, thread)`: helps until no program has been running for a while."""
    code = Code(target)
    thread, spins, idle = Reg(code, "%thread", INT64), Variable(code.constant(0)), Variable(code.constant(0))
    with code.repeat() as again:
        with code.when(_read(code, _counter(code, thread), 0) > 0):
            _help(code, thread)
            idle.set(code.constant(0))
        _spin(code, spins)
        idle.set(idle.get() + 1)
        again.set((idle.get() < _SPINS_BEFORE_SLEEP) | (_read(code, "%board", ACTIVE) > 0))
    code.do("ret void")
    return code.function("void @entry(ptr %board, i64 %thread)")


def _share(code: Code, row: str) -> None:
    threads = _read(code, "%board", THREADS)
    _write(code, "%board", POSTED_ROW, code.reg(f"ptrtoint ptr {row} to i64"))
    _write(code, "%board", POSTED_CELLS, code.reg("ptrtoint ptr %cells to i64"))
    _write(code, "%board", DONE, code.constant(0))
    for thread in code.loop(0, threads):
        _write(code, _counter(code, thread), 0, code.constant(_CHUNKS))
    _help(code, code.constant(0))
    spins = Variable(code.constant(0))
    with code.repeat() as again:
        again.set(_read(code, "%board", DONE) < threads * _CHUNKS)
        with code.when(again.get()):
            _spin(code, spins)


def _help(code: Code, thread: Reg) -> None:
    threads = _read(code, "%board", THREADS)
    for distance in code.loop(0, threads):
        owner = (thread + distance).binary("urem", threads)
        counter = _counter(code, owner)
        with code.repeat() as again:
            left = code.reg(f"atomicrmw sub ptr {counter}, i64 1 acq_rel")
            again.set(left > 1)
            with code.when(left > 0):  # a chunk is held, so what is posted cannot change
                row, cells = (_pointer(code, _read(code, "%board", slot)) for slot in (POSTED_ROW, POSTED_CELLS))
                tasks, chunk = _read(code, row, 2), (owner + 1) * _CHUNKS - left
                first, end = ((tasks * (chunk + i)) / (threads * _CHUNKS) for i in (0, 1))
                with code.when(first < end):
                    _launch(code, row, cells, first, end, thread)
                code.reg(f"atomicrmw add ptr {code.advance('%board', DONE, 8)}, i64 1 acq_rel")


def _launch(code: Code, row: str, cells: str, first: Reg, end: Reg, thread: Reg) -> None:
    kernel, arguments = (_pointer(code, _read(code, row, column)) for column in (0, 1))
    code.do(f"call void {kernel}(ptr {arguments}, ptr {cells}, {first}, {end}, {thread})")


def _spin(code: Code, spins: Variable) -> None:
    """Pause, and now and then give way: on a busy machine the thread that is waited for may need this core."""
    if code.target.is_x86:
        code.declare("void @llvm.x86.sse2.pause()")
        code.do("call void @llvm.x86.sse2.pause()")
    spins.set(spins.get() + 1)
    with code.when((spins.get() & _SPINS_BETWEEN_YIELDS - 1).equals(0)):
        code.do(f"call i32 {_pointer(code, _read(code, '%board', YIELD))}()")


def _counter(code: Code, thread: Reg | int) -> str:
    return code.advance(code.advance("%board", COUNTERS, 8), thread, 8 * LINE)


def _pointer(code: Code, address: Reg) -> str:
    return code.named(f"inttoptr {address} to ptr")


def _read(code: Code, table: str, slot: int) -> Reg:
    return code.reg(f"load atomic i64, ptr {code.advance(table, slot, 8)} acquire, align 8")


def _write(code: Code, table: str, slot: int, value: Reg) -> None:
    code.do(f"store atomic {value}, ptr {code.advance(table, slot, 8)} release, align 8")
