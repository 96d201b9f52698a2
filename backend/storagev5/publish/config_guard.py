"""Text that does not parse never replaces a `.claude.json` that does."""

import time

from storagev5.errors import AlreadyExists, HardeningError, Malformed, NotFound
from storagev5.publish.files import make_directories, stage_copy
from storagev5.text import is_json_object
from storagev5.volumes.protocol import Attributes, OpenFile, Path, Rename, Volume, show


def guard_config(volume: Volume, path: Path, offered: OpenFile) -> None:
    if is_json_object(offered.read_all()):
        return
    try:
        with volume.open(path, allow_shared=True) as current:
            if not is_json_object(current.read_all()):
                return
    except (NotFound, HardeningError):
        return
    copy = set_aside_corrupted(volume, offered)
    raise Malformed(
        f"{show(path)}: the new text is no JSON object, so the old one stays; it is in {show(copy)}"
    )


def set_aside_corrupted(volume: Volume, text: OpenFile) -> Path:
    make_directories(volume, ("backups",))
    milliseconds = time.time_ns() // 1_000_000
    with stage_copy(volume, text, ("backups", ".claude.json")) as staged:
        staged.set_attributes(Attributes(mode=0o600))
        staged.sync()
        while True:
            path = ("backups", f".claude.json.corrupted.{milliseconds}")
            try:
                staged.publish(path, Rename.NO_REPLACE)
                volume.sync_directory(path[:-1])
                return path
            except AlreadyExists:
                milliseconds += 1
