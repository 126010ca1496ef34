"""The `prepline` command. Each command's module imports what it needs only when it runs."""

import atexit
import gc
import logging
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated

import typer

from prepline import __version__
from prepline.errors import PreplineError

# Each command is the function of its name in this module of the package.
COMMANDS = {
    "run": "run",
    "check": "project",
    "test": "review",
    "diff": "review",
    "graph": "review",
    "init": "project",
    "query": "query",
    "show": "learned",
    "apply": "learned",
    "export": "learned",
    "explain": "learned",
    "runs": "history",
    "rollback": "history",
    "deliver": "history",
    "serve": "run",
    "schema": "project",
    "preview": "data",
    "profile": "data",
    "cube": "query",
    "dashboard": "history",
}


def main() -> None:
    # Imports make millions of objects that never die, and the collector would walk them again and again.
    gc.set_threshold(200_000, 50, 100)
    # At exit it would walk them for most of a second.
    atexit.register(gc.freeze)
    # Results hold any text, which a legacy locale or a pipe on Windows could not encode.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    debug = "--debug" in sys.argv[1:]
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    if debug:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("prepline").setLevel(logging.DEBUG)
    try:
        build_app()(arguments, prog_name="prepline")
    except BrokenPipeError:
        # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if debug:
            raise
        sys.exit(_explain(error))


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_prepline)
    for command, module in COMMANDS.items():
        # SQL may start with a comment, and a key may be negative: both look like options.
        app.command(command, context_settings={"ignore_unknown_options": command in ("query", "explain")})(
            getattr(import_module(f"prepline.cli.{module}"), command)
        )
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"prepline {__version__}")
        raise typer.Exit


def _prepline(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show each query, and tracebacks.")] = False,
) -> None:
    """Turn dirty sources into a validated DuckDB warehouse, data cubes and training sets that do not leak."""


def _explain(error: Exception) -> int:
    from prepline.cli.output import say

    if isinstance(error, PreplineError):
        say(f"{error.report.status if error.report else 'error'}: {error}")
        return error.exit_status
    if isinstance(error, OSError):
        say(f"error: {error}")
    else:
        say(f"error: {type(error).__name__}: {error}\nRun again with --debug to see where it arose.")
    return 1
