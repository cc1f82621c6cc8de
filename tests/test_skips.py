"""The plugins that decide which skips there may be."""

import re
import subprocess
import sys
from pathlib import Path

SAMPLE = """
import sys, types, pytest

@pytest.mark.skip(reason="it is marked")
def test_marked(): pass

def test_lacking(): pytest.importorskip("no_such_package")

@pytest.mark.parametrize("version", ["1.20.0", "1.32.0"])
def test_too_new(version, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", types.SimpleNamespace(__version__=version))
    raise RuntimeError("Unsupported model IR version: 99")
"""


def test_in_ci_only_an_expected_skip_stays_one(tmp_path):
    (tmp_path / "test_sample.py").write_text(SAMPLE, "utf-8")
    (tmp_path / "test_whole.py").write_text("import pytest\npytest.importorskip('no_such_package')", "utf-8")
    plugins = "-p tests.support.strict_skips -p tests.support.too_new --disable-plugin-autoload"
    options = f"{plugins} -q --tb=no -rs --continue-on-collection-errors".split()
    command = [sys.executable, "-m", "pytest", *options, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "2 failed, 1 skipped, 2 errors" in done.stdout
    assert re.search("SKIPPED .* too new for onnxruntime 1.20.0", done.stdout)
