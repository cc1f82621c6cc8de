"""How many of ONNX's node cases each runtime passes, by one rule: `python -m benchmarks.node_cases`."""

import warnings

from onnx.reference import ReferenceEvaluator

from aidge_onnx import onnx_backend
from aidge_onnx.check.oracle.session import Oracle
from tests.support.node_cases import assert_passes, node_cases


def by_name(model, inputs):
    return dict(zip((value.name for value in model.graph.input), inputs, strict=False))


RUNTIMES = {
    "aidge-onnx, cpu": lambda model, inputs: onnx_backend.run_model(model, inputs),
    "aidge-onnx, reference": lambda model, inputs: onnx_backend.run_model(model, inputs, backend="reference"),
    "onnx.reference": lambda model, inputs: ReferenceEvaluator(model).run(None, by_name(model, inputs)),
    "onnxruntime": lambda model, inputs: Oracle(model).run(by_name(model, inputs)).values(),
}


def passes(run, case):
    try:
        assert_passes(case, lambda inputs: run(case.model, inputs))
    except Exception:
        return False
    return True


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, run in RUNTIMES.items():
        print(f"{name}: {sum(passes(run, case) for case in node_cases().values())} of {len(node_cases())}", flush=True)
