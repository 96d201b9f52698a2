"""Appends that keep records whole."""

import errno

from storagev5.errors import IoFailure, IsDirectory, NotFound, TooLarge
from storagev5.limits import MAX_RECORD_BYTES
from storagev5.text import is_json_object
from storagev5.volumes.protocol import OpenFile, Path, Stat, Volume, show

_LOOKS = 16


def check_record_size(path: Path, size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise TooLarge(f"{show(path)}: a record may have at most {MAX_RECORD_BYTES >> 20} MiB; split it")


class Appender:
    """Adds to whichever file has the name, so that it follows a compaction or a rewrite."""

    __slots__ = ("_json_lines", "_volume", "closes_replaced", "file", "path")

    def __init__(self, volume: Volume, path: Path, file: OpenFile, json_lines: bool) -> None:
        self._volume = volume
        self._json_lines = json_lines
        self.path: Path | None = path
        """None once the name is known to be gone."""
        self.file = file
        self.closes_replaced = True
        """Off for an owner that uses `file` on another thread than it appends on."""

    def append(self, data: bytes) -> Stat:
        path, is_locked = self.path, False
        if path is not None:
            try:
                with self._volume.lock(path):
                    is_locked = True
                    return self._add(data, self._follow(path) or self.file.stat())
            except (NotFound, IoFailure) as error:
                # Before the lock, these say that its directory is gone, and so is the name.
                if is_locked or (isinstance(error, IoFailure) and error.errno != errno.ENOTDIR):
                    raise
        return self._add(data, self.file.stat())

    def _follow(self, path: Path) -> Stat | None:
        """Move to the file that has the name. None if there is none."""
        current = self._volume.stat(path)
        if current is None or (current.id == self.file.opened.id and current.links < 2):
            return current
        try:
            replacement = self._volume.open_in_place(path, append=True)
        except (NotFound, IsDirectory):
            return None
        if self.closes_replaced:
            self.file.close()
        self.file = replacement
        return replacement.opened

    def _is_torn(self, size: int) -> bool:
        """A bypassing writer's record shows page by page, and is no torn tail once that write has ended."""
        for _ in range(_LOOKS):
            if not size or self.file.read(size - 1, 1) == b"\n":
                return False
            self.file.wait_for_writes()
            seen, size = size, self.file.stat().size
            if size == seen:
                break
        return True

    def _add(self, data: bytes, current: Stat) -> Stat:
        torn = self._json_lines and self._is_torn(current.size)
        data = b"\n" + data if torn and is_json_object(data.partition(b"\n")[0]) else data
        self.file.append(data)
        try:
            return self.file.stat()
        except IoFailure:  # An error would make the caller append it again.
            return current._replace(size=current.size + len(data))

    def close(self) -> None:
        self.file.close()
