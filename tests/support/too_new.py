"""A pytest plugin: beside an older onnxruntime, a test whose model is too new for it is skipped."""

import re

import pytest

KNOWS_EVERY_MODEL = 1, 32
"""From this release on, such a refusal is a failure."""
REFUSAL = re.compile("Unsupported model IR version|is under development|reads up to IR version|is too old for")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        import onnxruntime  # not before the tests have turned its telemetry off

        version = onnxruntime.__version__
        if tuple(map(int, version.split(".")[:2])) < KNOWS_EVERY_MODEL and REFUSAL.search(str(error)):
            pytest.skip(f"the model is too new for onnxruntime {version}")
        raise
