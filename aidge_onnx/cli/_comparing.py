"""The options of the commands that run a model or compare it."""

import click

rtol_option = click.option("--rtol", type=float, metavar="R", help="Allow floats R times their size, plus --atol.")
atol_option = click.option(
    "--atol", type=float, metavar="A", help="Either replaces the tolerances from the arithmetic."
)
provider_option = click.option(
    "--provider", default="CPUExecutionProvider", metavar="NAME", help="onnxruntime's execution provider."
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    help="Run in a worker process, and give up after this long.",
)
