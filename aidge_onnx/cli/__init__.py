"""The command line. Each public module here is a command of the same name, which it defines as `command`."""

import gc
import importlib
import os
import pkgutil
import sys

import click

from aidge_onnx import __version__
from aidge_onnx.cli._stopping import interruptibly
from aidge_onnx.errors import AidgeError, did_you_mean, printable
from aidge_onnx.system.streams import guard_streams

DISAGREE, NOT_DONE, INTERRUPTED = 1, 2, 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(__path__)
        return [module.name.replace("_", "-") for module in modules if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in (known := self.list_commands(ctx)):
            command: click.Command = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
            return command
        if not ctx.resilient_parsing:
            hint = did_you_mean(cmd_name, known) or f" Begin with one of {', '.join(known)}."
            ctx.fail(f"No such command {cmd_name!r}.{hint}")
        return None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="aidge-onnx")
def _program() -> None:
    """Run, convert and inspect ONNX models, and prove node by node that they match onnxruntime.

    Exit status: 0 done, 1 the numbers disagree, 2 it could not be done.

    \b
    Example:
      aidge-onnx check model.onnx
    """


def invoke(arguments: list[str] | None = None) -> int:
    """Run a command and return its exit status. A command returns its status, or None for 0."""
    try:
        return int(_program.main(arguments, "aidge-onnx", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
    except click.Abort:
        click.echo("Interrupted.", err=True)
        return INTERRUPTED
    except AidgeError as error:
        _complain(str(error))
    except MemoryError:
        _complain("There is not enough memory for this model.")
    except Exception as error:
        if os.environ.get("AIDGE_ONNX_DEBUG"):
            raise
        _complain(f"A bug in aidge-onnx: {type(error).__name__}: {error}\nSet AIDGE_ONNX_DEBUG=1 for the traceback.")
    return NOT_DONE


def _complain(message: str) -> None:
    click.echo("\n".join(map(printable, f"Error: {message}".split("\n"))), err=True)


def main() -> None:
    output = guard_streams()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports its use over the network
    gc.set_threshold(20_000)  # importing and loading make many objects that all stay
    status = interruptibly(invoke)
    gc.freeze()  # or the interpreter searches all that was imported for cycles as it exits, several times over
    if output.failure:
        _complain(f"Cannot write to standard output: {output.failure.strerror}.")
    sys.exit(status or (NOT_DONE if output.failure else 0))
