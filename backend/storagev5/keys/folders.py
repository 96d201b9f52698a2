"""The directories of the namespaces as patterns: which names each can hold, and where those lie."""

import re
from functools import cached_property, lru_cache
from typing import NamedTuple

from storagev5.errors import InvalidKey
from storagev5.keys.declarations import NAMESPACES
from storagev5.keys.parsing import SHAPES_BY_TOP, Parsed, alternatives, namespace_named
from storagev5.keys.rules import length_fault, quote, segment_fault
from storagev5.keys.shapes import Part, Segments, Shape, Values, path_fault, readable


class Cursor(NamedTuple):
    """How far a directory's path has come through one shape."""

    shape: Shape
    position: int
    values: Values

    @property
    def part(self) -> Part:
        return self.shape.mount.parts[self.position]

    @property
    def at_leaf(self) -> bool:
        return self.position == len(self.shape.mount.parts) - 1

    @property
    def remainder(self) -> str:
        """The pattern of what lies below the directory."""
        return "/".join(part.text for part in self.shape.mount.parts[self.position :])

    def divide(self) -> tuple[Segments, tuple[Part, ...]]:
        """The deepest disk directory that holds all its keys, and the parts that come below that."""
        parts = self.shape.disk.parts
        home: Segments = ()
        for index, part in enumerate(parts):
            if part is parts[-1] and not part.repeats:
                break
            if part.repeats and self.part.repeats:
                return home + part.fill(self.values), parts[index:]
            if not all(name in self.values for name in part.fields):
                return home, parts[index:]
            home += part.fill(self.values)
        return home, parts[-1:]

    def mount_name(self, disk_part: Part, disk_name: str) -> str | None:
        """The name in this directory that an entry of its disk directory points to, valid or not."""
        values: Values = {}
        if not disk_part.bind(disk_name, values):
            return None
        if disk_part.repeats:
            return disk_name
        if any(self.values.get(name, value) != value for name, value in values.items()):
            return None
        return self.part.fill(values)[0]

    def key_name(self, disk_part: Part, disk_name: str) -> str | None:
        """`mount_name` and `Folder.key` in one quick step, for a file that lies right in the home."""
        values, part = dict(self.values), self.part
        if not disk_part.bind(disk_name, values):
            return None
        if segment_fault(disk_name if part.repeats else values[part.fields[0]]) or self.shape.own_fault(
            values
        ):
            return None
        if part.text == disk_part.text:
            return disk_name
        name = part.fill(values)[0]
        return None if length_fault(name) else name


class Folder:
    """A directory that the namespaces can have. It says nothing of whether the volume has it."""

    def __init__(self, segments: Segments, cursors: list[Cursor]) -> None:
        self.segments = segments
        self.cursors = cursors

    @property
    def mount_path(self) -> str:
        return "/".join(self.segments)

    @cached_property
    def leaves(self) -> list[Cursor]:
        return [cursor for cursor in self.cursors if cursor.at_leaf]

    @cached_property
    def branches(self) -> list[Cursor]:
        return [cursor for cursor in self.cursors if cursor.part.repeats or not cursor.at_leaf]

    @cached_property
    def routes(self) -> list[tuple[Cursor, Segments, tuple[Part, ...]]]:
        """Each cursor with its `divide`."""
        return [(cursor, *cursor.divide()) for cursor in self.cursors]

    @cached_property
    def homes(self) -> list[Segments]:
        """The disk directories under which its keys lie."""
        return list(dict.fromkeys(home for _, home, _ in self.routes))

    @cached_property
    def scope_fault(self) -> str | None:
        rule = NAMESPACES[self.segments[0]].scope_rule
        return rule.text if rule and re.fullmatch(rule.directories, self.mount_path, re.DOTALL) else None

    @cached_property
    def is_fixed(self) -> bool:
        """Always there, whatever the volume holds."""
        if len(self.segments) == 1:
            return True
        return any(not cursor.values for cursor in self.cursors) and self.scope_fault is None

    @cached_property
    def is_implied(self) -> bool:
        """It can hold keys without any directory of its own on disk."""
        return not self.is_fixed and any(cursor.shape.folded for cursor in self.cursors)

    @cached_property
    def backing(self) -> Segments | None:
        """The one disk directory that stands for it."""
        first = self.homes[0]
        if self.is_implied or not first or (first[0].startswith("<") and len(first) == 1):
            return None
        return first if all(home[: len(first)] == first for home in self.homes) else None

    @cached_property
    def is_exclusive(self) -> bool:
        """No key from elsewhere in the mount can lie under its disk directory."""
        if self.backing is None:
            return False
        own = {cursor.shape for cursor in self.cursors}
        return not any(
            shape not in own and reaches(shape, self.backing, {}) for shape in SHAPES_BY_TOP[self.backing[0]]
        )

    def key(self, name: str) -> Parsed | None:
        for shape, position, known in self.leaves:
            values = dict(known)
            if shape.mount.parts[position].bind(name, values) and shape.key_fault(values) is None:
                return Parsed(shape, values)
        return None

    def child(self, name: str) -> "Folder | None":
        if not self.branches or segment_fault(name):
            return None
        cursors = []
        for cursor in self.branches:
            shape, position, values = cursor.shape, cursor.position, dict(cursor.values)
            if not cursor.part.bind(name, values) or shape.own_fault(values):
                continue
            if not cursor.at_leaf:
                cursors.append(Cursor(shape, position + 1, values))
            if cursor.part.repeats:
                cursors.append(Cursor(shape, position, values))
        if not cursors or path_fault((*cursors[0].divide()[0], "")):
            return None
        return Folder((*self.segments, name), cursors)

    def why_not(self, name: str, *, is_directory: bool) -> str:
        """Why `name` can be no directory, or no key, here."""
        for cursor in self.branches if is_directory else self.leaves:
            values = dict(cursor.values)
            if cursor.part.bind(name, values):
                fault = cursor.shape.fault(values) if is_directory else cursor.shape.key_fault(values)
                return fault or "the path has too many segments"
        forms = [readable(cursor.remainder) for cursor in self.cursors]
        return f"{quote(self.mount_path + '/')} holds only {alternatives(forms)}"


def reaches(shape: Shape, directory: Segments, known: Values) -> bool:
    """Whether a key of this shape, with the fields that are known, can lie under a disk directory."""
    values = shape.disk.match_directory(directory)
    if values is None or shape.fault(values):
        return False
    return all(_agree(value, known[name]) for name, value in values.items() if name in known)


def _agree(one: str | Segments, other: str | Segments) -> bool:
    return one == other if isinstance(one, str) else one[: len(other)] == other[: len(one)]


@lru_cache(maxsize=1024)
def folder_at(mount_path: str) -> Folder:
    above, slash, name = mount_path.rpartition("/")
    if not slash:
        return Folder((name,), [Cursor(shape, 0, {}) for shape in namespace_named(name).shapes])
    if fault := path_fault((*mount_path.split("/"), "")[2:]):
        raise InvalidKey(f"{quote(mount_path)} is no scope: {fault}")
    parent = folder_at(above)
    if (folder := parent.child(name)) is None:
        raise InvalidKey(f"{quote(mount_path)} is no scope: {parent.why_not(name, is_directory=True)}")
    return folder
