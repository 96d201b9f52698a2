"""Project keys, and the directories that they stand for."""

import os
import re
import threading
import unicodedata
from typing import NamedTuple

from storagev5.errors import NotFound, Refused, StoreError, raise_if_outage
from storagev5.keys.rules import quote
from storagev5.volumes.protocol import Path, Volume, is_outside, show

_LONGEST_PLAIN_KEY = 200
_BASE_36 = "0123456789abcdefghijklmnopqrstuvwxyz"
_OTHER = re.compile(r"[^A-Za-z0-9]")


class AmbiguousProject(Refused):
    """Two project directories have one key, so nobody can tell whose file is meant."""

    code = "ambiguous-project"


def project_key(directory: str | os.PathLike[str]) -> str:
    """The name under which the client files a project."""
    return encode_project(os.path.realpath(directory))


def encode_project(real_path: str) -> str:
    """`project_key` for a path that is already real, or is another machine's."""
    text = unicodedata.normalize("NFC", real_path)
    key = _OTHER.sub(lambda found: "--" if found[0] > "\uffff" else "-", text)
    if len(key) <= _LONGEST_PLAIN_KEY:
        return key
    encoded = text.encode("utf-16-le", "surrogatepass")
    digest = 0
    for low, high in zip(encoded[::2], encoded[1::2], strict=True):
        digest = (31 * digest + (high << 8 | low)) & 0xFFFFFFFF
    digest = min(digest, (1 << 32) - digest)
    digits = ""
    while digest:
        digest, digit = divmod(digest, 36)
        digits = _BASE_36[digit] + digits
    return f"{key[:_LONGEST_PLAIN_KEY]}-{digits or '0'}"


class _Table(NamedTuple):
    version: str | None
    listed: dict[str, Path | None]
    """Each directory as `.claude.json` spells it; None if it has no project layer."""
    by_key: dict[str, list[Path]]
    by_path: dict[Path, str]
    absent: dict[str, str]
    """By key, the listed directories that had no project layer when last looked at."""
    fault: str = ""
    """Why `.claude.json` could not be read. The projects are then those last seen."""


def _index(version: str | None, listed: dict[str, Path | None], fault: str = "") -> _Table:
    by_key: dict[str, list[Path]] = {}
    for name, path in listed.items():
        if path is not None:
            paths = by_key.setdefault(encode_project(path[0] if path else name), [])
            if path not in paths:
                paths.append(path)
    by_path = {paths[0]: key for key, paths in by_key.items() if len(paths) == 1}
    absent = {
        encode_project(name): name for name, path in listed.items() if path is None and name.isprintable()
    }
    return _Table(version, listed, by_key, by_path, absent, fault)


class Projects:
    """The projects that `.claude.json` lists. It is read again when its version changes."""

    def __init__(self, volume: Volume, global_config: Path) -> None:
        self._volume = volume
        self._global_config = global_config
        self._reading = threading.Lock()
        self._table = _index(None, {})

    def directory(self, key: str) -> Path:
        table = self._current()
        if len(table.by_key.get(key, ())) != 1:
            table = self._look_again(key)
        found = table.by_key.get(key)
        if not found:
            remedy = table.fault or "run the client in its directory once"
            raise NotFound(f"no project has the key {quote(key)}; {remedy}")
        if len(found) > 1:
            both = " and ".join(quote(show(path)) for path in found)
            raise AmbiguousProject(f"{both} share the project key {quote(key)}; rename one of them")
        return found[0]

    def key_of(self, directory: Path) -> str | None:
        return self._current().by_path.get(directory)

    def unambiguous(self) -> dict[Path, str]:
        return self._current().by_path

    def absent(self) -> dict[str, str]:
        """Projects that may yet appear, as when one is cloned again. None can on a volume without a host."""
        absent = self._current().absent
        return absent if absent and self._volume.outside("/") else {}

    def _current(self) -> _Table:
        found = self._volume.stat(self._global_config)
        version = found.version if found else None
        if version != self._table.version:
            with self._reading:
                if version != self._table.version:
                    self._table = self._read(version)
        return self._table

    def _look_again(self, key: str) -> _Table:
        """Directories come and go while the config stays as it is."""
        with self._reading:
            table = self._read(self._table.version) if self._table.fault else self._table
            rivals = table.by_key.get(key, ())
            found = {
                name: self._find(name)
                for name, path in table.listed.items()
                if path in rivals or (path is None and encode_project(name) == key)
            }
            self._table = _index(table.version, table.listed | found, table.fault) if found else table
            return self._table

    def _read(self, version: str | None) -> _Table:
        import json  # Unlike orjson it takes lone surrogates, which the client does write.

        earlier = self._table.listed
        try:
            with self._volume.open(self._global_config, allow_shared=True) as file:
                config = json.loads(file.read_all().decode("utf-8-sig", "surrogateescape"))
        except NotFound:
            return _index(version, {})
        except StoreError as error:
            raise_if_outage(error)
            return _index(version, earlier, str(error))
        except (ValueError, RecursionError):
            return _index(version, earlier, f"{show(self._global_config)} is no JSON, so restore or mend it")
        projects = config.get("projects") if isinstance(config, dict) else None
        names = [name for name in projects if name.startswith("/")] if isinstance(projects, dict) else []
        return _index(version, {name: earlier.get(name) or self._find(name) for name in names})

    def _find(self, directory: str) -> Path | None:
        try:
            path = self._volume.outside(directory)
            if path is None or (path and not is_outside(path)):
                return None
            # Where `.claude` is the root, or lies in it, its files already have keys.
            state = self._volume.outside(os.path.join(directory, ".claude")) if path else None
        except (StoreError, ValueError):
            return None
        return path if state is None or is_outside(state) else None
