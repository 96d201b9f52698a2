"""Checks the JSON files that the client parses. A skill's or a plugin's own files may be anything."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

from storagev5.consumers.doctor.entries import check_exposure
from storagev5.consumers.doctor.findings import Finding
from storagev5.errors import Malformed, StoreError
from storagev5.keys.traits import Traits
from storagev5.limits import MAX_VALUE_BYTES
from storagev5.publish.publisher import Publisher
from storagev5.publish.version_names import Reason
from storagev5.records import parse_json
from storagev5.undo.selection import name_of
from storagev5.volumes.protocol import Path, Volume

_FREE_FORM = frozenset(("agentMemory", "memory", "pluginCache", "scratch", "userConfigDir"))
_OWN_FILES = {
    "sidecar": re.compile(r".*\.meta\.json|custom-title\.json"),
    "job": re.compile(r"state\.json"),
    "daemon": re.compile(r"roster\.json"),
    None: re.compile(r"\.credentials\.json|sessions-index\.json|settings\.local\.json"),
}
_OBJECTS = ("settings", "globalConfig")
_SECRET_VARIABLE = re.compile(r".*(API_KEY|ACCESS_KEY|_TOKEN|SECRET|PASSWORD)")


def is_parsed_by_client(path: Path, traits: Traits) -> bool:
    if traits.stream or traits.namespace in _FREE_FORM or not path[-1].endswith(".json"):
        return False
    own = _OWN_FILES.get(traits.namespace)
    return own is None or (len(path) <= 5 and path[0] != "plugins" and own.fullmatch(path[-1]) is not None)


def check_document(publisher: Publisher, path: Path, traits: Traits) -> Iterator[Finding]:
    volume = publisher.volume
    text, found = volume.read(path, MAX_VALUE_BYTES, True)
    try:
        value = _parse(text, traits)
    except Malformed as error:
        if (now := volume.stat(path)) and now.version == found.version:  # Else it is being written.
            yield Finding("unparsable", path, str(error), _remedy(publisher, path, traits))
        return
    variables = value.get("env") if traits.namespace == "settings" else None
    if isinstance(variables, dict) and any(map(_SECRET_VARIABLE.fullmatch, variables)):
        yield from check_exposure(volume, path, found)


def _parse(text: bytes, traits: Traits) -> Any:
    if not text:
        raise Malformed("empty, where JSON belongs")
    value = parse_json(text, exact=False)
    if traits.namespace in _OBJECTS and not isinstance(value, dict):
        raise Malformed("JSON, but no object")
    return value


def _parses(volume: Volume, path: Path, traits: Traits) -> bool:
    try:
        _parse(volume.read(path, MAX_VALUE_BYTES, True)[0], traits)
    except StoreError:
        return False
    return True


def _remedy(publisher: Publisher, path: Path, traits: Traits) -> str:
    """Going back drops what the broken text says, so it is the user's choice and never that of `--fix`."""
    key = shlex.quote(name_of(publisher.layout, path))
    for version in publisher.versions.all() if traits.kept else ():
        was_value = version.path == path and version.reason is not Reason.UNFINISHED
        if was_value and _parses(publisher.volume, version.stored, traits):
            return f"correct it by hand, or run `statefs restore {key} --version {version.id}`"
    backups = publisher.layout.walk("globalConfig/backup") if traits.global_config else ()
    for backup, place, _ in sorted(backups, key=lambda listed: -listed[2].mtime_ns):
        if _parses(publisher.volume, place, traits):
            return f"correct it by hand, or run `statefs get {backup} | statefs put {key}`"
    return "correct it by hand, or move it away"
