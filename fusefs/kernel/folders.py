"""Which directories of the volume are watched, and which directories of the mount each one concerns."""

from collections.abc import Iterator

from fusefs.kernel.nodes import DirectoryNode
from storagev5.errors import IoFailure, NotFound, SymlinkRefused
from storagev5.volumes.protocol import Path, Stat, Volume, Watcher, is_outside

MIRROR = "/"
"""In place of a name: each name of the folder concerns the same name of the directory."""
ANY = None


class Folder:
    __slots__ = ("children", "dependents", "parent", "path", "watched")

    def __init__(self, path: Path, parent: "Folder | None") -> None:
        self.path = path
        self.parent = parent
        self.children: dict[str, Folder] = {}
        self.dependents: dict[str | None, set[DirectoryNode]] = {}
        self.watched = False

    def mirrors(self) -> list[DirectoryNode]:
        return list(self.dependents.get(MIRROR, ()))

    def readers_of(self, name: str) -> list[DirectoryNode]:
        return [*self.dependents.get(name, ()), *self.dependents.get(ANY, ())]

    def subtree(self) -> Iterator["Folder"]:
        yield self
        for child in list(self.children.values()):
            yield from child.subtree()


class Folders:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self.by_path: dict[Path, Folder] = {}

    def depend(self, node: DirectoryNode, directory: Path, name: str | None) -> None:
        """Call before reading, so that no change falls between the read and the watch."""
        if (directory, name) in node.dependencies:
            return
        folder = self._folder(directory)
        node.dependencies.add((directory, name))
        folder.dependents.setdefault(name, set()).add(node)
        if not folder.watched:
            node.watched = False

    def _folder(self, path: Path) -> Folder:
        folder = self.by_path.get(path)
        if folder is None:
            topmost = not path or (len(path) == 1 and is_outside(path))
            folder = self.by_path[path] = Folder(path, None if topmost else self._folder(path[:-1]))
            if folder.parent is not None:
                folder.parent.children[path[-1]] = folder
            self.watch(folder)
        return folder

    def watch(self, folder: Folder) -> None:
        above = folder.parent is None or folder.parent.watched
        try:
            folder.watched = self._watcher.add(folder.path) and above
        except NotFound:
            folder.watched = above and bool(folder.path)

    def are_watched(self, node: DirectoryNode) -> bool:
        return all(self.by_path[directory].watched for directory, _ in node.dependencies)

    def release(self, node: DirectoryNode) -> None:
        for directory, name in node.dependencies:
            folder = self.by_path[directory]
            folder.dependents[name].discard(node)
            if not folder.dependents[name]:
                del folder.dependents[name]
            self._prune(folder)
        node.dependencies = set()

    def _prune(self, folder: Folder) -> None:
        if folder.dependents or folder.children:
            return
        del self.by_path[folder.path]
        self._watcher.remove(folder.path)
        if folder.parent is not None:
            del folder.parent.children[folder.path[-1]]
            self._prune(folder.parent)


class PlainReader:
    """Reads for a view, and watches nothing."""

    def __init__(self, volume: Volume) -> None:
        self._volume = volume

    def stat(self, path: Path) -> Stat | None:
        try:
            return self._volume.stat(path)
        except SymlinkRefused:
            return None

    def scan(self, directory: Path) -> dict[str, Stat]:
        try:
            return self._volume.scan(directory)
        except (NotFound, SymlinkRefused):
            return {}
        except IoFailure:
            found = self.stat(directory)
            if found is None or not found.is_directory:
                return {}
            raise

    def readlink(self, path: Path) -> str:
        return self._volume.readlink(path)


class RecordingReader(PlainReader):
    """Makes `node` depend on whatever its view reads about `name`, or about all names if that is None."""

    node: DirectoryNode
    name: str | None

    def __init__(self, volume: Volume, folders: Folders) -> None:
        super().__init__(volume)
        self._folders = folders

    def stat(self, path: Path) -> Stat | None:
        directory = path[:-1]
        mirrored = directory == self.node.directory.mirror and (
            self.name is None or path[-1:] == (self.name,)
        )
        if not mirrored and (directory or (path and not is_outside(path))):
            self._folders.depend(self.node, directory, path[-1])
        return super().stat(path)

    def scan(self, directory: Path) -> dict[str, Stat]:
        if directory != self.node.directory.mirror:
            self._folders.depend(self.node, directory, ANY)
        return super().scan(directory)


class PretendingReader(PlainReader):
    """Says that one file still exists, to learn whether a view used to show it."""

    def __init__(self, volume: Volume, path: Path, found: Stat) -> None:
        super().__init__(volume)
        self._path = path
        self._found = found

    def stat(self, path: Path) -> Stat | None:
        return self._found if path == self._path else super().stat(path)
