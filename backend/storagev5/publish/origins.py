"""Whether a file is kept goes by its name, and a rename changes names. This remembers what they were."""

import json
import re
import time
from typing import NamedTuple

from storagev5.errors import TooLarge
from storagev5.keys.classify import ROOT_SECRETS
from storagev5.keys.layout import Layout
from storagev5.keys.parsing import SHAPES_BY_TOP
from storagev5.publish.files import lasting_id, read_if_present, write_private
from storagev5.volumes.protocol import PRIVATE, Path, Stat, Volume, is_outside

ORIGINS: Path = (*PRIVATE, "origins.json")
_REMEMBERED = 1024
_SECRET_SAMPLES = (".credentials.json", "1.lock", ".env", "control.key", "a.key")
KNOWN_NAMES = (*SHAPES_BY_TOP, *ROOT_SECRETS, *_SECRET_SAMPLES, ".claude.json")
_KEY_FILES = re.compile(r"\.env|control\.key|[0-9]+\.[0-9a-f]{64}\.key")


class Move(NamedTuple):
    directory: Path
    origin: Path
    time_ns: int


class Origins(NamedTuple):
    moves: tuple[Move, ...] = ()
    """Directories of kept files that now have a name under which nothing is kept. Newest last."""
    secrets: tuple[str, ...] = ()
    """Fingerprints of credentials that now have another name."""

    def origin(self, path: Path) -> tuple[Path, int]:
        """The name that a file had before its directory was renamed, and until when."""
        for directory, origin, time_ns in reversed(self.moves):
            if path[: len(directory)] == directory:
                return origin + path[len(directory) :], time_ns
        return path, 0

    def copied(self, source: Path, target: Path, *, uncovers: bool) -> "Origins":
        """For a rename that is about to happen. The source's notes stay, in case it does not."""
        added = [Move(target, source, time.time_ns())] if uncovers else []
        for directory, origin, time_ns in self.moves:
            if directory[: len(source)] == source:
                added.append(Move(target + directory[len(source) :], origin, time_ns))
            elif source[: len(directory)] == directory:
                added.append(Move(target, origin + source[len(directory) :], time_ns))
        return self._replace(moves=(*self.moves, *(move for move in added if move.directory != move.origin)))

    def without(self, directory: Path) -> "Origins":
        moves = (move for move in self.moves if move.directory[: len(directory)] != directory)
        return self._replace(moves=tuple(moves))

    def with_secrets(self, files: list[Stat]) -> "Origins":
        return self._replace(secrets=tuple(dict.fromkeys((*self.secrets, *map(fingerprint, files)))))


def fingerprint(found: Stat) -> str:
    return f"{lasting_id(found):x}-{found.size:x}-{found.mtime_ns:x}"


def read_origins(volume: Volume) -> Origins:
    try:
        fields = json.loads(read_if_present(volume, ORIGINS) or b"{}")
        moves = [Move(_path(now), _path(before), int(when)) for now, before, when in fields.get("moves", ())]
        return Origins(tuple(moves), tuple(map(str, fields.get("secrets", ()))))
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError, TooLarge):
        return Origins()


def _path(segments: list[str]) -> Path:
    if not segments or not all(type(segment) is str and segment for segment in segments):
        raise ValueError("no path")
    return tuple(segments)


def write_origins(volume: Volume, origins: Origins) -> None:
    fields = {"moves": origins.moves[-_REMEMBERED:], "secrets": origins.secrets[-_REMEMBERED:]}
    write_private(volume, ORIGINS, json.dumps(fields).encode())


def has_secret_name(layout: Layout, name: str) -> bool:
    """Wherever it lies, as when a copy of the root is put among the skills."""
    return _KEY_FILES.fullmatch(name) is not None or layout.traits((name,)).secret


def may_hold_secrets(layout: Layout, directory: Path) -> bool:
    return any(layout.traits((*directory, name)).secret for name in _SECRET_SAMPLES)


def matters_to_undo(layout: Layout, directory: Path) -> bool:
    """Spares a walk through a directory that can hold neither kept files nor credentials."""
    return (
        is_outside(directory)
        or directory[0] in (".claude", "channels", "hooks")
        or any(shape.kept for shape in SHAPES_BY_TOP.get(directory[0], ()))
        or may_hold_secrets(layout, directory)
    )
