"""A pytest plugin for CI, where all that tests need is installed: a skip that is not listed here is a failure."""

import re

import pytest

EXPECTED = [
    r"the model is too new for onnxruntime",
    r"denying executable memory needs Linux",
    r"it needs AMX",
    r"fetches it from (wheel|huggingface|torch)",
    r"needs the extra \[aidge\]",  # which has a job of its own
]
LISTS_ITS_OWN = "tests/test_node_cases.py::test_node_case["
"""Its module names each case that is out of reach, and counts them."""


def _judged(report):
    if report.skipped and not hasattr(report, "wasxfail") and not report.nodeid.startswith(LISTS_ITS_OWN):
        reason = report.longrepr[-1]
        if not any(re.search(pattern, reason) for pattern in EXPECTED):
            report.outcome, report.longrepr = "failed", f"This skip is not expected in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _judged((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _judged((yield))
