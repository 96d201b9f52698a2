"""Asks before a command removes many things at once."""

import sys

import typer

from storagev5.errors import InvalidArgument


def confirm_removal(what: str) -> None:
    """Where nobody can be asked, the answer is no."""
    if not sys.stdin.isatty():
        raise InvalidArgument(f"this would remove {what}; add --yes to do so")
    typer.confirm(f"Remove {what}?", abort=True, err=True)
