"""A session may go on after its transcript was cut, deleted or compacted. A restore keeps that part too."""

import re
from collections.abc import Iterator

from storagev5.errors import HardeningError, NotFound
from storagev5.publish.keeper import Keep
from storagev5.publish.publisher import Publisher
from storagev5.publish.streams import replace_stream
from storagev5.publish.version_names import Reason, Version
from storagev5.publish.writes import Write
from storagev5.records import lines_backward, lines_forward
from storagev5.undo.choosing import RESTORER
from storagev5.volumes.protocol import OpenFile

# Patterns rather than a parser, so that torn and glued records count too.
_UUID = re.compile(rb'"uuid":\s*"([\w-]+)"')
_PARENT = re.compile(rb'"(?:parent|logicalParent)Uuid":\s*"([\w-]+)"')


def restore_before_continuation(publisher: Publisher, version: Version) -> bool:
    """Put the version in front of the records that go on from it. False if the transcript has none."""
    volume, path = publisher.volume, version.path
    traits = publisher.layout.traits(path)
    if traits.namespace != "transcript" or version.program == RESTORER:
        return False
    try:
        present = volume.open(path)
    except (NotFound, HardeningError):
        return False
    with present, volume.open(version.stored, allow_shared=True) as earlier:
        if _only_grew(earlier, present) or (start := _continuation(earlier, present)) is None:
            return False
        if not publisher.versions.policy()[0]:
            publisher.keep_copy(path, Reason.REPLACED, RESTORER, keep=Keep.ALWAYS)
        write = Write(publisher, path, traits, None, version.mode, False, RESTORER)
        replace_stream(write, present, _terminated(earlier), start, keep_mtime=False)
    return True


def _only_grew(earlier: OpenFile, present: OpenFile) -> bool:
    """Then nothing was lost, and a restore can only be meant to take the addition back."""
    size = earlier.opened.size
    return present.opened.size >= size and all(map(bytes.__eq__, earlier.chunks(), present.chunks(0, size)))


def _continuation(earlier: OpenFile, present: OpenFile) -> int | None:
    """Where the first record starts that descends from the earlier ones and comes after them all."""
    known = {uuid for record in lines_forward(earlier) for uuid in _UUID.findall(record.raw)}
    start = None
    for record in lines_backward(present):
        if (uuids := _UUID.findall(record.raw)) and known.issuperset(uuids):
            break
        if not known.isdisjoint(_PARENT.findall(record.raw)):
            start = record.offset
    return start


def _terminated(file: OpenFile) -> Iterator[bytes]:
    yield from file.chunks()
    if file.read(file.opened.size - 1, 1) != b"\n":
        yield b"\n"
