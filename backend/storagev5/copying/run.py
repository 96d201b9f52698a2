"""A whole copy. Each file arrives whole or not at all, so a copy that was cut short is simply run again."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor

from storagev5.copying.entries import EntryCopier
from storagev5.copying.report import CopyReport, Note
from storagev5.copying.survey import Item, survey
from storagev5.errors import InvalidArgument, PreconditionFailed, ReadOnly, StoreError, Unavailable
from storagev5.keys.layout import Layout
from storagev5.publish.keeper import is_disk_full
from storagev5.publish.publisher import Publisher
from storagev5.volumes.disk.links import is_under
from storagev5.volumes.protocol import Path, Volume
from storagev5.volumes.roots import find_root, is_url, open_volume

Progress = Callable[[int, int], None]

# Most of a small file's time is spent waiting for a sync or for the network.
_WORKERS = 4


def copy_root(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    secrets: bool = False,
    follow_links: Iterable[str] = (),
    progress: Progress = lambda done, total: None,
) -> CopyReport:
    """Copy everything but `.statefs`, and delete nothing. `progress` is told of bytes done and in all."""
    origin, target = find_root(source, follow_links), find_root(destination, follow_links)
    if is_under(origin.location, target.location) or is_under(target.location, origin.location):
        raise InvalidArgument("source and destination are the same, or one lies in the other; name another")
    with contextlib.closing(open_volume(origin)) as reading:
        if not is_url(target.location) and not os.path.lexists(target.location):
            os.makedirs(target.location, 0o700, exist_ok=True)
        with contextlib.closing(open_volume(target)) as writing:
            return _Copy(reading, writing, overwrite, progress).run(secrets)


class _Copy:
    def __init__(self, source: Volume, destination: Volume, overwrite: bool, progress: Progress) -> None:
        self._layouts = Layout(source), Layout(destination)
        self._copier = EntryCopier(source, Publisher(destination, self._layouts[1]), overwrite)
        self._progress = progress
        self._report = CopyReport()
        self._guard = threading.Lock()
        self._done = self._total = 0
        self._stopped = False

    def run(self, secrets: bool) -> CopyReport:
        report = self._report
        directories, files = self._make_directories(survey(*self._layouts, secrets, report))
        self._total = sum(item.stat.size for item in files)
        workers = ThreadPoolExecutor(_WORKERS)
        try:
            list(workers.map(self._copy_file, files))
        finally:
            self._stopped = True
            workers.shutdown(cancel_futures=True)
        for item in reversed(directories):
            with self._noting(item):
                self._copier.close_directory(item)
        for notes in (report.left_out, report.conflicts, report.failures):
            notes.sort()
        return report

    def _make_directories(self, items: list[Item]) -> tuple[list[Item], list[Item]]:
        """Returns the directories that are now there, and the files that have somewhere to go."""
        directories: dict[Path, Item] = {}
        files = []
        for item in items:
            parent = item.target[:-1]
            if parent not in directories and parent not in ((), self._layouts[1].volume.config_home):
                continue
            if item.stat.is_file:
                files.append(item)
                continue
            with self._noting(item):
                self._copier.open_directory(item)
                directories[item.target] = item
        return list(directories.values()), files

    def _copy_file(self, item: Item) -> None:
        counted = 0

        def advance(position: int) -> None:
            nonlocal counted
            if self._stopped:
                raise CancelledError
            reached = max(counted, min(position, item.stat.size))
            with self._guard:
                self._done += reached - counted
                self._progress(self._done, self._total)
            counted = reached

        with self._noting(item):
            written = self._copier.copy_file(item, advance)
            with self._guard:
                self._report.identical += written is None
                self._report.copied += written is not None
                self._report.copied_bytes += written or 0
        advance(item.stat.size)

    @contextlib.contextmanager
    def _noting(self, item: Item) -> Iterator[None]:
        """One entry's trouble is noted, unless it would be every entry's."""
        try:
            yield
        except PreconditionFailed as error:
            self._report.conflicts.append(Note.on(item.target, error))
        except StoreError as error:
            if is_disk_full(error) or isinstance(error, Unavailable | ReadOnly):
                raise
            self._report.failures.append(Note.on(item.source, error))
