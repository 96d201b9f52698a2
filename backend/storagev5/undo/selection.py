"""Which earlier versions a KEY or SCOPE means.

A file with no key goes by its path in the legacy view, `.claude/...`, or outside the root by its host path.
"""

import os

from storagev5.errors import InvalidKey, NotFound
from storagev5.keys.folders import folder_at
from storagev5.keys.layout import Layout
from storagev5.keys.parsing import from_mount_path
from storagev5.keys.rules import quote
from storagev5.publish.publisher import Publisher
from storagev5.publish.version_names import Version
from storagev5.volumes.protocol import Path, is_outside, show

_LEGACY = ".claude"


def plain_name(layout: Layout, path: Path) -> str:
    if path == layout.global_config:
        return f"{_LEGACY}/{path[-1]}"
    return show(path) if is_outside(path) else f"{_LEGACY}/{show(path)}"


def name_of(layout: Layout, path: Path) -> str:
    return layout.mount_path_of(path) or plain_name(layout, path)


class Selection:
    """In a free-form tree one text can be a key and a scope. A final slash makes it a scope."""

    def __init__(self, publisher: Publisher, target: object = None) -> None:
        text = "" if target is None else _from_host_path(publisher, str(target))
        self.target = text.removesuffix("/") or text
        self._layout = publisher.layout
        self._is_plain = text.partition("/")[0] in (_LEGACY, "")
        if not self._is_plain:
            _check(self.target)
        self.everything = publisher.versions.all()
        names = {path: self._name(path) for path in {version.path for version in self.everything}}
        below = self.target.removesuffix("/") + "/"
        self.at = [] if text.endswith("/") else [v for v in self.everything if names[v.path] == self.target]
        self.under = [v for v in self.everything if not text or names[v.path].startswith(below)]

    def _name(self, path: Path) -> str:
        return (plain_name if self._is_plain else name_of)(self._layout, path)

    @property
    def versions(self) -> list[Version]:
        """Newest first."""
        return sorted(self.at + self.under, reverse=True) if self.at else self.under

    def of_sessions(self, transcripts: list[Version]) -> list[Version]:
        """Sidecars and subagents' transcripts lie in a directory named as their session's transcript."""
        sessions = {
            (*path[:2], path[2].removesuffix(".jsonl"))
            for path in {version.path for version in transcripts}
            if len(path) == 3 and self._layout.traits(path).namespace == "transcript"
        }
        return [v for v in self.everything if v.path[:3] in sessions and v.path[2] != "memory"]

    def with_id(self, version_id: str) -> Version:
        for version in self.versions:
            if version.id == version_id:
                return version
        of = f" of {quote(self.target)}" if self.target else ""
        raise NotFound(f"there is no version {quote(version_id)}{of}; `statefs versions` lists the ids")


def _from_host_path(publisher: Publisher, text: str) -> str:
    """A user who misses a file knows it as `~/.claude/projects/...`."""
    if text.startswith("/"):
        root, config = publisher.volume.name, publisher.layout.global_config
        for host in (os.path.normpath(text), os.path.realpath(text)):
            if host == show(config):
                return plain_name(publisher.layout, config)
            if f"{host}/".startswith(f"{root}/"):
                return _LEGACY + host.removeprefix(root) + "/" * text.endswith("/")
    return text


def _check(target: str) -> None:
    try:
        from_mount_path(target)
    except InvalidKey as no_key:
        try:
            folder_at(target)
        except InvalidKey:
            raise no_key from None
