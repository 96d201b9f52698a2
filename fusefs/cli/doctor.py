"""doctor."""

from functools import partial
from typing import Annotated

import typer

from fusefs.cli.options import FollowLinks, Json, Root
from fusefs.cli.output import human_size, print_json, print_table
from fusefs.cli.progress import progress_bar
from storagev5.consumers.doctor import Finding, Report, Step, examine, probe
from storagev5.consumers.doctor.findings import PROGRAM
from storagev5.store import open_store
from storagev5.text import printable
from storagev5.volumes.protocol import show

app = typer.Typer()


@app.command()
def doctor(
    fix: Annotated[
        bool, typer.Option("--fix", help="Mend what loses nothing, and keep the originals.")
    ] = False,
    run_probe: Annotated[bool, typer.Option("--probe", help="Also try the store on a harmless key.")] = False,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Report what is wrong with the state, each with its remedy. Exits 1 if anything remains."""
    opener = partial(open_store, root, follow_links=follow_links, program=PROGRAM)
    with opener() as store, progress_bar("Examining", in_bytes=True) as progress:
        report = examine(store, fix=fix, progress=progress)
    steps = probe(opener) if run_probe else []
    healthy = not report.remaining and all(step.passed for step in steps)
    if as_json:
        print_json(
            {
                "healthy": healthy,
                "findings": [_describe(finding) for finding in report.findings],
                "sizes": {name: use._asdict() for name, use in report.sizes.items()},
                "probe": [step._asdict() for step in steps],
            }
        )
    else:
        _print_report(report, steps, healthy)
    if not healthy:
        raise typer.Exit(1)


def _describe(finding: Finding) -> dict[str, object]:
    return {
        "check": finding.check,
        "path": show(finding.path),
        "problem": finding.problem,
        "remedy": finding.remedy,
        "fixable": finding.mend is not None,
        "fixed": finding.fixed,
    }


def _print_report(report: Report, steps: list[Step], healthy: bool) -> None:
    if report.sizes:
        rows = ((name, use.files, human_size(use.bytes)) for name, use in report.sizes.items())
        print_table(("NAMESPACE", "FILES", "SIZE"), rows)
        print()
    for step in steps:
        print(printable(f"probe {step.name}: {'ok' if step.passed else 'FAILED'} ({step.detail})"))
    for finding in report.findings:
        print(printable(f"{show(finding.path)}: {finding.problem}"))
        print(f"    {'fixed' if finding.fixed else printable(finding.remedy)}")
    if report.findings:
        print(f"\n{len(report.findings)} found, {len(report.findings) - len(report.remaining)} fixed.")
    elif healthy:
        print("No problems found.")
