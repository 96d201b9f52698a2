"""The top of the view, which only lists projects, and the directory of each."""

import stat as modes
import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fusefs.views.tree import Directory, Entry, Reader
from storagev5.errors import SymlinkRefused
from storagev5.publish.publisher import Publisher
from storagev5.volumes.protocol import Stat

if TYPE_CHECKING:
    from fusefs.views.sessions.library import Library

_PROJECTS = ("projects",)


def read_only_directory(found: Stat) -> Stat:
    return found._replace(mode=modes.S_IFDIR | found.mode & 0o555, links=1)


class SessionsView:
    """Thread-safe. With `read_only`, no cache is written."""

    def __init__(self, publisher: Publisher, read_only: bool = False) -> None:
        self._publisher = publisher
        self._read_only = read_only
        self._lock = threading.Lock()
        self._library: Library | None = None

    def directory(self, reader: Reader) -> Directory:
        found = reader.stat(_PROJECTS)
        if found is None or not found.is_directory:
            found = self._publisher.volume.stat(())
        assert found is not None
        return _Projects(self, found)

    def library(self) -> "Library":
        """Loads everything else, so only a slow directory may call it."""
        from fusefs.views.sessions.library import Library

        with self._lock:
            if self._library is None:
                self._library = Library(self._publisher, self._read_only)
            return self._library

    def names_given(self, project: str, transcript: str) -> Iterable[str]:
        return self._library.names.given(project, transcript) if self._library else ()


class _Projects(Directory):
    mirror = _PROJECTS

    def __init__(self, view: SessionsView, found: Stat) -> None:
        self._view = view
        self.stat = read_only_directory(found)

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        try:
            found = reader.stat((*_PROJECTS, name))
        except SymlinkRefused:
            return None
        return _Project(self._view, name, found) if found and found.is_directory else None

    def entries(self, reader: Reader) -> dict[str, Entry]:
        projects = reader.scan(_PROJECTS).items()
        return {name: _Project(self._view, name, found) for name, found in projects if found.is_directory}


class _Project(Directory):
    slow = True

    def __init__(self, view: SessionsView, project: str, found: Stat) -> None:
        self._view = view
        self._project = project
        self.mirror = (*_PROJECTS, project)
        self.stat = read_only_directory(found)

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        # Editors and shells look for swap files, .git and the like, and that must load nothing.
        if name != "subagents" and not name.endswith(".md"):
            return None
        return self._view.library().lookup(self._project, name, reader)

    def entries(self, reader: Reader) -> dict[str, Entry]:
        return self._view.library().entries(self._project, reader)

    def names_for(self, mirrored_name: str) -> Iterable[str]:
        return self._view.names_given(self._project, mirrored_name)
