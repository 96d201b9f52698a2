"""Where keys lie on one volume. Thread-safe, and free of pydantic so that the mount starts fast."""

from collections.abc import Iterator
from operator import itemgetter
from typing import TYPE_CHECKING

from storagev5.errors import InvalidKey, NotFound, SymlinkRefused
from storagev5.keys.anchors import Anchors
from storagev5.keys.classify import is_secret, traits_of
from storagev5.keys.declarations import NAMESPACES
from storagev5.keys.folders import Folder, folder_at, reaches
from storagev5.keys.parsing import from_disk, from_mount_path
from storagev5.keys.rules import quote
from storagev5.keys.scopes import Scope
from storagev5.keys.shapes import PROJECT, Segments
from storagev5.keys.survey import Blocked, Branch, Found, Leaf, Survey
from storagev5.keys.traits import Discipline, Traits
from storagev5.keys.working import WORKING_HOME, served_names
from storagev5.volumes.protocol import PRIVATE, Path, Stat, Volume, show

if TYPE_CHECKING:
    from storagev5.keys.models import Key

SANDBOXES: Path = (*PRIVATE, "sandboxes")

Listed = tuple[str, Path, Stat]
"""A key's mount path, its volume path, and what lies there: a file, or a link or FIFO in its place."""


def link_refusal(path: Path) -> SymlinkRefused:
    return SymlinkRefused(
        f"{quote(show(path))} is a symlink, which statefs does not follow; "
        "allow its target's directory with --follow-links DIR"
    )


class Layout:
    """A scope given as a string may be any directory of the mount, also `cache` or `log/debug/runs`."""

    def __init__(self, volume: Volume) -> None:
        self.volume = volume
        self.anchors = Anchors(volume)
        self.global_config = self.anchors.global_config
        self.also_kept: tuple[str, ...] = ()
        """Namespaces that keep earlier versions only when changed by way of this layout."""

    def locate(self, key: "Key | str") -> Path:
        return self.anchors.to_volume(from_mount_path(str(key)).disk)

    def mount_path_of(self, path: Path) -> str | None:
        parsed = from_disk(self.anchors.from_volume(path))
        return parsed.mount_path if parsed else None

    def traits(self, path: Path) -> Traits:
        if path[:2] == SANDBOXES and len(path) > 4 and path[3] == "root":
            # A sandbox's copy of the global config must not reach the host's recovery copies.
            return self.traits(path[4:])._replace(kept=False, global_config=False)
        if path[:2] == WORKING_HOME:
            return Traits(None, Discipline.IN_PLACE, working=True, secret=_serves_secret(path[2:]))
        traits = traits_of(self.anchors.from_volume(path) or ("", *path))
        return traits._replace(kept=not traits.working) if traits.namespace in self.also_kept else traits

    def walk(self, scope: Scope | str, after: str | None = None) -> Iterator[Listed]:
        """The keys of a scope, ordered by the segments of their mount paths, from just past `after`."""
        mark = tuple(after.split("/")) if after else ()
        for folder in self._existing(scope):
            yield from self._walk(folder, mark)

    def children(self, scope: Scope | str) -> Iterator[Listed | Scope]:
        """The keys and scopes directly in a scope, in order. Directories that are no scopes are entered."""
        for folder in self._existing(scope):
            if str(scope) or folder.scope_fault:
                yield from self._children(folder)
            else:
                yield Scope(folder.mount_path)

    def directories(self, scope: Scope | str) -> list[Path]:
        """The volume directories, present or not, in or under which the scope's keys lie.

        `may_hold` says which of their subdirectories matter. Projects come and go with `global_config`.
        """
        homes: list[Segments] = []
        for cursor in (cursor for folder in _folders(scope) for cursor in folder.cursors):
            home, below = cursor.divide()
            if home == (PROJECT,):
                keys = self.anchors.projects.unambiguous().values()
                homes += [(PROJECT, key, below[1].text) for key in keys]
            else:
                homes.append(home)
        return list(dict.fromkeys(self.anchors.to_volume(home) for home in homes))

    def may_hold(self, scope: Scope | str, directory: Path) -> bool:
        """Whether a key of the scope can lie in or under a volume directory."""
        cursors = [cursor for folder in _folders(scope) for cursor in folder.cursors]
        if directory == self.anchors.config_home and any(
            cursor.shape.discipline is Discipline.FOLLOW_ATOMIC for cursor in cursors
        ):
            return True
        segments = self.anchors.from_volume(directory)
        if directory and not segments:
            return False
        return any(reaches(cursor.shape, segments, cursor.values) for cursor in cursors)

    def _existing(self, scope: Scope | str) -> Iterator[Folder]:
        for folder in _folders(scope):
            found = Survey(self.anchors, self.volume).branch(folder)
            if isinstance(found, Blocked) and str(scope):
                raise link_refusal(found.path)
            if found:
                yield folder

    def _survey(self, folder: Folder, parents: Survey | None) -> Survey:
        """Directories that are folded into one on disk share one scan of it."""
        return parents if parents and folder.is_implied else Survey(self.anchors, self.volume)

    def _walk(self, folder: Folder, mark: Segments, parents: Survey | None = None) -> Iterator[Listed]:
        if folder.segments < mark[: len(folder.segments)]:
            return
        above, survey = folder.mount_path, self._survey(folder, parents)
        for name, found in _in_order(survey, folder):
            if isinstance(found, Branch):
                yield from self._walk(found.folder, mark, survey)
            elif isinstance(found, Leaf) and (not mark or (*folder.segments, name) > mark):
                yield f"{above}/{name}", found.path, found.stat

    def _children(self, folder: Folder, parents: Survey | None = None) -> Iterator[Listed | Scope]:
        survey = self._survey(folder, parents)
        for name, found in _in_order(survey, folder):
            if isinstance(found, Leaf):
                yield f"{folder.mount_path}/{name}", found.path, found.stat
            elif isinstance(found, Branch) and found.folder.scope_fault:
                yield from self._children(found.folder, survey)
            elif folder.child(name):
                yield Scope(f"{folder.mount_path}/{name}")


def _in_order(survey: Survey, folder: Folder) -> list[tuple[str, Found]]:
    try:
        return sorted(survey.contents(folder).items(), key=itemgetter(0))
    except NotFound:
        return []


def _folders(scope: Scope | str) -> list[Folder]:
    mount_path = str(scope).removesuffix("/")
    return [folder_at(name) for name in ([mount_path] if mount_path else sorted(NAMESPACES))]


def _serves_secret(mount_segments: Segments) -> bool:
    """Whether a working file that lies apart from its real file may hold a credential."""
    try:
        folder = folder_at("/".join(mount_segments[:-1]))
    except InvalidKey:
        return False
    keys = [key for name in served_names(mount_segments[-1]) if (key := folder.key(name))]
    if keys:
        return any(is_secret(key.disk) for key in keys)
    return any(cursor.shape.secret for cursor in folder.leaves)
