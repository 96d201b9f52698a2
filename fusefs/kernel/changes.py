"""Keeps the kernel's caches true when the volume changes, by whatever route."""

import contextlib
import logging
import stat as modes
from collections.abc import Iterator
from typing import NamedTuple

import trio

from fusefs.kernel.events import Event, Events
from fusefs.kernel.folders import Folder, PretendingReader
from fusefs.kernel.invalidations import invalidate_attributes
from fusefs.kernel.nodes import DirectoryNode, FileNode
from fusefs.kernel.tree import Tree
from fusefs.kernel.waiting import give_way
from fusefs.views.tree import Entry
from storagev5.errors import StoreError
from storagev5.volumes.protocol import Change, ChangeKind, Path, Stat, Volume, Watcher, signature

log = logging.getLogger("statefs")

# A busy file is looked at once in this time, however often it changes.
_GATHER_SECONDS = 0.02
_BATCH = 32


class OwnChange(NamedTuple):
    """A change made through this mount, for which the kernel has raised an event itself."""

    signature: int | None
    """Of the result. None for a removal."""
    through: DirectoryNode | None
    """None if made by descriptor, which does not tell the view."""


_PUBLISHED = OwnChange(0, None)
"""The kernel's event came with the write, before there was anything to see."""


class Changes:
    def __init__(self, volume: Volume, watcher: Watcher, tree: Tree, events: Events) -> None:
        self._volume = volume
        self._watcher = watcher
        self._tree = tree
        self._events = events
        self._own: dict[Path, OwnChange] = {}
        self._pending: dict[Path, tuple[ChangeKind, OwnChange | None]] = {}
        self._to_refresh: dict[DirectoryNode, set[Path]] = {}
        """With the paths that changed: a lookup may have seen the change first, and told no watcher."""
        self._arrived: set[DirectoryNode] = set()
        """Their mirror is new, and may have been filled before it was watched."""
        self._in_progress: list[Path] = []
        self._deferred: list[Change] = []
        self._waiting = trio.CancelScope()
        self.lock_makers: dict[Path, int] = {}
        """The thread that made each lock directory."""

    @contextlib.contextmanager
    def making(self, *paths: Path) -> Iterator[None]:
        """Reports on these paths wait, so that a change under way is not taken for another's."""
        self._in_progress += paths
        try:
            yield
        finally:
            for path in paths:
                self._in_progress.remove(path)
            if self._deferred:
                self._waiting.cancel()

    def _is_in_progress(self, path: Path) -> bool:
        return any(path[: len(changing)] == changing for changing in self._in_progress)

    def wrote(self, path: Path, result: Stat) -> None:
        self._remember(path, OwnChange(signature(result), None))

    def named(self, parent: DirectoryNode, path: Path, result: Stat | None) -> None:
        """A name was made or removed through `parent`."""
        for node in (parent, *self._showing(path)):
            self._tree.outdate(node)
        self._remember(path, OwnChange(result and signature(result), parent))

    def published(self, path: Path, *, is_new: bool = False) -> None:
        self._tree.retire(path)
        for node in self._showing(path):
            # On a disk, an overwrite leaves its directory's times alone, so nobody expects them at once.
            node.listing = None
            if is_new:
                self._tree.outdate(node)
        self._remember(path, _PUBLISHED)

    def _remember(self, path: Path, change: OwnChange) -> None:
        folder = self._tree.folders.by_path.get(path[:-1])
        if folder is not None and folder.watched:
            self._own[path] = change

    def _showing(self, path: Path) -> list[DirectoryNode]:
        folder = self._tree.folders.by_path.get(path[:-1])
        return folder.mirrors() + folder.readers_of(path[-1]) if folder else []

    async def run(self) -> None:
        while True:
            if all(self._is_in_progress(change.path) for change in self._deferred):
                with trio.CancelScope() as self._waiting:
                    await trio.lowlevel.wait_readable(self._watcher.fileno())
            await self.catch_up()
            await trio.sleep(_GATHER_SECONDS)

    async def catch_up(self) -> None:
        """Apply every change reported so far. Requests are served between batches."""
        self._collect()
        done = 0
        while self._pending or self._to_refresh:
            if self._pending:
                path, (kind, own) = self._pending.popitem()
                self._apply(path, kind, own)
            else:
                self._refresh(*self._to_refresh.popitem())
            done += 1
            if not done % _BATCH:
                await give_way()
        self._events.send_soon()

    def _collect(self) -> None:
        own, self._own = self._own, {}
        reported, self._deferred = self._deferred + self._watcher.read(), []
        for kind, path in reported:
            if self._in_progress and self._is_in_progress(path):
                self._deferred.append(Change(kind, path))
            elif kind is ChangeKind.LOST:
                log.info("changes were missed; checking everything that the kernel has cached")
                for folder in list(self._tree.folders.by_path.values()):
                    if folder.parent is None:
                        self._watch_again(folder)
            elif kind is not ChangeKind.MODIFIED or path not in self._pending:
                self._pending[path] = kind, own.get(path)

    def _watch_again(self, top: Folder) -> None:
        """Another directory, or none, may now be at this path and at each below it."""
        for folder in top.subtree():
            self._tree.folders.watch(folder)
            for node in set().union(*folder.dependents.values()):
                self._to_refresh.setdefault(node, set())

    def _apply(self, path: Path, kind: ChangeKind, own: OwnChange | None) -> None:
        tree = self._tree
        if kind is ChangeKind.REMOVED:
            self.lock_makers.pop(path, None)
        itself = tree.folders.by_path.get(path)
        if itself is not None and kind is not ChangeKind.MODIFIED:
            self._watch_again(itself)
            if kind is ChangeKind.CREATED and own is None:
                self._arrived.update(node for folder in itself.subtree() for node in folder.mirrors())
        for node in itself.mirrors() if itself is not None else ():
            tree.outdate(node)
        if not path:
            # The root's mode is also that of the mountpoint, and of directories that only the view has.
            tree.outdate(tree.root)
            tree.refresh_directory(tree.root)
            self._to_refresh.setdefault(tree.root, set())
        folder = tree.folders.by_path.get(path[:-1]) if path else None
        if folder is None:
            return
        readers, mirrors = folder.readers_of(path[-1]), folder.mirrors()
        for node in readers:
            self._to_refresh.setdefault(node, set()).add(path)
        for parent in mirrors:
            if kind is not ChangeKind.MODIFIED:
                tree.outdate(parent)
            by_this_view = own is not None and (own.through is parent or len(mirrors) + len(readers) == 1)
            for name in parent.directory.names_for(path[-1]):
                if parent.directory.slow:
                    self._events.add(parent, name, Event.MODIFIED)
                elif parent.watched is not None:
                    self._recheck(parent, name, path, kind, own if by_this_view else None)

    def _recheck(
        self, parent: DirectoryNode, name: str, path: Path, kind: ChangeKind, own: OwnChange | None
    ) -> None:
        known = parent.children.get(name)
        entry = self._ask(parent, name)
        if known is not None or name in parent.absent or parent.listing is not None:
            self._correct(parent, name, entry)
        if own is not None and own.signature == (entry and signature(entry.stat)):
            return
        if entry is None:
            if known is not None:
                self._events.add_removal(parent, name, isinstance(known, DirectoryNode))
            elif kind is ChangeKind.REMOVED:
                self._report_if_shown(parent, name, path)
        elif own is not None:
            self._events.add_after_burst(parent, name)
        elif kind is ChangeKind.MODIFIED:
            self._events.add(parent, name, Event.MODIFIED)
        else:
            self._events.add_arrival(parent, name, entry)

    def _ask(self, parent: DirectoryNode, name: str) -> Entry | None:
        try:
            return self._tree.ask(parent, name)
        except StoreError:
            # The kernel will ask again, and its caller gets the error.
            parent.absent.pop(name, None)
            parent.listing = None
            self._tree.invalidations.drop_name(parent, name)
            return None

    def _correct(self, parent: DirectoryNode, name: str, entry: Entry | None) -> None:
        known = parent.children.get(name)
        if entry is None and isinstance(known, FileNode) and not known.gone and len(known.names) == 1:
            self._tree.retire(known.path)
        self._tree.correct(parent, name, entry)

    def _report_if_shown(self, parent: DirectoryNode, name: str, path: Path) -> None:
        """An event must not tell a watcher the name of a file that its view hides."""
        for kind in (modes.S_IFREG, modes.S_IFDIR):
            pretended = parent.directory.stat._replace(mode=kind | 0o700, links=1)
            try:
                shown = parent.directory.lookup(name, PretendingReader(self._volume, path, pretended))
            except StoreError:
                return None
            if shown is not None:
                return self._events.add_removal(parent, name, kind == modes.S_IFDIR)

    def _refresh(self, parent: DirectoryNode, changed: set[Path]) -> None:
        """Something that any of its names may depend on has changed."""
        tree, arrived = self._tree, parent in self._arrived
        self._arrived.discard(parent)
        if parent.watched is None:
            return
        tree.outdate(parent)
        if parent.directory.slow:
            return
        was_watched, parent.watched = parent.watched, tree.folders.are_watched(parent)
        before = {name: (node, node.signature) for name, node in parent.children.items()}
        names = {*before, *parent.absent}
        entries: dict[str, Entry] = {}
        if parent.directory.mirror is None or arrived:
            try:
                entries = tree.ask_all(parent)
            except StoreError:
                parent.watched = False
        for name in names | entries.keys():
            entry = entries.get(name) or self._ask(parent, name)
            self._correct(parent, name, entry)
            node, (known, known_signature) = parent.children.get(name), before.get(name, (None, 0))
            if entry is None and known is not None:
                self._events.add_removal(parent, name, isinstance(known, DirectoryNode))
            elif entry is not None and node is not known:
                self._events.add_arrival(parent, name, entry)
            elif isinstance(node, FileNode) and (node.signature != known_signature or node.path in changed):
                self._events.add(parent, name, Event.MODIFIED)
            if was_watched and not parent.watched:
                self._shorten(parent, name)

    def _shorten(self, parent: DirectoryNode, name: str) -> None:
        """The kernel holds this name for a long time, and nothing will report a change any more."""
        node = parent.children.get(name)
        parent.absent.pop(name, None)
        self._tree.invalidations.drop_name(parent, name)
        if node is not None:
            invalidate_attributes(node)
