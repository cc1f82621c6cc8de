import sys
import time
from functools import partial
from pathlib import Path

import pytest

from aidge_onnx.errors import AidgeError, LimitError
from aidge_onnx.system.worker import Work, on_this_machine, within

PID = "os.getpid()"
PROBE = "os.path.samestat(os.fstat(0), os.stat(os.devnull)), 'numpy' in sys.modules, 'onnxruntime' in sys.modules"


def test_no_thread_of_a_worker_reads_standard_input_while_libraries_load(monkeypatch):
    """On Windows that would hang. The same worker shows that telemetry is off before onnxruntime loads."""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = f"(lambda os, sys: ({PROBE}, os.environ['ORT_DISABLE_TELEMETRY']))(*map(__import__, ['os', 'sys']))"
    assert within(1e6, partial(eval, code)) == (True, True, False, "1")


def run_all(*codes, timeout=1e6):
    """The value of each expression, or the message of its error."""
    works = [
        Work.of(partial(eval, f"(lambda os, sys: {code})(*map(__import__, ['os', 'sys']))"), timeout) for code in codes
    ]
    results = []
    for _, outcome in sorted(on_this_machine(works, 1)):
        try:
            results.append(outcome.result())
        except AidgeError as error:
            results.append(str(error))
    return results


def test_a_worker_is_used_again_until_it_dies_or_is_upset():
    first, again, crash, second, failure, third = run_all(PID, PID, "os._exit(7)", PID, "1 / 0", PID)
    assert first == again and len({first, second, third}) == 3
    assert "crashed (exit status 7)" in crash and "ZeroDivisionError" in failure


def test_a_call_does_not_pay_for_an_earlier_one():
    harm, victim = "setattr(sys, 'harmed', os.chdir('..') or True)", "os._exit(1) if hasattr(sys, 'harmed') else 'well'"
    assert run_all(harm, "os.getcwd()", victim) == [None, str(Path.cwd()), "well"]


def test_a_worker_is_replaced_after_many_calls():
    assert len(set(run_all(*[PID] * 201))) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no getrusage")
def test_a_worker_that_has_held_much_memory_is_replaced():
    first, second = run_all(f"len(b'x' * (1 << 30)) and {PID}", PID)
    assert first != second


def test_a_hang_costs_one_call():
    hang, after = Work.of(partial(time.sleep, 1e6), 0.2), Work.of(partial(abs, -1))
    (_, late), (_, outcome) = sorted(on_this_machine([hang, after], 1))
    with pytest.raises(LimitError):
        late.result()
    assert outcome.result() == 1
