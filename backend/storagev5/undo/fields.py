"""Puts top-level keys back into a JSON object, and leaves what has changed since they vanished."""

from collections.abc import Iterable

from storagev5.errors import InvalidArgument, Malformed, NotFound
from storagev5.keys.rules import quote
from storagev5.publish.client_locks import client_lock
from storagev5.publish.files import stamp
from storagev5.publish.keeper import Keep
from storagev5.publish.preconditions import IfMatch
from storagev5.publish.publisher import Publisher
from storagev5.publish.version_names import Reason, Version
from storagev5.records import dump_json
from storagev5.undo.choosing import RESTORER, read_object
from storagev5.undo.selection import Selection


def restore_fields(
    publisher: Publisher,
    key: object,
    names: Iterable[str],
    version_id: str | None = None,
    *,
    dry_run: bool = False,
) -> dict[str, Version]:
    """Each from the latest version in which it differs from the present value. Returns those versions."""
    volume, selection = publisher.volume, Selection(publisher, key)
    if selection.under and not selection.at:
        raise InvalidArgument(f"{quote(selection.target)} is a scope; name the key that had the field")
    values = [version for version in selection.at if version.reason is not Reason.UNFINISHED]
    versions = values if version_id is None else [selection.with_id(version_id)]
    if not versions or (found := volume.stat(path := versions[0].path)) is None:
        raise NotFound(f"{quote(selection.target)} needs a value and an earlier one; see `statefs versions`")
    with client_lock(volume, path):
        found = volume.stat(path) or found
        if (present := read_object(volume, path)) is None:
            raise Malformed(f"{quote(selection.target)} is no JSON object; restore it whole")
        sources = {}
        for name in dict.fromkeys(names):
            for version in versions:
                earlier = read_object(volume, version.stored) or {}
                if name in earlier and (name not in present or present[name] != earlier[name]):
                    present[name], sources[name] = earlier[name], version
                    break
            else:
                raise NotFound(f"no version of {quote(selection.target)} has another {quote(name)}")
        if not dry_run:
            with volume.stage(path, found.permissions) as staged:
                staged.write(0, dump_json(present, True) + b"\n")
                stamp(staged)
                publisher.publish(staged, path, IfMatch(found.version), program=RESTORER, keep=Keep.ALWAYS)
    return sources
