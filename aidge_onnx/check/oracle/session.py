"""onnxruntime, running a model as it is stored."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import ModelProto

from aidge_onnx.backends.onnxruntime.values import NARROW_TYPES, from_ort, to_ort
from aidge_onnx.check.oracle.sparse import with_dense_outputs
from aidge_onnx.core.dtypes import FLOAT32
from aidge_onnx.core.types import Data, TensorType
from aidge_onnx.errors import InputError, UnsupportedError, did_you_mean, printable
from aidge_onnx.onnx_io.load import read_proto
from aidge_onnx.protos.parts import empty_model, part_of
from aidge_onnx.protos.reader import read_opsets
from aidge_onnx.system.scratch import scratch_folder

CPU = "CPUExecutionProvider"
RELEASE = tuple(map(int, ort.__version__.split(".")[:2]))
_IGNORES_DATA_FOLDER = RELEASE == (1, 20)


class OrtCannotLoad(UnsupportedError):
    """onnxruntime refuses the model."""


class OrtTooOld(OrtCannotLoad):
    """onnxruntime does not know the model's IR version or opset yet."""


class OrtCannotRun(InputError):
    """onnxruntime takes the model, but fails on these inputs."""


@dataclass(frozen=True)
class OrtOptions:
    provider: str = CPU
    optimize: bool = False
    threads: int = 1
    provider_only: bool = False
    """A model with a node that the provider leaves to the CPU's is refused."""

    def providers(self) -> list[str]:
        known = ort.get_available_providers()
        for name in known:
            if self.provider.lower() in (name.lower(), name.lower().removesuffix("executionprovider")):
                return [name]
        raise InputError(
            f"This onnxruntime has no provider {self.provider!r}.{did_you_mean(self.provider, known)} "
            f"It has {', '.join(known)}."
        )


class Oracle:
    """A session on a file or a ModelProto, whose external data is in `base_dir`. It takes and gives our kind of data.

    `save_as` is where onnxruntime writes the graph that it really runs.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | ModelProto,
        options: OrtOptions | None = None,
        *,
        base_dir: str | os.PathLike[str] | None = None,
        save_as: Path | None = None,
    ) -> None:
        options = options or OrtOptions()
        if isinstance(model, ModelProto):
            source: str | bytes = with_dense_outputs(model).SerializeToString()
        elif Path(model).suffix == ".onnx":
            source = os.fspath(model)
        else:  # it may be one of ONNX's text formats, which onnxruntime does not read
            source, base_dir = read_proto(model).SerializeToString(), Path(model).parent
        settings, providers = _settings(options, base_dir, save_as), options.providers()
        try:
            with _beside_its_data(source, base_dir) as located:
                self.session = ort.InferenceSession(located, settings, providers=providers, enable_fallback=False)
        except Exception as error:
            if re.search("Unsupported model IR version|is under development", str(error)):
                require_known_versions(read_proto(model), None if isinstance(model, ModelProto) else model)
            raise OrtCannotLoad(f"onnxruntime cannot load the model: {_gist(error)}.") from error
        if providers[0] not in self.session.get_providers():  # older releases ignore `enable_fallback`
            raise InputError(f"onnxruntime could not start {providers[0]}. Mend its installation, or use another.")
        self.session.disable_fallback()
        self.provider = providers[0] if options.provider_only else CPU
        """The one that is known to run it."""
        outputs = self.session.get_outputs()
        self.outputs: list[str] = [output.name for output in outputs]
        self._may_loop = isinstance(source, str) or b"Loop" in source
        self._may_train = isinstance(source, str) or b"BatchNormalization" in source
        self._narrow = any(output.type in NARROW_TYPES for output in outputs)

    def run(self, feeds: Mapping[str, Data]) -> dict[str, Data]:
        """The outputs by name."""
        if not self.outputs:  # onnxruntime refuses to run for nothing
            return {}
        if self._may_train:  # a BatchNormalization then writes its running statistics over its inputs
            feeds = _with_own_vectors(feeds)
        try:
            given = {name: to_ort(data, wrap=self._narrow) for name, data in feeds.items() if data is not None}
            run = self.session.run_with_ort_values if self._narrow else self.session.run
            call = partial(run, self.outputs, given)
            values = _interruptibly(call) if self._may_loop else call()
            results = dict(zip(self.outputs, map(from_ort, values), strict=True))
        except Exception as error:
            raise OrtCannotRun(f"onnxruntime cannot run the model on these inputs: {_gist(error)}.") from error
        if self._may_train:
            results = _with_own_vectors(results)
        # An output that is also an input is the caller's own memory.
        return {name: np.array(x) if name in feeds and isinstance(x, np.ndarray) else x for name, x in results.items()}


def _with_own_vectors(values: Mapping[str, Data]) -> dict[str, Data]:
    return {name: x.copy() if isinstance(x, np.ndarray) and x.ndim == 1 else x for name, x in values.items()}


def require_known_versions(model: ModelProto, path: str | os.PathLike[str] | None) -> None:
    """Raise OrtTooOld, with the command that mends it, if the model is newer than onnxruntime."""
    opset, (newest_ir, newest_opset) = read_opsets(model.opset_import).get("", 1), newest_versions()
    limits = ("--opset", opset, newest_opset), ("--ir-version", model.ir_version, newest_ir)
    mends = [f"{option} {newest}" for option, own, newest in limits if own > newest]
    if mends:
        raise OrtTooOld(
            f"The model has IR version {model.ir_version} and opset {opset}, and onnxruntime {ort.__version__} reads "
            f"up to IR version {newest_ir} and opset {newest_opset}. Upgrade it, or make a copy that it takes with: "
            f"aidge-onnx convert {shlex.quote(os.fspath(path or 'MODEL'))} -o older.onnx {' '.join(mends)}"
        )


@cache
def newest_versions() -> tuple[int, int]:
    """The newest IR version and opset that onnxruntime reads, which it tells only by refusing newer ones."""

    def reads(ir_version: int, opset: int) -> bool:
        edges = dict.fromkeys("x", TensorType(FLOAT32, ()))
        model = part_of(empty_model("", opset, ir_version), [], edges, edges)
        try:
            ort.InferenceSession(model.SerializeToString(), _settings(OrtOptions(), None, None), providers=[CPU])
        except Exception:
            return False
        return True

    return next(n for n in count(10) if not reads(n + 1, 21)), next(n for n in count(21) if not reads(10, n + 1))


@contextmanager
def _beside_its_data(source: str | bytes, base_dir: str | os.PathLike[str] | None) -> Iterator[str | bytes]:
    """onnxruntime 1.20 looks for the external data of bytes in the working directory, so it gets a file and links."""
    if isinstance(source, str) or base_dir is None or b"location" not in source or not _IGNORES_DATA_FOLDER:
        yield source
        return
    with scratch_folder() as folder:
        for entry in Path(base_dir).resolve().iterdir():
            if os.fsencode(entry.name) in source:
                (folder / entry.name).symlink_to(entry)
        (file := folder / f"{folder.name}.onnx").write_bytes(source)
        yield str(file)


def _interruptibly(run: Callable[[Any], Any]) -> Any:
    """In another thread, since Ctrl-C does not reach native code and a Loop may be endless."""
    settings = ort.RunOptions()
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run, settings).result()
        finally:
            settings.terminate = True


def _settings(options: OrtOptions, base_dir: str | os.PathLike[str] | None, save_as: Path | None) -> Any:
    settings, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    settings.graph_optimization_level = levels.ORT_ENABLE_ALL if options.optimize else levels.ORT_DISABLE_ALL
    settings.intra_op_num_threads, settings.log_severity_level = options.threads, 4
    settings.enable_cpu_mem_arena = options.optimize  # an arena never gives memory back
    settings.enable_mem_pattern = options.optimize  # planning one takes time quadratic in a graph's width
    if options.provider_only:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if base_dir is not None:
        folder = str(Path(base_dir).resolve())
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    if save_as is not None:
        settings.optimized_model_filepath = str(save_as)
        settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.data")
    return settings


def _gist(error: Exception) -> str:
    """onnxruntime's message, without its status codes and the places in its source."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"\S+\.(?:cc|h):\d+ (?:[^()]*::[^()]*\(.*?\)(?: const)?(?: \[with .*?\])? |\w+ )?", "", text)
    return printable(" ".join(text.split()).rstrip("."))[:600]
