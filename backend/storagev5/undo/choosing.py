"""Which of a key's earlier versions `restore KEY` means."""

from typing import Any

from storagev5.errors import Malformed, NotFound, StoreError, raise_if_outage
from storagev5.limits import MAX_VALUE_BYTES
from storagev5.publish.files import same_bytes
from storagev5.publish.publisher import Publisher
from storagev5.publish.version_names import Version
from storagev5.records import parse_json
from storagev5.volumes.protocol import Path, Volume

RESTORER = "statefs restore"
CONFIGURATION = ("settings", "globalConfig")
_SET_UP_BY_USER = ("oauthAccount", "primaryApiKey", "mcpServers")


def read_object(volume: Volume, path: Path) -> dict[str, Any] | None:
    """None if the text is no JSON object."""
    try:
        value = parse_json(volume.read(path, MAX_VALUE_BYTES, True)[0])
    except Malformed:
        return None
    return value if isinstance(value, dict) else None


def choose(publisher: Publisher, newest_first: list[Version]) -> Version:
    """The latest, past those that nobody can want back: unchanged, unparsable, or written since a reset."""
    volume, latest = publisher.volume, newest_first[0]
    traits = publisher.layout.traits(latest.path)
    undoes_restore = latest.program == RESTORER
    if traits.global_config and not undoes_restore and (intact := _before_reset(volume, newest_first)):
        return intact
    # The guard would refuse a broken global config, even to undo a restore.
    must_parse = traits.global_config or (traits.namespace in CONFIGURATION and not undoes_restore)
    first_other = None
    for version in newest_first:
        if _differs(volume, version):
            if not must_parse or read_object(volume, version.stored) is not None:
                return version
            first_other = first_other or version
    return first_other or latest


def _differs(volume: Volume, version: Version) -> bool:
    # A backup made with `cp -al` gives every version a second link.
    with volume.open(version.stored, allow_shared=True) as earlier:
        try:
            with volume.open(version.path, allow_shared=True) as present:
                return not same_bytes(earlier, present)
        except NotFound:
            return True


def _before_reset(volume: Volume, newest_first: list[Version]) -> Version | None:
    """A client that starts afresh writes its config several times before the user sees what is gone.

    A logout also removes the account, but leaves the time of the first start as it was.
    """
    try:
        present = read_object(volume, newest_first[0].path) or {}
    except StoreError as error:
        raise_if_outage(error)
        present = {}
    lost, started = [name for name in _SET_UP_BY_USER if not present.get(name)], present.get("firstStartTime")
    for version in newest_first:
        earlier = read_object(volume, version.stored) or {}
        if any(map(earlier.get, lost)) and (started is None or earlier.get("firstStartTime") != started):
            return version
    return None
