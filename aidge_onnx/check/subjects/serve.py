"""The process that a runtime lives in. It may run in another environment, so it needs only NumPy and an old Python.

It reads a request from each line of its input and writes a line for each, both as JSON. Tensors travel as .npy files
in its folder, and nothing is pickled.
"""

from __future__ import annotations

import importlib
import itertools
import json
import os
import queue
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Iterator  # noqa: UP035

import numpy as np


def stored(data: Any, files: Iterator[Path]) -> Any:
    """`data` as JSON, with each tensor in the next of `files`."""
    if isinstance(data, Mapping):
        return {"map": [[np.asarray(key).item(), stored(item, files)] for key, item in data.items()]}
    if isinstance(data, (list, tuple)):
        return {"sequence": [stored(item, files) for item in data]}
    if data is None or type(data) in (bool, int, float, str):
        return {"plain": data}
    array = np.asarray(data, order="C")
    if array.dtype.kind in "OSU":
        texts = [x.decode("utf-8", "surrogateescape") if isinstance(x, bytes) else x for x in array.ravel().tolist()]
        return {"texts": texts, "shape": array.shape}
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    file, plain = next(files), array.dtype.type.__module__ == "numpy"
    np.save(file, array if plain else array.view(f"u{array.itemsize}"), allow_pickle=False)
    return {"file": str(file), "narrow": None if plain else array.dtype.name}


def restored(entry: Any) -> Any:
    if "map" in entry:
        return {key: restored(item) for key, item in entry["map"]}
    if "sequence" in entry:
        return [restored(item) for item in entry["sequence"]]
    if "texts" in entry:
        return np.array(entry["texts"], object).reshape(entry["shape"])
    if "plain" in entry:
        return entry["plain"]
    array = np.load(entry["file"], allow_pickle=False)
    Path(entry["file"]).unlink()
    if entry["narrow"]:
        import ml_dtypes

        return array.view(getattr(ml_dtypes, entry["narrow"]))
    return array


def _answer(adapter: dict[str, Any], request: dict[str, Any], files: Iterator[Path]) -> dict[str, Any]:
    try:
        feeds, run = restored(request["feeds"]), adapter["load"](request["model"], request["options"])
    except Exception as error:
        return {"refusal": str(error) or type(error).__name__}
    try:
        return {"outputs": stored(run(feeds), files)}
    except Exception as error:
        if isinstance(error, NotImplementedError) or type(error).__name__ == "UnsupportedError":
            return {"refusal": str(error) or type(error).__name__}
        return {"error": f"{type(error).__name__}: {error}"}


def _requests() -> Iterator[dict[str, Any]]:
    """A thread reads them, so that the process ends with its parent even if the runtime hangs."""
    pipe, lines = os.fdopen(os.dup(0)), queue.Queue()  # type: ignore[var-annotated]
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, imports hang while a thread reads standard input

    def read() -> None:
        for line in pipe:
            lines.put(line)
        os._exit(0)

    threading.Thread(target=read, daemon=True).start()
    while True:
        yield json.loads(lines.get())


def _serve(folder: Path) -> None:
    answers, requests = os.fdopen(os.dup(1), "w"), _requests()
    os.dup2(2, 1)  # whatever the runtime prints must not be taken for an answer
    files = (folder / f"result_{number}.npy" for number in itertools.count())
    options = next(requests)
    try:
        adapter = vars(importlib.import_module("runtime_adapter"))
        if "prepare" in adapter:
            adapter["prepare"](options)
    except Exception as error:
        kind = "" if type(error).__module__.startswith("aidge_onnx.") else f"{type(error).__name__}: "
        greeting = {"error": f"{kind}{error}", "missing": isinstance(error, ModuleNotFoundError)}
        print(json.dumps(greeting), file=answers, flush=True)
        return
    print(json.dumps({"version": adapter.get("VERSION", "")}), file=answers, flush=True)
    for request in requests:
        print(json.dumps(_answer(adapter, request, files)), file=answers, flush=True)


if __name__ == "__main__":
    _serve(Path(sys.argv[0]).parent)
