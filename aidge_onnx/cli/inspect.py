from __future__ import annotations

from typing import TYPE_CHECKING

import click

from aidge_onnx.cli._options import backend_option, json_option, model_argument, plugin_option, shape_option
from aidge_onnx.cli._output import print_json, print_table, spare_weights, spell_shapes
from aidge_onnx.cli._stopping import time_limited
from aidge_onnx.errors import first_few, printable

if TYPE_CHECKING:
    from aidge_onnx.runtime.reports.plan import MemoryPlan
    from aidge_onnx.runtime.reports.summary import Summary


@click.command("inspect")
@time_limited
@model_argument
@click.option("--memory", is_flag=True, help="Also show the memory plan: each step, the peak and its lower bound.")
@shape_option(help="For the plan, the shape of an input (x=1,3,224,224) or the size of a named dimension (batch=4).")
@click.option("--draw", metavar="FILE.svg", help="Also draw the memory plan.")
@backend_option
@json_option
@plugin_option
def command(model: str, memory: bool, shapes: tuple[str, ...], draw: str | None, backend: str, as_json: bool) -> None:
    """Show a model's inputs, outputs and operators, and all that is unsupported.

    Nothing is run. Without --memory, weights in external files are not read.

    \b
    Example:
      aidge-onnx inspect models/digits_cnn.onnx
      aidge-onnx inspect models/digits_cnn.onnx --memory --shape batch=4 --draw plan.svg
    """
    from aidge_onnx.inputs.source import InputSource
    from aidge_onnx.onnx_io.files import write_bytes
    from aidge_onnx.onnx_io.load import load_onnx
    from aidge_onnx.runtime.reports.drawing import draw_plan
    from aidge_onnx.runtime.reports.summary import summarise
    from aidge_onnx.runtime.scheduler import Scheduler

    spare_weights([model], draw)
    graph = load_onnx(model)
    summary, plan = summarise(graph, backend), None
    if memory or shapes or draw:
        scheduler, feeds = Scheduler(graph, backend), InputSource(shapes=shapes).one(graph)
        plan = scheduler.memory_plan({name: getattr(x, "shape", ()) for name, x in feeds.items()})
    if plan and draw:
        write_bytes(draw, draw_plan(plan).encode())
    if as_json:
        print_json(summary.to_json() | ({"memory": plan.to_json()} if plan else {}))
        return
    _print_interface(summary)
    _print_operators(summary)
    if plan:
        _print_plan(plan)


def _print_interface(summary: Summary) -> None:
    graph = summary.graph
    opsets = ", ".join(f"{domain} {version}" for domain, version in summary.opsets.items())
    click.echo(printable(f"Graph:      {graph.name}"))
    click.echo(printable(f"Opsets:     {opsets} (IR version {graph.model.ir_version})"))
    click.echo(f"Nodes:      {sum(summary.operators.values()):,}")
    click.echo(f"Parameters: {summary.parameters:,} ({summary.parameter_bytes:,} bytes)")
    for title, values in (("Input", graph.required_inputs), ("Output", graph.outputs)):
        click.echo()
        print_table([title, "Type"], [(value.name, value.type or "unknown") for value in values])
    if overridable := len(summary.overridable):
        click.echo(f"\nWeights that a call may override: {overridable:,}")


def _print_operators(summary: Summary) -> None:
    click.echo()
    rows = [(name, count, backend or "unsupported") for (name, backend), count in summary.operators.items()]
    print_table(["Operator", "Nodes", "Backend"], rows, right=["Nodes"])
    click.echo("\nUnsupported:" if summary.unsupported else "\nEvery operator is supported.")
    for (name, reason), nodes in summary.unsupported.items():
        click.echo(printable(f"  {name}: {reason}, in {first_few(nodes)}"))


def _print_plan(plan: MemoryPlan) -> None:
    given = ", ".join(f"{name} {list(shape)}" for name, shape in plan.shapes.items())
    click.echo(f"\nMemory plan for {printable(given) or 'no inputs'}:\n")
    rows = [
        (step.label, step.op_type, spell_shapes(step.shapes), step.placement, f"{step.live_bytes:,}")
        for step in plan.steps
    ]
    print_table(["Step", "Operator", "Output shape", "Memory", "Bytes alive"], rows, right=["Bytes alive"])
    click.echo(f"\nPeak:        {plan.peak_bytes:,} bytes, in one arena, without inputs and weights")
    click.echo(f"Lower bound: {plan.lower_bound_bytes:,} bytes, the most that are alive at one step")
