from __future__ import annotations

import json
from typing import TYPE_CHECKING

import click

from aidge_onnx.cli import DISAGREE
from aidge_onnx.cli._options import backend_option, input_options, json_option, model_argument, plugin_option
from aidge_onnx.cli._output import note, print_json, print_table, spare_weights, spell_shapes
from aidge_onnx.cli._stopping import time_limited
from aidge_onnx.errors import InputError, printable

if TYPE_CHECKING:
    from aidge_onnx.bench.benchmark import Benchmark
    from aidge_onnx.inputs.source import InputSource
    from aidge_onnx.runtime.reports.profile import Profile
    from aidge_onnx.runtime.scheduler import Scheduler


@click.command("bench", short_help="Time a model beside onnxruntime.")
@time_limited
@model_argument
@input_options
@click.option("--threads", type=click.IntRange(1), metavar="N", help="For every runtime. By default, all cores.")
@click.option(
    "--seconds", type=click.FloatRange(0, 3600), default=1.0, metavar="S", help="How long to time each runtime."
)
@click.option("--layers", is_flag=True, help="Also list each step, with its time, kernel, backend and shape.")
@click.option("--trace", metavar="FILE.json", help="Write the steps as a Chrome trace.")
@click.option("--code", type=click.IntRange(1), metavar="STEP", help="Only print the code of this step of --layers.")
@json_option
@backend_option
@plugin_option
def command(
    model: str,
    inputs: InputSource,
    threads: int | None,
    seconds: float,
    layers: bool,
    trace: str | None,
    code: int | None,
    as_json: bool,
    backend: str,
) -> int | None:
    """Time a model beside onnxruntime at full optimisation, and OpenVINO if it is installed.

    \b
    Examples:
      aidge-onnx bench model.onnx --threads 1
      aidge-onnx bench model.onnx --inputs sample.npz --layers --trace trace.json
      aidge-onnx bench model.onnx --shape sequence=6..65

    A range of sizes, or a folder of several samples, is timed as a stream: each call once.
    """
    from aidge_onnx.bench.benchmark import Disagreement, benchmark
    from aidge_onnx.bench.stream import sweep
    from aidge_onnx.onnx_io.files import write_bytes
    from aidge_onnx.onnx_io.load import load_onnx
    from aidge_onnx.runtime.scheduler import Scheduler

    spare_weights([model], trace)
    scheduler = Scheduler(load_onnx(model), backend, threads)
    sources = [sample for source in sweep(inputs) for sample in source.split(scheduler.graph)]
    if len(sources) > 1:
        if layers or trace or code:
            raise InputError("--layers, --trace and --code show one call. Give one sample, and sizes without a range.")
        return _bench_stream(model, scheduler, sources, as_json)
    feeds = sweep(inputs)[0].one(scheduler.graph, note)
    if code:
        _print_code(scheduler.profile(feeds, 1), code)
        return None
    try:
        result = benchmark(model, scheduler, feeds, seconds)
    except Disagreement as error:
        note(str(error))
        return DISAGREE
    if trace:
        write_bytes(trace, json.dumps(result.profile.chrome_trace()).encode())
    if as_json:
        print_json(result.as_json())
        return None
    if layers:
        _print_layers(result.profile)
    _print_summary(result)
    return None


def _bench_stream(model: str, scheduler: Scheduler, sources: list[InputSource], as_json: bool) -> int | None:
    from aidge_onnx.bench.benchmark import Disagreement
    from aidge_onnx.bench.stream import UNTIMED_CALLS, benchmark_stream
    from aidge_onnx.inputs.source import silent

    stream = (source.one(scheduler.graph, silent if position else note) for position, source in enumerate(sources))
    try:
        result = benchmark_stream(model, scheduler, stream)
    except Disagreement as error:
        note(str(error))
        return DISAGREE
    if as_json:
        print_json(result.as_json())
        return None
    rows = [
        (name, f"{result.mean(name) * 1e3:.4g}", f"{result.speed(name):.2f}", f"{sum(own[:UNTIMED_CALLS]):.2f} s")
        for name, own in result.seconds.items()
    ]
    print_table(["runtime", "mean ms", "speed", f"first {UNTIMED_CALLS} calls"], rows, right=["mean ms", "speed"])
    click.echo(
        f"\nCalls: {len(sources)}. Threads: {result.threads}. "
        f"The outputs differ by at most {result.difference:.1e} of their largest value."
    )
    return None


def _print_code(profile: Profile, number: int) -> None:
    if number > len(profile.steps):
        raise InputError(f"The model has {len(profile.steps)} steps; --layers lists them.")
    step = profile.steps[number - 1]
    click.echo(step.code() or printable(f"Step {number} ({step.kernel} on {step.backend}) has no generated code."))


def _print_layers(profile: Profile) -> None:
    rows = [
        (
            number,
            f"{step.seconds * 1e6:,.1f}",
            step.backend,
            step.kernel,
            spell_shapes(step.shapes),
            step.label,
        )
        for number, step in enumerate(profile.steps, 1)
    ]
    print_table(["step", "microseconds", "backend", "kernel", "output", "nodes"], rows, right=["step", "microseconds"])
    click.echo()


def _print_summary(result: Benchmark) -> None:
    from aidge_onnx.bench.timing import OURS

    rows = []
    for name, timing in result.timings.items():
        start, cold = result.startups.get("cached" if name == OURS else name), result.startups.get("cold")
        imports, first = (f"{start.import_seconds:.2f} s", f"{start.seconds:.2f} s") if start else ("-", "-")
        first += f" cached, {cold.seconds:.2f} s cold" if cold and name == OURS else ""
        memory = f"{start.peak_bytes / 1e6:,.0f} MB" if start and start.peak_bytes else "-"
        spread = f"{timing.low * 1e3:.4g} to {timing.high * 1e3:.4g}"
        rows.append((name, f"{timing.median * 1e3:.4g}", spread, f"{result.speed(name):.2f}", imports, first, memory))
    headers = ["runtime", "median ms", "middle half", "speed", "imports", "first result", "peak memory"]
    print_table(headers, rows, right=["median ms", "speed", "peak memory"])
    click.echo(
        f"\nThreads: {result.threads}. The outputs differ by at most {result.difference:.1e} of their largest value."
    )
    if result.fallbacks:
        listed = ", ".join(f"{count} {op_type}" for op_type, count in result.fallbacks.most_common())
        click.echo(printable(f"Not on {result.backend}: {listed}."))
