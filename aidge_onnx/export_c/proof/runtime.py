"""The runtimes "c" and "cortex-m4": a model is exported, built and run.

It is an adapter as those of `check.subjects.adapters` are, but it needs this package in the runtime's process too.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from aidge_onnx.core.dtypes import Array
from aidge_onnx.errors import UnsupportedError
from aidge_onnx.export_c.exporting import translate
from aidge_onnx.export_c.proof import targets
from aidge_onnx.export_c.proof.running import shown_tensors
from aidge_onnx.onnx_io.load import load_onnx

VERSION = ""
_TARGETS = {"host": cache(targets.host), "cortex-m4": cache(targets.cortex_m4)}


def prepare(options: Mapping[str, Any]) -> None:
    global VERSION
    VERSION = f"({_TARGETS[options['target']]()})"


def load(path: str, options: Mapping[str, Any]) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    graph, target = load_onnx(path), _TARGETS[options["target"]]()

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        if not all(isinstance(x, np.ndarray) for x in feeds.values()):
            raise UnsupportedError("C has only tensors.")
        shapes = {value.name: feeds[value.name].shape for value in graph.required_inputs if not value.is_static}
        network = translate(graph, shapes=shapes)
        if hidden := [port.name for port in network.outputs if port.name in options["outputs"] and not port.key]:
            raise UnsupportedError(f"The output {hidden[0]!r} is a weight, which the C does not show.")
        return shown_tensors(network, target, feeds, confirm=not options["alone"])

    return run
