"""Decides what of a source is copied, and to which path."""

from collections.abc import Iterator
from typing import NamedTuple

from storagev5.copying.report import CopyReport, Note
from storagev5.errors import IoFailure, NotFound
from storagev5.keys.layout import Layout
from storagev5.publish.origins import has_secret_name
from storagev5.volumes.protocol import PRIVATE, Path, Stat


class Item(NamedTuple):
    source: Path
    target: Path
    stat: Stat


def survey(source: Layout, destination: Layout, secrets: bool, report: CopyReport) -> list[Item]:
    """Files and directories, parents first. What is not among them is noted in the report."""
    volume = source.volume
    found = dict(_walk(source, (), frozenset(), report))
    if config := volume.stat(source.global_config):
        found[source.global_config] = config
    # By identity, so that a link to a secret is one too.
    withheld = {stat.id for path, stat in found.items() if stat.is_file and _is_secret(source, path)}
    items = []
    for path, stat in found.items():
        if stat.is_symlink:
            reason = f"a symlink to {volume.readlink(path)}; --follow-links copies what it leads to"
        elif not (stat.is_file or stat.is_directory):
            reason = "a socket, FIFO or device"
        elif stat.id in withheld and not secrets:
            reason = "a secret; --include-secrets copies it"
        elif path == destination.global_config != source.global_config:
            reason = "not the global config in use, which takes this name"
        else:
            items.append(
                Item(path, destination.global_config if path == source.global_config else path, stat)
            )
            continue
        report.left_out.append(Note.on(path, reason))
    return items


def _is_secret(source: Layout, path: Path) -> bool:
    names = {path, source.volume.resolve(path)}
    return any(source.traits(name).secret or has_secret_name(source, name[-1]) for name in names)


def _walk(
    source: Layout, directory: Path, above: frozenset[int], report: CopyReport
) -> Iterator[tuple[Path, Stat]]:
    try:
        entries = source.volume.scan(directory)
    except NotFound:
        return
    except IoFailure as error:
        report.failures.append(Note.on(directory, error))
        return
    for name, stat in sorted(entries.items()):
        path = (*directory, name)
        if stat.id in above:
            report.left_out.append(Note.on(path, "a symlink to a directory above it"))
        elif path != PRIVATE:
            yield path, stat
            if stat.is_directory:
                yield from _walk(source, path, above | {stat.id}, report)
