"""The `statefs` command. Each command parses, calls one function of a lower layer, and prints."""

import importlib
import os
import signal
import sys

import typer

from fusefs.cli.output import exit_status, print_error
from storagev5.errors import StoreError

# Only the module of the command being run is imported: start-up is most of a short command's time.
_COMMANDS_BY_MODULE = {
    "mounts": ("mount", "unmount", "status"),
    "values": ("get", "put", "append", "rm", "stat", "ls", "watch"),
    "undo": ("versions", "restore", "purge", "retention"),
    "maintenance": ("compact", "sweep"),
    "doctor": ("doctor",),
    "consumers": ("mailbox", "task", "history"),
    "sessions": ("sessions",),
    "domains": ("domain",),
    "sandbox": ("sandbox",),
    "copy": ("copy",),
}


def build_app(command: str | None = None) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_root_options)
    modules = [module for module, names in _COMMANDS_BY_MODULE.items() if command in names]
    for module in modules or _COMMANDS_BY_MODULE:
        app.add_typer(importlib.import_module(f"fusefs.cli.{module}").app)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("statefs", version("statefs"))
        raise typer.Exit


def _root_options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Show the version."),
) -> None:
    """Mount, read and change Claude Code's state directory without losing any of it."""


def main() -> None:
    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="statefs")
    except BrokenPipeError:
        os._exit(128 + signal.SIGPIPE)
    except (StoreError, OSError) as error:
        print_error(error)
        sys.exit(exit_status(error))
