"""Where the working files of a namespace directory lie, and how a listing finds them."""

from collections.abc import Iterator

from storagev5.keys.folders import Cursor, Folder
from storagev5.keys.parsing import from_disk
from storagev5.keys.rules import segment_fault
from storagev5.keys.shapes import CONFIG_HOME, PROJECT, Part, Segments, path_fault
from storagev5.keys.survey import Survey
from storagev5.keys.working import (
    LOCK,
    WORKING_HOME,
    decorations,
    has_only_a_random_suffix,
    is_anonymous,
    served_names,
)


def working_file(folder: Folder, name: str) -> Segments | None:
    """The disk path of a file whose name is no key. None if it is no working name here either."""
    if not folder.leaves or segment_fault(name):
        return None
    beside = _beside_real_file(folder, name)
    if beside is None:
        if not (is_anonymous(name) or any(folder.key(served) for served in served_names(name))):
            return None
        if folder.backing and folder.is_exclusive:
            beside = (*folder.backing, name)
    elif beside[0] in (CONFIG_HOME, PROJECT) and has_only_a_random_suffix(name):
        beside = None
    if beside is None or path_fault(beside) or from_disk(beside):
        return (*WORKING_HOME, *folder.segments, name)
    return beside


def lock_directory(folder: Folder, name: str) -> Segments | None:
    """The disk path of a directory whose name is no scope. None if it is no lock here either."""
    if not name.endswith(LOCK) or not folder.leaves or segment_fault(name):
        return None
    if is_anonymous(name) and folder.backing and folder.is_exclusive:
        return (*folder.backing, name)
    beside = _beside_real_file(folder, name)
    return None if beside is None or path_fault(beside) else beside


def _beside_real_file(folder: Folder, name: str) -> Segments | None:
    for way in decorations(name):
        if key := folder.key(way.base):
            *directory, real_name = key.disk
            return (*directory, way.around(real_name))
    return None


def working_names(cursor: Cursor, disk_part: Part, disk_name: str) -> Iterator[str]:
    """What an entry of the directory of the real files may be called here, if it is a working file."""
    for way in decorations(disk_name):
        if base := cursor.mount_name(disk_part, way.base):
            yield way.around(base)
        elif way.prefix == "." and cursor.mount_name(disk_part, "." + way.base):
            yield disk_name
    if is_anonymous(disk_name):
        yield disk_name


def working_candidates(folder: Folder, survey: Survey, listed: set[str]) -> set[str]:
    """The working names that the folder may hold, short of those in directories that are not scanned."""
    names = set(survey.scan(WORKING_HOME + folder.segments))
    for cursor, home, below in folder.routes:
        if not cursor.at_leaf:
            continue
        if len(below) > 1 or home[:1] in ((CONFIG_HOME,), (PROJECT,)):
            names.update(name + LOCK for name in survey.candidates(folder))
        else:
            for disk_name in survey.scan(home).keys() - listed:
                names.update(working_names(cursor, below[0], disk_name))
    return names
