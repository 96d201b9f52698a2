"""The `user.statefs.*` attributes. None is listed, so `cp -a` copies none."""

import errno
import json
import os

import pyfuse3

from fusefs.kernel.context import Mount
from fusefs.kernel.errnos import refusals
from fusefs.kernel.names import decode, encode
from fusefs.kernel.nodes import DirectoryNode, FileNode, Node
from fusefs.kernel.reports import STATUS_XATTR
from storagev5.errors import InvalidArgument
from storagev5.publish.preconditions import IfMatch
from storagev5.volumes.disk.volume import DiskVolume
from storagev5.volumes.roots import ROOT_XATTR, Root, is_url

_IF_MATCH = "user.statefs.ifMatch"


def get_xattr(mount: Mount, node: Node, name: bytes, ctx: pyfuse3.RequestContext) -> bytes:
    value = None
    if name.startswith(b"user.statefs."):
        if isinstance(node, FileNode):
            value = _of_file(mount, node, decode(name))
        elif isinstance(node, DirectoryNode):
            value = _of_mount(mount, decode(name), ctx)
    if value is None:
        raise pyfuse3.FUSEError(pyfuse3.ENOATTR)
    return encode(value)


def _of_file(mount: Mount, node: FileNode, name: str) -> str | None:
    if name == "user.statefs.key":
        return None if mount.options.confined else mount.layout.mount_path_of(node.path)
    if name == "user.statefs.publish":
        return str(mount.layout.traits(node.path).discipline)
    if name == _IF_MATCH:
        return node.draft.if_match.version if node.draft and node.draft.if_match else None
    if name != "user.statefs.version":
        return None
    # With a descriptor open, the version must be that of its bytes, or a conditional write would lose one.
    file = next((handle.file for handle in node.handles if handle.file is not None), None)
    found = mount.volume.stat(node.path) if file is None else file.stat()
    return found and found.version


def _of_mount(mount: Mount, name: str, ctx: pyfuse3.RequestContext) -> str | None:
    options = mount.options
    if name == "user.statefs.helper":
        return str(ctx.pid) if ctx.pid == mount.events.helper_pid else None
    if ctx.uid not in (0, os.geteuid()):
        return None
    if name == ROOT_XATTR and not options.confined:
        return json.dumps(_root_for_others(mount))
    if name == STATUS_XATTR:
        status = {"pid": os.getpid(), "view": options.view_name, "readOnly": options.read_only}
        if not options.confined:
            status |= {"root": mount.volume.name, "refusals": list(refusals)[-20:]}
        return json.dumps(status)
    return None


def _root_for_others(mount: Mount) -> Root:
    root = mount.options.root
    if is_url(root.location):
        return Root(mount.volume.name, via=root.via)
    if mount.options.covers_root and isinstance(mount.volume, DiskVolume):
        return root._replace(via=f"/proc/{os.getpid()}/fd/{mount.volume.root_fd}")
    return root


def set_xattr(node: Node, name: bytes, value: bytes) -> None:
    if decode(name) != _IF_MATCH:
        raise pyfuse3.FUSEError(errno.ENOTSUP)
    if not isinstance(node, FileNode) or node.draft is None:
        raise InvalidArgument(f"{_IF_MATCH}: set it on a descriptor that is open for an atomic write")
    node.draft.if_match = IfMatch(decode(value).strip())
