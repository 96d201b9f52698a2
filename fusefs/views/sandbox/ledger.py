"""Which of the host's tasks, plans and pastes a sandbox created.

A name is not enough: while nothing watches it, the host may delete it and use it again for another
project. So the mark of a directory is a directory, and that of a file says which file is meant.
"""

import contextlib

from fusefs.views.tree import Reader
from storagev5.errors import NotFound, StoreError
from storagev5.publish.files import lasting_id, make_directories, read_if_present
from storagev5.volumes.protocol import Path, Stat, Volume, walk


class Ledger:
    def __init__(self, volume: Volume, directory: Path) -> None:
        self._volume = volume
        self._directory = directory
        self._followed: dict[Path, str] = {}
        """Files whose removal this mount would see, so that a new one there is an edit. By last version."""

    def _mark_of(self, path: Path) -> Path:
        return self._directory + path

    def owns(self, path: Path) -> bool:
        return self._vouches(path, self._volume.stat(self._mark_of(path)), self._volume.stat(path))

    def is_foreign(self, path: Path) -> bool:
        return self._volume.stat(path) is not None and not self.owns(path)

    def follows(self, path: Path, found: Stat | None, reader: Reader) -> bool:
        """As `owns`, for a view, which is asked again whenever the file changes."""
        mark = reader.stat(self._mark_of(path))
        if mark is not None and found is None:
            self.strike(path)
        if found is None or not self._vouches(path, mark, found):
            return False
        self._keep_up(path, found)
        return True

    def _vouches(self, path: Path, mark: Stat | None, found: Stat | None) -> bool:
        if mark is None or found is None or mark.is_directory != found.is_directory:
            return False
        return (
            found.is_directory or path in self._followed or self._marked(path) == self._identity(path, found)
        )

    def _marked(self, path: Path) -> bytes | None:
        return read_if_present(self._volume, self._mark_of(path))

    def _identity(self, path: Path, found: Stat) -> bytes:
        epoch = None
        with contextlib.suppress(StoreError), self._volume.open(path, allow_shared=True) as file:
            epoch = file.epoch()
        return f"{lasting_id(found):x} {epoch or found.ctime_ns}\n".encode()

    def _keep_up(self, path: Path, found: Stat | None) -> None:
        if found is not None and found.is_file and self._followed.get(path) != found.version:
            self._followed[path] = found.version
            # A mark that falls behind, as on a full disk, only hides its file from the next run.
            with contextlib.suppress(StoreError):
                if self._marked(path) not in (None, identity := self._identity(path, found)):
                    self._write_mark(path, identity, create=None)

    def _write_mark(self, path: Path, identity: bytes, create: int | None) -> None:
        with self._volume.open_in_place(self._mark_of(path), create=create) as mark:
            mark.write(0, identity)
            mark.truncate(len(identity))

    def enter(self, path: Path) -> None:
        self.strike(path)
        found = self._volume.stat(path)
        if found is not None and found.is_directory:
            make_directories(self._volume, self._mark_of(path))
        elif found is not None:
            make_directories(self._volume, self._mark_of(path[:-1]))
            self._write_mark(path, self._identity(path, found), create=0o600)
            self._followed[path] = found.version

    def strike(self, path: Path) -> None:
        """A name that is gone must not stay claimed: the host may use it next for another project."""
        self._followed.pop(path, None)
        mark = self._mark_of(path)
        if found := self._volume.stat(mark):
            below = walk(self._volume, mark) if found.is_directory else ()
            for entry, kind in reversed([(mark, found), *below]):
                with contextlib.suppress(NotFound):
                    (self._volume.rmdir if kind.is_directory else self._volume.remove)(entry)

    def paths(self) -> list[Path]:
        depth = len(self._directory)
        return [mark[depth:] for mark, _ in walk(self._volume, self._directory) if len(mark) > depth + 1]

    def strike_missing(self) -> None:
        for path in self.paths():
            if self._volume.stat(path) is None:
                self.strike(path)

    def close(self) -> None:
        """The mount may end before it hears of its own last writes."""
        with contextlib.suppress(StoreError):
            for path in list(self._followed):
                self._keep_up(path, self._volume.stat(path))
