"""Making, removing and renaming names."""

import contextlib
import errno
import functools
from collections.abc import AsyncIterator

import pyfuse3

from fusefs.kernel import processes
from fusefs.kernel.appends import AppendHandle
from fusefs.kernel.context import Mount
from fusefs.kernel.drafts import Draft
from fusefs.kernel.moves import is_within
from fusefs.kernel.nodes import DirectoryNode, FileNode, LeafNode, Node
from fusefs.kernel.screening import move_through_screen
from fusefs.kernel.waiting import attempt, in_thread
from fusefs.views.tree import Directory, File, Place, Symlink
from storagev5.errors import CrossesBoundary, NotFound, StoreError
from storagev5.publish.files import make_directories
from storagev5.publish.preconditions import IfAbsent
from storagev5.volumes.protocol import Path, Rename, show

Name = tuple[DirectoryNode, str]


class Entries:
    def __init__(self, mount: Mount) -> None:
        self._mount = mount

    def _check_mount_is_writable(self) -> None:
        if self._mount.options.read_only:
            raise pyfuse3.FUSEError(errno.EROFS)

    async def place_new(self, parent: DirectoryNode, name: str, *, is_directory: bool) -> Place:
        self._check_mount_is_writable()
        place = parent.directory.place_new(name, is_directory=is_directory)
        self._mount.check_writable(place.path, place.access)
        if place.make_parents:
            await attempt(lambda: make_directories(self._mount.volume, place.path[:-1]))
        return place

    def _place_existing(self, parent: DirectoryNode, name: str, *, is_directory: bool) -> Place:
        self._check_mount_is_writable()
        place = parent.directory.place_existing(name, is_directory=is_directory)
        self._mount.check_writable(place.path, place.access)
        return place

    async def mkdir(
        self, parent: DirectoryNode, name: str, mode: int, thread: int
    ) -> pyfuse3.EntryAttributes:
        mount = self._mount
        place = await self.place_new(parent, name, is_directory=True)
        path = place.path
        with mount.changes.making(path):
            await attempt(lambda: mount.volume.mkdir(path, mode))
            place.done()
            entry = mount.tree.ask(parent, name)
            mount.changes.named(parent, path, entry.stat if entry else None)
        if not isinstance(entry, Directory):
            raise NotFound(f"{show(path)}: was removed as soon as it was made")
        mount.tree.unlink(parent, name)
        attrs = mount.tree.answer(parent, name, mount.tree.node_for(parent, name, entry))
        if name.endswith(".lock"):
            mount.changes.lock_makers[path] = thread
            # The lock's holder must see all that the one before it wrote.
            await mount.changes.catch_up()
        return attrs

    async def rmdir(self, parent: DirectoryNode, name: str) -> None:
        mount = self._mount
        place = self._place_existing(parent, name, is_directory=True)
        path = place.path
        with mount.changes.making(path):
            await attempt(lambda: mount.publisher.rmdir(path))
            place.done()
            mount.changes.named(parent, path, None)
        for husk in place.husks:
            with contextlib.suppress(StoreError):
                await attempt(functools.partial(mount.publisher.rmdir, husk))
        mount.changes.lock_makers.pop(path, None)
        mount.tree.unlink(parent, name)

    @contextlib.asynccontextmanager
    async def _drafts_at(self, path: Path, *target: Path) -> AsyncIterator[list[Draft]]:
        """No draft at or below the path is begun or published while its name changes."""
        mount = self._mount
        await mount.moves.wait_for(path, *target)
        async with contextlib.AsyncExitStack() as held:
            held.enter_context(mount.moves.moving(path, *target))
            for draft in [d for at, drafts in mount.drafts.items() if is_within(at, path) for d in drafts]:
                await held.enter_async_context(draft.turns)
            yield list(mount.drafts.get(path, ()))

    def _program(self, thread: int, *paths: Path) -> str | None:
        kept = any(self._mount.layout.traits(path).kept for path in paths)
        return processes.program(thread) if kept else None

    async def unlink(self, parent: DirectoryNode, name: str, thread: int) -> None:
        mount = self._mount
        place = self._place_existing(parent, name, is_directory=False)
        path = place.path
        program = self._program(thread, path)
        async with self._drafts_at(path) as open_drafts:
            drafts = open_drafts
            with mount.changes.making(path):
                try:
                    await attempt(lambda: mount.publisher.remove(path, program=program))
                except NotFound:
                    drafts = [draft for draft in drafts if draft.is_held_by(thread)]
                    if not drafts:
                        raise
                place.done()
                mount.changes.named(parent, path, None)
            for draft in drafts:
                draft.unlink()
        self._removed(path, parent.children.get(name))
        mount.tree.unlink(parent, name)

    def _removed(self, path: Path, known: Node | None) -> None:
        for handle in self._mount.handles.values():
            if isinstance(handle, AppendHandle) and handle.appender.path == path:
                handle.appender.path = None
        self._retire(path, known)

    def _retire(self, path: Path, known: Node | None) -> None:
        self._mount.tree.retire(path)
        if isinstance(known, FileNode):
            known.gone = True

    async def rename(self, old: Name, new: Name, flags: int, thread: int) -> None:
        if flags & ~pyfuse3.RENAME_NOREPLACE:
            raise pyfuse3.FUSEError(errno.EINVAL)
        mount, how = self._mount, Rename.NO_REPLACE if flags else Rename.REPLACE
        moved, replaced = old[0].children.get(old[1]), new[0].children.get(new[1])
        link = replaced.entry if isinstance(replaced, LeafNode) else None
        if isinstance(link, Symlink) and link.refusal is not None:
            # The save would succeed, and quietly cut the file off from the user's dotfiles.
            raise link.refusal
        is_directory = isinstance(mount.tree.ask(*old), Directory)
        source = self._place_existing(*old, is_directory=is_directory)
        target = await self.place_new(*new, is_directory=is_directory)
        if is_directory and (source.region is None or source.region != target.region):
            raise CrossesBoundary(f"{show(source.path)}: cannot be moved to {show(target.path)} in one step")
        if source.path == target.path:
            return
        program = self._program(thread, source.path, target.path)
        how = Rename.NO_REPLACE if target.exclusive else how
        screens = target.access.screen is not None and source.access.screen is None
        async with self._drafts_at(source.path, target.path) as drafts:
            with mount.changes.making(source.path, target.path):
                if own := self._unpublished_only(source.path, drafts, thread):
                    await self._drop_claim(source.path, target, how)
                elif screens:
                    await in_thread(move_through_screen, mount.publisher, source.path, target, how, program)
                else:
                    await attempt(
                        lambda: mount.publisher.rename(source.path, target.path, how, program=program)
                    )
                source.done()
                target.done()
                mount.changes.named(old[0], source.path, None)
                mount.changes.named(new[0], target.path, mount.volume.stat(target.path))
            for draft in own or drafts:
                draft.node.access = target.access
                draft.move(target.path, new)
            if source.path[:-1] != target.path[:-1]:
                for draft in own or drafts:
                    await draft.restage()
        if not own:
            self._retire(target.path, replaced)
            if screens:
                self._removed(source.path, moved)
            else:
                self._repoint_open_files(source.path, target.path)
        mount.tree.detach(*old)
        mount.tree.unlink(*new)
        new[0].absent.pop(new[1], None)
        if moved is not None and mount.nodes.by_ino.get(moved.ino) is moved:
            mount.tree.link(*new, moved)
            self._rehome(*new, moved)

    def _unpublished_only(self, path: Path, drafts: list[Draft], thread: int) -> list[Draft]:
        """The caller's own drafts, if the name has no value yet: there is nothing to move but they."""
        own = [
            draft for draft in drafts if draft.is_new and draft.is_unpublished and draft.is_held_by(thread)
        ]
        current = self._mount.volume.stat(path) if own else None
        return own if current is None or not current.size else []

    async def _drop_claim(self, source: Path, target: Place, how: Rename) -> None:
        if target.exclusive:
            create = self._mount.publisher.open_in_place
            await attempt(lambda: create(target.path, create=0o600, exclusive=True).close())
        elif how is Rename.NO_REPLACE:
            IfAbsent().check(target.path, self._mount.volume.stat(target.path))
        with contextlib.suppress(NotFound):
            await attempt(lambda: self._mount.publisher.remove(source))

    def _repoint_open_files(self, source: Path, target: Path) -> None:
        def moved(path: Path) -> Path:
            return target + path[len(source) :] if is_within(path, source) else path

        for path, drafts in list(self._mount.drafts.items()):
            for draft in list(drafts) if moved(path) != path else ():
                draft.move(moved(path), draft.name)
        for handle in self._mount.handles.values():
            if isinstance(handle, AppendHandle) and handle.appender.path is not None:
                handle.appender.path = moved(handle.appender.path)
            if isinstance(node := handle.node, FileNode) and moved(node.path) != node.path:
                self._move_node(node, moved(node.path))

    def _move_node(self, node: FileNode, path: Path) -> None:
        tree, by_path = self._mount.tree, self._mount.nodes.by_path
        if by_path.get(node.path) is node:
            del by_path[node.path]
            tree.retire(path)
            by_path[path] = node
        node.path = path

    def _rehome(self, parent: DirectoryNode, name: str, node: Node) -> None:
        """The kernel has moved this inode and all below it, so they keep their numbers at their new paths."""
        tree = self._mount.tree
        entry = tree.ask(parent, name)
        if isinstance(node, DirectoryNode) and isinstance(entry, Directory):
            tree.folders.release(node)
            node.directory, node.listing = entry, None
            if node.watched is not None:
                if entry.mirror is not None:
                    tree.activate(node)
                for child_name, child in list(node.children.items()):
                    self._rehome(node, child_name, child)
                for absent in list(node.absent):
                    tree.correct(node, absent, tree.ask(node, absent))
        elif isinstance(node, FileNode) and isinstance(entry, File) and node.is_version(entry.stat):
            if node.path != entry.path:
                self._move_node(node, entry.path)
            node.access = entry.access
            for other in node.names:
                if other != (parent, name):
                    tree.mark_misnamed(node)
                    tree.correct(*other, None)
        tree.correct(parent, name, entry)
