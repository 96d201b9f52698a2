"""What the parts of one mount share."""

import contextlib
import itertools
from typing import TYPE_CHECKING

from fusefs.kernel.changes import Changes
from fusefs.kernel.events import Events
from fusefs.kernel.folders import Folders
from fusefs.kernel.moves import Moves
from fusefs.kernel.nodes import FileNode, Nodes
from fusefs.kernel.options import MountOptions
from fusefs.kernel.pruning import Pruner
from fusefs.kernel.spares import Spares
from fusefs.kernel.tree import Tree
from fusefs.views.tree import Access
from storagev5.errors import ReadOnly, StoreError
from storagev5.keys.layout import Layout
from storagev5.publish.publisher import Publisher
from storagev5.volumes.protocol import Path, Stat, Volume, show

if TYPE_CHECKING:
    import trio

    from fusefs.kernel.drafts import Draft
    from fusefs.kernel.handles import Handle


class Mount:
    def __init__(self, options: MountOptions, volume: Volume) -> None:
        self.options = options
        self.volume = volume
        self.layout = Layout(volume)
        self.publisher = Publisher(volume, self.layout)
        self._pruner = Pruner(options, volume, self.publisher.versions)
        self.watcher = volume.watch()
        self.nodes = Nodes(options.owner, options.mountpoint)
        self.tree = Tree(volume, Folders(self.watcher), self.nodes, options.view(self.publisher))
        self.events = Events(self.tree, options.mountpoint, unmount_on_death=options.covers_root)
        self.changes = Changes(volume, self.watcher, self.tree, self.events)
        self.spares = Spares(self.tree)
        self.handles: dict[int, Handle] = {}
        self.handle_numbers = itertools.count(1)
        self.drafts: dict[Path, list[Draft]] = {}
        self.moves = Moves()
        self.late_publishes: dict[Path, trio.Event] = {}
        """Publishes whose `close` has already returned. Whoever comes for the path waits."""
        self.is_stopping = False
        self.tree.root.directory.mounted(self._unlisted_bytes)

    def _unlisted_bytes(self) -> int:
        sizes = {}
        for handle in list(self.handles.values()):
            node, file = handle.node, handle.contents
            if file is not None and isinstance(node, FileNode):
                with contextlib.suppress(StoreError):
                    found, named = file.stat(), self.volume.stat(node.path)
                    if named is None or named.id != found.id:
                        sizes[found.id] = found.size
        return sum(sizes.values())

    def check_writable(self, path: Path, access: Access) -> None:
        if self.options.read_only or not access.writable:
            raise ReadOnly(f"{show(path)}: is read-only in this mount")

    def wrote_in_place(self, node: FileNode, result: Stat) -> None:
        if result.id == node.file_id:
            self.nodes.describe(node, result)
        self.changes.wrote(node.path, result)

    async def wait_for_late_publish(self, path: Path) -> None:
        if path in self.late_publishes:
            await self.late_publishes[path].wait()

    def close(self) -> None:
        self.events.close()
        self._pruner.close()
        self.watcher.close()
        self.tree.root.directory.unmounted()
