"""`statefs domain`."""

from typing import Annotated

import typer

from fusefs.cli import options
from fusefs.cli.output import print_json, print_table
from storagev5.text import printable

app = typer.Typer()
domain = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(
    domain, name="domain", help="Inspect versioned domains: a root's, or a deepseek-harness `storages`."
)


@domain.command("list")
def list_(
    as_json: options.Json = False, root: options.Root = None, follow_links: options.FollowLinks = None
) -> None:
    """List domains, with their layouts and versions."""
    from storagev5 import open_store
    from storagev5.domains.inspection import list_domains

    with open_store(root, follow_links=follow_links) as store:
        found = list_domains(store.volume)
    if as_json:
        return print_json([overview._asdict() for overview in found])
    if not found:
        return print("no domains")
    print_table(
        ["NAME", "LAYOUT", "VERSIONS", "RECORDS", "BACKUPS", "LOCATION"],
        ([name, layout, ",".join(map(str, versions)), *rest] for name, layout, versions, *rest in found),
    )


@domain.command()
def show(
    name: str,
    as_json: options.Json = False,
    root: options.Root = None,
    follow_links: options.FollowLinks = None,
) -> None:
    """List a domain's records. With --json, their values too."""
    from storagev5 import open_store
    from storagev5.domains.inspection import show_domain

    with open_store(root, follow_links=follow_links) as store:
        found = show_domain(store.volume, name)
    if as_json:
        return print_json([shown._asdict() for shown in found])
    print_table(
        ["LOCATION", "TABLE", "KEY", "VERSION", "STATE", "TITLE OR PROBLEM"],
        (
            ["-" if cell in ("", None) else cell for cell in (*row[:5], row.problem or row.title)]
            for row in found
        ),
    )


@domain.command()
def check(
    name: Annotated[str | None, typer.Argument()] = None,
    as_json: options.Json = False,
    root: options.Root = None,
    follow_links: options.FollowLinks = None,
) -> None:
    """Report damaged media and invalid records. Exits with 1 if there are any."""
    from storagev5 import open_store
    from storagev5.domains.inspection import check_domains

    with open_store(root, follow_links=follow_links) as store:
        findings = check_domains(store.volume, name)
    if as_json:
        print_json([finding._asdict() for finding in findings])
    elif findings:
        rows = ([cell or "-" for cell in finding] for finding in findings)
        print_table(["DOMAIN", "LOCATION", "TABLE", "KEY", "PROBLEM"], rows)
    else:
        print("no problems")
    raise typer.Exit(1 if findings else 0)


@domain.command()
def prune(
    days: Annotated[int, typer.Option(min=0, max=36500, help="Keep backups younger than this.")] = 30,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
    root: options.Root = None,
    follow_links: options.FollowLinks = None,
) -> None:
    """Remove old backups and crashed writers' files from the domains under .statefs/."""
    from storagev5 import open_store
    from storagev5.domains import JsonBackend

    with open_store(root, follow_links=follow_links) as store:
        paths = ["/".join(path) for path in JsonBackend(store.publisher).prune(days, dry_run=dry_run)]
    if as_json:
        return print_json(paths)
    verb = "would remove" if dry_run else "removed"
    print("\n".join(f"{verb} {printable(path)}" for path in paths) or "nothing to remove")
