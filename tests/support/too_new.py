"""A pytest plugin: beside an older onnxruntime, a test whose model is too new for it is skipped."""

import re

import pytest

KNOWS_EVERY_MODEL = 1, 32
"""From this release on, such a refusal is a failure."""
REFUSAL = re.compile("Unsupported model IR version|is under development|reads up to IR version|is too old for")


def installed():
    import onnxruntime  # not before the tests have turned its telemetry off

    return onnxruntime.__version__


def is_older():
    return tuple(map(int, installed().split(".")[:2])) < KNOWS_EVERY_MODEL


def skip_if_older():
    if is_older():
        pytest.skip(f"the model is too new for onnxruntime {installed()}")


def unless_too_new(report):
    """The report, unless an older onnxruntime could not run one of its nodes."""
    if any(node.verdict == "not checked" and node.reason.startswith("onnxruntime") for node in report.nodes):
        skip_if_older()
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if REFUSAL.search(str(error)):
            skip_if_older()
        raise
