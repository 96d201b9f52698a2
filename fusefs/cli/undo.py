"""versions, restore, purge and retention."""

import contextlib
import datetime
from collections.abc import Iterator
from typing import Annotated

import typer

from fusefs.cli.completion import complete_kept_key
from fusefs.cli.consent import confirm_removal
from fusefs.cli.options import DryRun, FollowLinks, Json, Root, Yes
from fusefs.cli.output import human_size, print_bytes, print_error, print_json, print_table
from fusefs.cli.progress import progress_bar
from fusefs.cli.sizes import parse_size
from storagev5 import undo
from storagev5.errors import InvalidArgument
from storagev5.keys.layout import Layout
from storagev5.publish.publisher import Publisher
from storagev5.text import printable
from storagev5.volumes.roots import find_root, open_volume

app = typer.Typer()

Target = Annotated[
    str | None,
    typer.Argument(metavar="[KEY|SCOPE]", autocompletion=complete_kept_key, help="Default: everything."),
]
VersionId = Annotated[str | None, typer.Option("--version", metavar="ID", help="This one, from `versions`.")]


@contextlib.contextmanager
def _publisher(root: str | None, follow_links: list[str] | None) -> Iterator[Publisher]:
    with contextlib.closing(open_volume(find_root(root, follow_links or ()))) as volume:
        yield Publisher(volume, Layout(volume))


def _when(version: undo.Version) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(version.time_ns // 10**9).astimezone()


def _describe(key: str, version: undo.Version) -> dict[str, object]:
    return {
        "id": version.id,
        "key": key,
        "reason": version.reason,
        "time": _when(version).isoformat(),
        "size": version.size,
        "mode": f"{version.mode:04o}",
        "program": version.program,
    }


def _count(versions: int) -> str:
    return f"{versions} version{'' if versions == 1 else 's'}"


@app.command()
def versions(
    target: Target = None,
    show: Annotated[str | None, typer.Option(metavar="ID", help="Print this version's bytes.")] = None,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """List earlier and deleted versions, newest first."""
    with _publisher(root, follow_links) as publisher:
        if show is not None:
            return print_bytes(undo.read_version(publisher, show, target))
        listed = undo.list_versions(publisher, target)
    if as_json:
        return print_json([_describe(key, version) | {"vanished": gone} for key, version, gone in listed])
    if not listed:
        return print("No earlier versions.")
    rows = (
        (
            v.id,
            f"{_when(v):%Y-%m-%d %H:%M:%S}",
            v.reason,
            human_size(v.size),
            v.program or "-",
            key,
            " ".join(gone),
        )
        for key, v, gone in listed
    )
    print_table(("ID", "WHEN", "WHAT", "SIZE", "BY", "KEY", "KEYS THAT VANISHED"), rows)
    if any(earlier.vanished for earlier in listed):
        print("`statefs restore KEY --field NAME` puts one back, and leaves the rest as it is now.")


@app.command()
def restore(
    target: Annotated[str, typer.Argument(metavar="KEY|SCOPE", autocompletion=complete_kept_key)],
    version: VersionId = None,
    fields: Annotated[
        list[str] | None,
        typer.Option("--field", metavar="NAME", help="Only this top-level JSON key. May be repeated."),
    ] = None,
    dry_run: DryRun = False,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Bring back a key's latest earlier version, or all that was deleted in a scope."""
    with _publisher(root, follow_links) as publisher, progress_bar("Restoring") as report:
        if fields:
            sources = undo.restore_fields(publisher, _named(target), fields, version, dry_run=dry_run)
            outcome = undo.Restoration([(target, one) for one in dict.fromkeys(sources.values())], [], [])
        else:
            outcome = undo.restore(publisher, _named(target), version, dry_run=dry_run, progress=report)
    if as_json:
        restored = [_describe(*pair) for pair in outcome.restored]
        failed = [{"key": key, "error": str(error)} for key, error in outcome.failed]
        print_json({"restored": restored, "present": outcome.present, "failed": failed, "dryRun": dry_run})
    else:
        for key, earlier in outcome.restored:
            what = f"part of {key}" if fields else key
            print(f"{'Would restore' if dry_run else 'Restored'} {printable(what)} from version {earlier.id}")
        for key in outcome.present:
            print(f"Left {printable(key)}, which is there again; `restore KEY` replaces it")
        for key, error in outcome.failed:
            print_error(f"{key} was not restored: {error}")
    if outcome.failed:
        raise typer.Exit(1)


def _named(target: str | None) -> str | None:
    """An unset shell variable must not come to mean everything."""
    if target == "":
        raise InvalidArgument("the KEY or SCOPE is empty; name one, such as settings/user.json")
    return target


@app.command()
def purge(
    target: Target = None,
    version: VersionId = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Remove earlier and deleted versions for good."""
    with _publisher(root, follow_links) as publisher:
        if target is None and version is None and not (yes or dry_run):
            confirm_removal("every earlier version for good")
        purged = undo.purge(publisher, _named(target), version, dry_run=dry_run)
    size = sum(earlier.size for earlier in purged)
    if as_json:
        return print_json({"versions": len(purged), "bytes": size, "dryRun": dry_run})
    print(f"{'Would purge' if dry_run else 'Purged'} {_count(len(purged))}, {human_size(size)}")


@app.command()
def retention(
    enabled: Annotated[
        bool | None, typer.Option("--on/--off", help="Keep earlier versions, or stop.")
    ] = None,
    days: Annotated[float | None, typer.Option(help="How long they are kept.")] = None,
    size: Annotated[str | None, typer.Option(help="How much is kept, such as 500M or 2GiB.")] = None,
    reset: Annotated[bool, typer.Option("--reset", help="Start from the defaults.")] = False,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Show or set what undo keeps. Versions past a lowered bound are removed at once."""
    with _publisher(root, follow_links) as publisher:
        old = undo.Retention() if reset else publisher.versions.retention()
        new = undo.Retention(
            old.enabled if enabled is None else enabled,
            old.max_days if days is None else days,
            old.max_bytes if size is None else parse_size("--size", size),
        )
        removed = publisher.versions.set_retention(new) if reset or new != old else []
        summary = publisher.versions.summary()
    if as_json:
        use = {"versions": summary.versions, "usedBytes": summary.used_bytes, "removed": len(removed)}
        return print_json(new.to_json() | use)
    print(f"Undo is {'on' if new.enabled else 'off'}: {new.max_days:g} days, {human_size(new.max_bytes)}.")
    print(f"It holds {_count(summary.versions)}, {human_size(summary.used_bytes)}.")
    if removed:
        print(f"Removed {_count(len(removed))} past these bounds.")
