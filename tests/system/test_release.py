import re
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from aidge_onnx.system.memory import release_code


def resident_code():
    pattern = r" r-xp .*/libllvmlite\..*\n(?:.*\n)*?Rss: +(\d+)"
    return sum(map(int, re.findall(pattern, Path("/proc/self/smaps").read_text())))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says where a library lies")
def test_released_code_leaves_memory_and_still_runs():
    text = str(llvm.parse_assembly("define i32 @f() { ret i32 1 }"))
    before = resident_code()
    release_code("libllvmlite.")
    assert resident_code() < before / 2
    assert str(llvm.parse_assembly("define i32 @f() { ret i32 1 }")) == text
