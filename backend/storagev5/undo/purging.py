"""Removes earlier versions for good."""

import contextlib

from storagev5.errors import Malformed
from storagev5.publish.publisher import Publisher
from storagev5.publish.session_cache import empty_session_cache
from storagev5.publish.version_names import VERSIONS, Version
from storagev5.undo.selection import Selection


def purge(
    publisher: Publisher, target: object = None, version_id: str | None = None, *, dry_run: bool = False
) -> list[Version]:
    """Those of a key, a scope or everything, and of deleted transcripts' sidecars. Present values stay."""
    selection = Selection(publisher, target)
    if version_id is None:
        deleted = [version for version in selection.versions if version.was_removed]
        chosen = sorted({*selection.versions, *selection.of_sessions(deleted)}, reverse=True)
    else:
        chosen = [selection.with_id(version_id)]
    if not dry_run:
        publisher.versions.remove(chosen)
        with contextlib.suppress(Malformed):
            publisher.versions.prune()
        if chosen:
            publisher.volume.sync_directory(VERSIONS)
        # Whatever was chosen: a transcript deleted by another program has no version, but may be cached.
        empty_session_cache(publisher.volume)
    return chosen
