"""Timing calls whose shapes keep changing. Each is made once, since a second one would be the easy case."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from aidge_onnx.bench.benchmark import Measurement, require_agreement
from aidge_onnx.bench.timing import ORT, OURS, REST
from aidge_onnx.check.oracle.session import Oracle, OrtOptions
from aidge_onnx.core.types import Data, type_of
from aidge_onnx.errors import InputError
from aidge_onnx.inputs.source import InputSource
from aidge_onnx.runtime.scheduler import Scheduler, options_of

UNTIMED_CALLS = 3
"""The first ones, in which code is generated."""
_BLOCK = 8
_MOST_CALLS = 100_000
_RANGE = re.compile(r"(\d+)\.\.(\d+)(?::(\d+))?")
Feeds = Mapping[str, Data]


@dataclass(frozen=True)
class StreamBenchmark(Measurement):
    seconds: dict[str, list[float]]
    """Of each call, by runtime."""

    def mean(self, runtime: str) -> float:
        timed = self.seconds[runtime][UNTIMED_CALLS:]
        return sum(timed) / len(timed)

    def speed(self, runtime: str = OURS) -> float:
        return self.mean(ORT) / self.mean(runtime)

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {
            "untimed_calls": UNTIMED_CALLS,
            "calls": self.seconds,
        }


def sweep(source: InputSource) -> list[InputSource]:
    """A source for each call. A size like `6..65` or `128..416:32` moves on by one step, and starts over at its end."""

    def sizes(match: re.Match[str]) -> range:
        first, last, step = (int(number or 1) for number in match.groups())
        if not step or not 0 <= last - first < step * _MOST_CALLS:
            raise InputError(f"Cannot read the sizes {match[0]!r}. Write them like 6..65, or with a step, 128..416:32.")
        return range(first, last + 1, step)

    def at(call: int, text: str) -> str:
        return _RANGE.sub(lambda match: str(sizes(match)[call % len(sizes(match))]), text)

    calls = max((len(sizes(match)) for text in source.shapes for match in _RANGE.finditer(text)), default=1)
    return [replace(source, shapes=tuple(at(call, text) for text in source.shapes)) for call in range(calls)]


def benchmark_stream(model: str | os.PathLike[str], scheduler: Scheduler, stream: Iterable[Feeds]) -> StreamBenchmark:
    """`scheduler` runs the graph of the file `model`. The runtimes take turns, a few calls at a time."""
    options = options_of(scheduler)
    oracle, difference = Oracle(model, OrtOptions(optimize=True, threads=options.threads)), 0.0
    seconds: dict[str, list[float]] = {OURS: [], ORT: []}
    peer: Callable[[Feeds], Feeds] | None = None
    for block in _blocks(iter(stream)):
        peer = peer or _plainest(oracle, block[0])
        ours = _timed(scheduler.forward, block, seconds[OURS])
        for feeds, own, theirs in zip(block, ours, _timed(peer, block, seconds[ORT]), strict=True):
            difference = max(difference, require_agreement(model, feeds, options.backend, own, theirs, difference))
    if len(seconds[OURS]) <= UNTIMED_CALLS:
        raise InputError(f"A stream needs more than {UNTIMED_CALLS} calls, since those are not timed.")
    return StreamBenchmark(options.backend, options.threads, difference, seconds)


def _plainest(oracle: Oracle, feeds: Feeds) -> Callable[[Feeds], Feeds]:
    """Some dtypes only pass through the oracle's conversions. Without those, onnxruntime is timed by itself."""
    expected = oracle.run(feeds)

    def plain(feeds: Feeds) -> Feeds:
        return dict(zip(expected, oracle.session.run(list(expected), feeds), strict=True))

    with suppress(Exception):
        if all(type_of(x) == type_of(expected[name]) for name, x in plain(feeds).items()):
            return plain
    return oracle.run


def _blocks(stream: Iterator[Feeds]) -> Iterator[list[Feeds]]:
    return iter(lambda: list(islice(stream, _BLOCK)), [])


def _timed(call: Callable[[Feeds], Any], block: list[Feeds], seconds: list[float]) -> list[Any]:
    time.sleep(REST)
    results = []
    for feeds in block:
        start = time.perf_counter()
        results.append(call(feeds))
        seconds.append(time.perf_counter() - start)
    return results
