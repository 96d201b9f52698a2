"""Files whose bytes a view computes. They are rendered for `stat` and `open`, never for a listing."""

import os

from pyfuse3 import FileInfo

from fusefs.kernel.appends import GeneratedAppendHandle
from fusefs.kernel.context import Mount
from fusefs.kernel.handles import SnapshotHandle
from fusefs.kernel.invalidations import invalidate_attributes
from fusefs.kernel.nodes import GeneratedNode, set_size
from fusefs.kernel.opening import register
from fusefs.kernel.retries import Retries, Retry
from fusefs.kernel.waiting import in_thread
from storagev5.errors import ReadOnly
from storagev5.volumes.protocol import signature


def _snapshot(node: GeneratedNode) -> bytes | None:
    return next((handle.content for handle in node.handles if isinstance(handle, SnapshotHandle)), None)


async def render(node: GeneratedNode) -> bytes:
    """Everyone who has the inode open reads the same bytes, since they share its size."""
    content = _snapshot(node)
    if content is None:
        rendered = await in_thread(node.entry.render)
        content = _snapshot(node) or rendered
    if node.attrs.st_size != len(content):
        set_size(node.attrs, len(content))
        invalidate_attributes(node)
    node.measured = True
    return content


async def open_generated(
    mount: Mount, retries: Retries, node: GeneratedNode, flags: int, thread: int, may_retry: bool
) -> FileInfo:
    if flags & (os.O_ACCMODE | os.O_TRUNC):
        append = node.entry.append
        if mount.options.read_only or append is None or flags & (os.O_APPEND | os.O_TRUNC) != os.O_APPEND:
            name = node.names[0][1] if node.names else "this file"
            raise ReadOnly(f"{name}: {'can only be appended to' if append else 'is read-only'}")
        content = await render(node) if flags & os.O_RDWR else b""
        return register(mount, GeneratedAppendHandle(node, append, content, thread), direct_io=True)
    if may_retry and _is_outdated(mount, node):
        raise retries.request(thread, Retry(()))
    return register(mount, SnapshotHandle(node, await render(node)))


def _is_outdated(mount: Mount, node: GeneratedNode) -> bool:
    if not node.names:
        return True
    parent, name = node.names[0]
    if parent.directory.slow:
        return False
    entry = mount.tree.ask(parent, name)
    return entry is None or signature(entry.stat) != node.signature
