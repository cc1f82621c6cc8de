import math
import os

import pytest
from hypothesis import HealthCheck, settings

from aidge_onnx.backends import backward, registry, transfers
from aidge_onnx.core.operator import OPERATORS
from aidge_onnx.runtime import store

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the tests that take long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("thorough")])
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


@pytest.fixture(autouse=True)
def no_stored_programs(monkeypatch):
    """A test that patches the compiler must neither be served an earlier program nor leave its own behind."""
    monkeypatch.setattr(store, "FEWEST_NODES", math.inf)


@pytest.fixture(params=["reference", "cpu"], scope="session")
def backend(request):
    return request.param


@pytest.fixture
def scratch_registry():
    """Whatever operators, kernels and backends a test registers are gone after it."""
    kernels = registry.FORWARD.kernels
    copy = {op: {name: dict(table) for name, table in tables.items()} for op, tables in kernels.items()}
    operators, backends = dict(OPERATORS), set(registry.BACKENDS)
    gradients = {op: {name: dict(t) for name, t in tables.items()} for op, tables in backward.BACKWARD.kernels.items()}
    moves = dict(transfers.TRANSFERS)
    yield
    backward.BACKWARD.kernels = gradients
    lazy = {pair: move for pair, move in transfers.TRANSFERS.items() if backends.issuperset(pair)}
    transfers.TRANSFERS.clear()
    transfers.TRANSFERS.update(lazy | moves)
    for op in list(kernels):  # a backend that was first imported during the test keeps its kernels
        lazy = {name: table for name, table in kernels[op].items() if name in backends - {"reference", "cpu"}}
        kernels[op] = lazy | copy.get(op, {})
    OPERATORS.clear()
    OPERATORS.update(operators)
    registry.BACKENDS.intersection_update(backends)
