"""The terms in which a namespace is declared: path patterns, rules, and the shapes of its keys."""

import enum
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from storagev5.keys.rules import length_fault, quote, segment_fault
from storagev5.keys.traits import Discipline
from storagev5.limits import MAX_PATH_SEGMENTS

Segments = tuple[str, ...]
Values = dict[str, Any]
"""By field name: a string, or the segments of a relative path."""

CONFIG_HOME = "<config>"
"""Starts a disk pattern that lies in the directory of `.claude.json`."""
PROJECT = "<project>"
"""With the project key after it, starts a disk pattern that lies in a project's own directory."""

_FIELD = re.compile(r"\{(\w+)\+?\}")


def camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)


class Part:
    """One step of a pattern: `text`, `before{field}after`, or `{field+}` for one or more segments."""

    def __init__(self, text: str) -> None:
        pieces = _FIELD.split(text)
        self.text = text
        self.fields = tuple(pieces[1::2])
        self.repeats = text.endswith("+}")
        self._before, self._after = pieces[0], pieces[-1]
        self._between = pieces[2] if len(self.fields) == 2 else ""

    def bind(self, name: str, values: Values) -> bool:
        """Whether one segment fits. If so, its fields are added to `values`."""
        if not self.fields:
            return name == self.text
        end = len(name) - len(self._after)
        if end < len(self._before) or not (name.endswith(self._after) and name.startswith(self._before)):
            return False
        inner = name[len(self._before) : end]
        if self.repeats:
            values[self.fields[0]] = (*values.get(self.fields[0], ()), inner)
        elif not self._between:
            values[self.fields[0]] = inner
        elif self._between in inner:
            values[self.fields[0]], _, values[self.fields[1]] = inner.rpartition(self._between)
        else:
            return False
        return True

    def fill(self, values: Values) -> Segments:
        if self.repeats:
            return tuple(values.get(self.fields[0], ()))
        return (self.text.format_map(values) if self.fields else self.text,)


class Pattern:
    def __init__(self, text: str) -> None:
        self.text = text
        self.parts = tuple(Part(step) for step in text.split("/"))
        self.fields = tuple(name for part in self.parts for name in part.fields)
        self._repeats = any(part.repeats for part in self.parts)

    def match(self, segments: Segments) -> Values | None:
        spare = len(segments) - len(self.parts)
        if spare < 0 or (spare and not self._repeats):
            return None
        values: Values = {}
        position = 0
        for part in self.parts:
            if part.repeats:
                values[part.fields[0]] = segments[position : position + spare + 1]
                position += spare
            elif not part.bind(segments[position], values):
                return None
            position += 1
        return values

    def match_directory(self, segments: Segments) -> Values | None:
        """The fields that a directory fixes, if paths of this pattern can lie below it."""
        values: Values = {}
        for position, (part, name) in enumerate(zip(self.parts, segments, strict=False)):
            if part.repeats:
                return values | {part.fields[0]: segments[position:]}
            if not part.bind(name, values):
                return None
        return values if len(segments) < len(self.parts) else None

    def fill(self, values: Values) -> Segments:
        segments: Segments = ()
        for part in self.parts:
            segments += part.fill(values)
        return segments


class Rule(NamedTuple):
    """Checked as soon as its field is known, so also for a directory."""

    field: str
    text: str
    """Ends the sentence that starts with the field's name."""
    holds: Callable[[Values], object]


def matching(name: str, pattern: str, text: str) -> Rule:
    compiled = re.compile(pattern, re.DOTALL)
    return Rule(name, text, lambda values: compiled.fullmatch(values[name]))


def excluding(name: str, pattern: str, text: str) -> Rule:
    """Of a relative path, the pattern sees the segments joined by slashes."""
    compiled = re.compile(pattern, re.DOTALL)
    return Rule(name, text, lambda values: not compiled.fullmatch(_joined(values[name])))


def _joined(value: str | Segments) -> str:
    return value if isinstance(value, str) else "/".join(value)


class Kind(enum.StrEnum):
    VALUE = "value"
    STREAM = "stream"
    TREE = "tree"


@dataclass(eq=False)
class Shape:
    """One form of a namespace's keys."""

    mount_text: str
    disk_text: str
    fixed: Mapping[str, str | bool] = field(default_factory=dict)
    """The fields that all keys of this shape share."""
    rules: Sequence[Rule] = ()
    kind: Kind = Kind.VALUE
    discipline: Discipline = Discipline.ATOMIC
    in_place: str | None = None
    """A regular expression for the disk paths that are written in place all the same."""
    secret: str | None = None
    """A regular expression for the disk paths that hold credentials."""
    kept: bool = False
    checkpoint: bool = False
    unconfirmed: bool = False
    """The disk path is reported in public, but was not seen on a disk."""
    namespace: str = field(init=False)

    @cached_property
    def mount(self) -> Pattern:
        return Pattern(self.mount_text)

    @cached_property
    def disk(self) -> Pattern:
        return Pattern(self.disk_text)

    @cached_property
    def fields(self) -> frozenset[str]:
        return frozenset((*self.fixed, *self.mount.fields))

    @cached_property
    def folded(self) -> bool:
        """A directory's name in the mount is part of the file's name on disk."""
        return not set(self.disk.parts[-1].fields) <= set(self.mount.parts[-1].fields)

    @property
    def label(self) -> str:
        return readable(self.mount_text)

    def fault(self, values: Values) -> str | None:
        """The first rule that these fields break. They may be only some of the shape's."""
        for name, value in values.items():
            for segment in (value,) if isinstance(value, str) else value:
                if fault := segment_fault(segment):
                    return f"{camel_case(name)} {quote(segment)} {fault}"
        return self.own_fault(values)

    def own_fault(self, values: Values) -> str | None:
        for rule in self.rules:
            if rule.field in values and not rule.holds(values):
                return f"{camel_case(rule.field)} {quote(_joined(values[rule.field]))} {rule.text}"
        return None

    def key_fault(self, values: Values) -> str | None:
        """`fault` for a whole key, whose two paths must also fit a filesystem."""
        if fault := self.fault(values):
            return fault
        return path_fault(self.disk.fill(values)) or path_fault(self.mount.parts[-1].fill(values))


def path_fault(segments: Segments) -> str | None:
    if len(segments) > MAX_PATH_SEGMENTS:
        return f"the path has more than {MAX_PATH_SEGMENTS} segments"
    if segments and (fault := length_fault(segments[-1])):
        return f"with its suffix, the name {quote(segments[-1])} {fault}"
    return None


def readable(pattern: str) -> str:
    return _FIELD.sub(lambda found: f"<{camel_case(found[1])}>", pattern)


class ScopeRule(NamedTuple):
    directories: str
    """A regular expression for the directories of the mount that are no scopes."""
    text: str


class Namespace:
    def __init__(
        self, name: str, holds: str, *shapes: Shape, sensitivity: str, scope_rule: ScopeRule | None = None
    ) -> None:
        self.name = name
        self.holds = holds
        self.shapes = shapes
        self.sensitivity = sensitivity
        self.scope_rule = scope_rule
        for shape in shapes:
            shape.namespace = name
