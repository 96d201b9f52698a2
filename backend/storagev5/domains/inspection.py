"""What `statefs domain` reports. Records are judged by a schema only where statefs knows the domain."""

from typing import Any, NamedTuple

from storagev5.domains.backends.per_record import key_fault
from storagev5.domains.backends.protocol import GLOBAL, Slot, Stored
from storagev5.domains.media import Medium, read_media
from storagev5.domains.projcache.schema import SESSION_PROJCACHE, stored_title
from storagev5.errors import NotFound
from storagev5.volumes.protocol import Volume

_KNOWN = {SESSION_PROJCACHE.name: SESSION_PROJCACHE}


class Overview(NamedTuple):
    name: str
    layout: str
    versions: list[int]
    records: int
    backups: int
    location: str


class Shown(NamedTuple):
    location: str
    table: str
    key: str
    version: int | None
    state: str
    """`current`, `compatible`, `older`, `newer` or `invalid`; `unchecked` in an unknown domain."""
    title: str | None
    problem: str | None
    record: Any


class Finding(NamedTuple):
    domain: str
    location: str
    table: str | None
    key: str | None
    problem: str


def list_domains(volume: Volume) -> list[Overview]:
    overviews = []
    for medium in read_media(volume):
        stamps = {medium.stamp, *(stored.stamp for stored in medium.records.values())}
        versions = sorted(stamp for stamp in stamps if stamp is not None)
        overviews.append(
            Overview(
                medium.name, medium.layout, versions, len(medium.records), medium.backups, medium.location
            )
        )
    return overviews


def _media_named(volume: Volume, name: str | None) -> list[Medium]:
    media = list(read_media(volume, name))
    if name is not None and not media:
        raise NotFound(f"no domain is called {name!r} in {volume.name}; see `statefs domain list`")
    return media


def show_domain(volume: Volume, name: str) -> list[Shown]:
    shown = []
    for medium in _media_named(volume, name):
        if medium.fault:
            shown.append(Shown(medium.location, "", "", medium.stamp, "invalid", None, medium.fault, None))
        shown += (_judge(medium, slot, stored) for slot, stored in medium.records.items())
    return shown


def check_domains(volume: Volume, name: str | None = None) -> list[Finding]:
    """Damage. A record of another version is none: it belongs to another release."""
    findings = []
    for medium in _media_named(volume, name):
        if medium.fault:
            findings.append(Finding(medium.name, medium.location, None, None, medium.fault))
        for slot, stored in medium.records.items():
            if problem := _judge(medium, slot, stored).problem:
                findings.append(Finding(medium.name, medium.location, *slot, problem))
    return findings


def _judge(medium: Medium, slot: Slot, stored: Stored) -> Shown:
    spec, stamp, title = _KNOWN.get(medium.name), stored.stamp, None
    problem = stored.fault or (
        key_fault(slot.key) if medium.layout == "per-record" and slot != GLOBAL else None
    )
    if spec is None or stamp is None or not spec.declares(slot.table):
        state = "unchecked"
    elif not spec.accepts(stamp):
        state, problem = "newer" if stamp > spec.version else "older", None
    else:
        state, problem = (
            "current" if stamp == spec.version else "compatible",
            problem or spec.fault(slot, stored),
        )
        title = None if problem else stored_title(stored.value)
    return Shown(medium.location, *slot, stamp, "invalid" if problem else state, title, problem, stored.value)
