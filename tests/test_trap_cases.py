import pytest

import aidge_onnx as ax
from tests.support.models import assert_same
from tests.support.shared import data_sets, trap_cases


@pytest.mark.parametrize("folder", trap_cases())
def test_trap_case(folder, backend):
    scheduler = ax.Scheduler(ax.load_onnx(folder / "model.onnx"), backend)
    for inputs, expected in data_sets(folder):
        outputs = scheduler.forward(inputs)
        assert outputs.keys() == expected.keys()
        for name in expected:
            assert_same(outputs[name], expected[name], rtol=1e-4, atol=1e-6)
