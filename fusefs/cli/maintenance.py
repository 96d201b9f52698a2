"""`compact` and `sweep`."""

from typing import Annotated

import typer

from fusefs.cli.completion import complete_key
from fusefs.cli.options import DryRun, FollowLinks, Json, Root
from fusefs.cli.output import human_size, print_error, print_json, print_table
from fusefs.cli.progress import progress_bar
from storagev5.consumers.sweep import Action
from storagev5.consumers.sweep import sweep as sweep_plugins
from storagev5.consumers.transcript.compaction import Outcome, compact_all
from storagev5.store import open_store

app = typer.Typer()


@app.command()
def compact(
    target: Annotated[
        str,
        typer.Argument(metavar="KEY|SCOPE", autocompletion=complete_key, help="`transcript` is all of them."),
    ],
    dry_run: DryRun = False,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Drop old progress reports and superseded metadata from transcripts of 5 MiB or more."""
    with (
        open_store(root, follow_links=follow_links, program="statefs compact") as store,
        progress_bar("Compacting", in_bytes=True) as report,
    ):
        results = compact_all(store, target, dry_run=dry_run, progress=report)
    if as_json:
        names = ("key", "outcome", "sizeBefore", "sizeAfter", "droppedRecords", "problem")
        print_json([dict(zip(names, result, strict=True)) | {"dryRun": dry_run} for result in results])
    elif results:
        outcomes = {Outcome.COMPACTED: "would be compacted"} if dry_run else {}
        rows = (
            (key, human_size(before), human_size(after), dropped, outcomes.get(outcome, outcome))
            for key, outcome, before, after, dropped, _ in results
        )
        print_table(("KEY", "BEFORE", "AFTER", "DROPPED", "RESULT"), rows)
    else:
        print("No transcript there has reached 5 MiB.")
    _fail_for([result.problem for result in results])


@app.command()
def sweep(
    dry_run: DryRun = False, root: Root = None, follow_links: FollowLinks = None, as_json: Json = False
) -> None:
    """Remove stale plugin leases, and plugin versions that nothing has used for 14 days."""
    with (
        open_store(root, follow_links=follow_links, program="statefs sweep") as store,
        progress_bar("Sweeping") as report,
    ):
        steps = sweep_plugins(store, dry_run=dry_run, progress=report)
    if as_json:
        print_json([step._asdict() | {"dryRun": dry_run} for step in steps])
    elif steps:
        rows = ((step.action, human_size(step.size) if step.size else "", step.key) for step in steps)
        print_table(("WOULD" if dry_run else "ACTION", "SIZE", "KEY"), rows)
        if not dry_run and any(step.action is Action.REMOVE for step in steps):
            print("`statefs restore KEY` brings a version back; `statefs purge pluginCache` frees its space.")
        if any(step.action is Action.SPARE for step in steps):
            print("Undo has no room for what was spared. `statefs rm KEY` removes it for good.")
    else:
        print("Nothing to sweep.")
    _fail_for([step.problem for step in steps])


def _fail_for(problems: list[str | None]) -> None:
    for problem in filter(None, problems):
        print_error(problem)
    if any(problems):
        raise typer.Exit(1)
