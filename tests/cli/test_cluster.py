"""check --cluster, on a Dask cluster of this machine's own."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import aidge_onnx as ax
from tests.support.faults import WRONG_SLOPE, chain

psutil = pytest.importorskip("psutil")
pytest.importorskip("distributed")

CLUSTER = """import logging, sys, distributed
local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
cluster = distributed.LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **local)
print(cluster.scheduler_address, flush=True)
for line in sys.stdin:
    print(eval(line), flush=True)
"""
PLUGIN = """import os, pathlib, threading, aidge_onnx as ax
@ax.register_forward(ax.LeakyReLU, "stalling")
def stall(op, x):
    pathlib.Path("next").write_text(f"{os.getpid()} {os.environ['ORT_DISABLE_TELEMETRY']}")
    os.rename("next", "stalled")
    threading.Event().wait()
"""
HUNG = 300  # seconds; it only keeps a failure from lasting for ever
ENVIRONMENT = {"PYTHONPATH": str(Path(ax.__file__).parents[1])}


class Cluster:
    """A scheduler and its workers in one other process, which does not have telemetry turned off."""

    def __init__(self):
        environment = {name: text for name, text in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, "-c", CLUSTER], env=environment | ENVIRONMENT, **pipes)
        self.address = self.process.stdout.readline().strip()

    def ask(self, code):
        print(code, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(chain(), "chain.onnx")
    Path("wrong.py").write_text(WRONG_SLOPE.format(backend="reference"))
    Path("stall.py").write_text(PLUGIN)
    cluster = Cluster()
    with cluster.process:
        yield cluster
        cluster.process.kill()


@pytest.fixture
def check(cluster):
    processes = []

    def check(line):
        command = [sys.executable, "-m", "aidge_onnx", "check", *line.split(), "--cluster", cluster.address]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, env=os.environ | ENVIRONMENT, **pipes))
        return processes[-1]

    yield check
    for process in processes:
        process.kill()


def stalled(process):
    """The process of the job that has stalled."""
    while not Path("stalled").exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    number, no_telemetry = Path("stalled").read_text().split()
    Path("stalled").unlink()
    assert no_telemetry == "1"
    return psutil.Process(int(number))


@pytest.mark.thorough
def test_it_waits_for_a_worker_but_not_for_ever(cluster, check):
    process = check("chain.onnx --timeout 0.1")
    out, _ = process.communicate()
    assert process.returncode == 2 and "had no worker for 0.1 s" in out and "1 could not be done" in out

    Path("samples").mkdir()
    np.save("samples/bright.npy", np.full((1, 64), 200, np.uint8))
    np.save("samples/dark.npy", np.full((1, 64), 120, np.uint8))
    process = check("chain.onnx --inputs samples --backend reference --plugin wrong.py --json --timeout 1e6")
    assert any("has no worker" in line for line in process.stderr)
    cluster.ask("cluster.scale(1)")
    checks = json.loads(process.communicate()[0])["checks"]
    assert process.returncode == 1 and [each["status"] for each in checks] == ["PASS", "FAULT"]
    assert cluster.ask("cluster.workers[0].state.executed_count, 'onnxruntime' in sys.modules") == "(2, False)"


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_jobs_end_with_the_command_and_with_the_scheduler(cluster, check):
    cluster.ask("cluster.scale(1)")
    line = "chain.onnx chain.onnx --backend stalling --plugin stall.py --timeout 1e6 --junit r.xml"
    job = stalled(process := check(line))
    process.terminate()
    assert "Traceback" not in process.communicate()[1] and process.returncode == 128 + signal.SIGTERM
    job.wait(HUNG)

    job = stalled(process := check(line))
    cluster.ask("cluster.sync(cluster.scheduler.close)")
    out, err = process.communicate()
    assert process.returncode == 2 and "2 could not be done" in out and "bug" not in err and "Traceback" not in err
    assert "was lost" in ElementTree.parse("r.xml").findall("testsuite/testcase/error")[1].get("message")
    job.wait(HUNG)
