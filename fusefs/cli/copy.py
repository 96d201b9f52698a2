"""`statefs copy`."""

from typing import Annotated

import typer

from fusefs.cli import options
from fusefs.cli.output import human_size, print_json
from fusefs.cli.progress import progress_bar
from storagev5.text import printable

app = typer.Typer()


@app.command()
def copy(
    source: Annotated[str, typer.Argument(help="A state directory or a postgresql:// URL.")],
    destination: Annotated[str, typer.Argument(help="The same. It is created if it is missing.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files that differ.")] = False,
    include_secrets: Annotated[bool, typer.Option("--include-secrets", help="Copy credentials too.")] = False,
    follow_links: options.FollowLinks = None,
    json: options.Json = False,
) -> None:
    """Copy one store into another and verify it. Run it again to finish an interrupted copy."""
    from storagev5.copying import copy_root

    with progress_bar("Copying", in_bytes=True) as progress:
        report = copy_root(
            source,
            destination,
            overwrite=overwrite,
            secrets=include_secrets,
            follow_links=follow_links or (),
            progress=progress,
        )
    if json:
        print_json(
            {
                name: [note._asdict() for note in value] if isinstance(value, list) else value
                for name, value in vars(report).items()
            }
        )
    else:
        groups = {"left out": report.left_out, "in conflict": report.conflicts, "failed": report.failures}
        for label, notes in groups.items():
            for note in notes:
                print(printable(f"{label}: {note.path}: {note.reason}"))
        counts = [f"{report.copied} copied and verified ({human_size(report.copied_bytes)})"]
        counts += [f"{report.identical} already there"]
        print(", ".join(counts + [f"{len(notes)} {label}" for label, notes in groups.items() if notes]))
    raise typer.Exit(0 if report.complete else 1)
