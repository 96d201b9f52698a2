"""From a mount path, a disk path or a key's fields to the one shape that fits."""

from functools import lru_cache
from typing import NamedTuple

from storagev5.errors import InvalidKey
from storagev5.keys.declarations import NAMESPACES
from storagev5.keys.rules import quote
from storagev5.keys.shapes import Namespace, Segments, Shape, Values, camel_case

_MOST_FORMS_SHOWN = 6

SHAPES_BY_TOP: dict[str, list[Shape]] = {}
"""By the first segment of the disk pattern."""
for _namespace in NAMESPACES.values():
    for _shape in _namespace.shapes:
        SHAPES_BY_TOP.setdefault(_shape.disk_text.partition("/")[0], []).append(_shape)


class Parsed(NamedTuple):
    """A valid key, without the cost of a model."""

    shape: Shape
    values: Values

    @property
    def mount_path(self) -> str:
        return "/".join((self.shape.namespace, *self.shape.mount.fill(self.values)))

    @property
    def disk(self) -> Segments:
        """Still starts with `<config>` or `<project>` where the pattern does."""
        return self.shape.disk.fill(self.values)


def namespace_named(name: str) -> Namespace:
    if name not in NAMESPACES:
        raise InvalidKey(f"{quote(name)} is no namespace; use one of {', '.join(NAMESPACES)}")
    return NAMESPACES[name]


def alternatives(forms: list[str]) -> str:
    forms = list(dict.fromkeys(forms))
    if len(forms) > _MOST_FORMS_SHOWN:
        forms = [*forms[: _MOST_FORMS_SHOWN - 2], "...", forms[-1]]
    return " or ".join(forms)


@lru_cache(maxsize=1024)
def from_mount_path(mount_path: str) -> Parsed:
    name, *below = mount_path.split("/")
    if name not in NAMESPACES and (meant := from_disk(tuple(mount_path.split(".claude/", 1)[-1].split("/")))):
        raise InvalidKey(f"{quote(mount_path)} is a path on the disk; its key is {quote(meant.mount_path)}")
    shapes = namespace_named(name).shapes
    segments = tuple(below)
    fault = None
    for shape in shapes:
        if (values := shape.mount.match(segments)) is not None:
            if (broken := shape.key_fault(values)) is None:
                return Parsed(shape, values)
            fault = fault or broken
    fault = fault or f"a key under {name}/ is {alternatives([shape.label for shape in shapes])}"
    raise InvalidKey(f"{quote(mount_path)} is no key: {fault}")


def from_disk(segments: Segments) -> Parsed | None:
    for shape in SHAPES_BY_TOP.get(segments[0], ()) if segments else ():
        if (values := shape.disk.match(segments)) is not None and shape.key_fault(values) is None:
            return Parsed(shape, values)
    return None


def from_fields(name: str, fields: Values) -> Parsed:
    """`fields` holds only those that are set."""
    shapes = namespace_named(name).shapes
    fault = None
    for shape in shapes:
        if fields.keys() == shape.fields and shape.fixed.items() <= fields.items():
            values = {field: fields[field] for field in shape.mount.fields}
            if (broken := shape.key_fault(values)) is None:
                return Parsed(shape, values)
            fault = fault or broken
    if fault is None:
        given = ", ".join(f"{camel_case(field)}={quote(str(value))}" for field, value in fields.items())
        fault = f"it takes {alternatives([_fields_of(shape) for shape in shapes])}, not ({given})"
    raise InvalidKey(f"bad {name} key: {fault}")


def _fields_of(shape: Shape) -> str:
    fixed = [f"{camel_case(name)}={value}" for name, value in shape.fixed.items()]
    return f"({', '.join([*fixed, *map(camel_case, shape.mount.fields)])})"
