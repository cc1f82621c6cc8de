from functools import partial

from aidge_onnx.system.worker import within

PROBE = "os.path.samestat(os.fstat(0), os.stat(os.devnull)), 'numpy' in sys.modules, 'onnxruntime' in sys.modules"


def test_no_thread_of_a_worker_reads_standard_input_while_libraries_load(monkeypatch):
    """On Windows that would hang. The same worker shows that telemetry is off before onnxruntime loads."""
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    code = f"(lambda os, sys: ({PROBE}, os.environ['ORT_DISABLE_TELEMETRY']))(*map(__import__, ['os', 'sys']))"
    assert within(1e6, partial(eval, code)) == (True, True, False, "1")
