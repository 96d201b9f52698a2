"""Which of the host's tasks, plans and pastes a sandbox created: an empty directory for each."""

import contextlib

from storagev5.errors import NotFound
from storagev5.publish.files import make_directories
from storagev5.volumes.protocol import Path, Volume, walk


class Ledger:
    def __init__(self, volume: Volume, directory: Path) -> None:
        self._volume = volume
        self._directory = directory

    def mark_of(self, path: Path) -> Path:
        return self._directory + path

    def owns(self, path: Path) -> bool:
        return self._volume.stat(self.mark_of(path)) is not None

    def is_foreign(self, path: Path) -> bool:
        return self._volume.stat(path) is not None and not self.owns(path)

    def enter(self, path: Path) -> None:
        make_directories(self._volume, self.mark_of(path))

    def strike(self, path: Path) -> None:
        """A name that is gone must not stay claimed: the host may use it next for another project."""
        mark = self.mark_of(path)
        for entry in reversed([mark, *(below for below, _ in walk(self._volume, mark))]):
            with contextlib.suppress(NotFound):
                self._volume.rmdir(entry)

    def paths(self) -> list[Path]:
        depth = len(self._directory)
        return [mark[depth:] for mark, _ in walk(self._volume, self._directory) if len(mark) > depth + 1]

    def strike_missing(self) -> None:
        for path in self.paths():
            if self._volume.stat(path) is None:
                self.strike(path)
