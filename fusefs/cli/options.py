"""Options that several commands share."""

from typing import Annotated

import typer

Root = Annotated[
    str | None,
    typer.Option(
        metavar="DIR|URL",
        help="The store. Default: $STATEFS_ROOT, else $CLAUDE_CONFIG_DIR, else ~/.claude.",
    ),
]
FollowLinks = Annotated[
    list[str] | None,
    typer.Option(metavar="DIR", help="Follow symlinks whose target lies under DIR. May be repeated."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
