"""What a view tells the kernel layer: directories, and the entries in them.

A view holds no cache of the volume. It reads through the `Reader` that each call is given, and the
kernel layer watches whatever was read and asks again when that changes.
"""

import abc
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from storagev5.errors import ReadOnly, StoreError
from storagev5.volumes.protocol import OpenFile, Path, Stat


class Reader(Protocol):
    """The part of a volume that a view reads. A missing directory lists as empty."""

    def stat(self, path: Path) -> Stat | None: ...

    def scan(self, directory: Path) -> dict[str, Stat]: ...

    def readlink(self, path: Path) -> str: ...


class Screen(Protocol):
    """Stands between a view's callers and the records of a file, which is then never written in place."""

    def admit_lines(self, lines: bytes) -> bytes:
        """What to store for appended lines."""

    def admit_file(self, written: OpenFile, path: Path) -> Iterator[bytes]:
        """What to store at `path` for a whole file. Runs on a worker thread."""

    def read(self, file: OpenFile, offset: int, size: int) -> bytes:
        """What to show for stored bytes: just as many."""


class Access(NamedTuple):
    """What a view allows on a file or directory."""

    writable: bool = True
    allow_shared: bool = False
    """A file with a second hard link can be read, and is copied before it is changed."""
    charge: Callable[[int], None] | None = None
    """Told of bytes before they are stored; raises `QuotaExceeded` to stop them."""
    screen: Screen | None = None


@dataclass(slots=True)
class File:
    """A regular file of the volume. Every view that shows one path shows one inode."""

    path: Path
    stat: Stat
    access: Access


@dataclass(slots=True)
class Symlink:
    target: str
    stat: Stat
    refusal: StoreError | None = None
    """Logged when the link is read: such a link leads to itself, which gives ELOOP."""


@dataclass(slots=True)
class Unusable:
    """A FIFO, socket or device. It is listed as an empty file that cannot be opened."""

    stat: Stat
    refusal: StoreError


@dataclass(slots=True)
class Generated:
    """A file whose bytes the view computes. A new `stat.version` means new bytes."""

    stat: Stat
    render: Callable[[], bytes]
    """Runs on a worker thread, for `stat` and `open` but never for a listing."""
    append: Callable[[bytes], None] | None = None
    """Takes whole lines, on a worker thread. Without it the file is read-only."""


class Place(NamedTuple):
    """Where on the volume a name of the view lies."""

    path: Path
    access: Access
    region: Hashable | None = None
    """A directory is renamed only inside one region. Otherwise EXDEV tells `mv` to copy."""
    make_parents: bool = False
    """The view shows the parent even when the volume lacks it."""
    husks: tuple[Path, ...] = ()
    """Directories that served only this one. After an rmdir, each goes too if it is empty."""
    exclusive: bool = False
    """The name must be free, and is taken at once."""
    done: Callable[[], None] = lambda: None
    """Called when the name has been made or removed."""


class Directory(abc.ABC):
    """One directory of a view, as it was found."""

    stat: Stat
    mirror: Path | None = None
    """The volume directory whose names this one repeats, perhaps filtered.

    A change to one of those names is asked about alone. A change to anything else that was read has
    the whole directory listed again, and a directory with no mirror is listed when first found.
    """
    own: Place | None = None
    """What chmod, utimens and fsync act on, if anything."""
    slow: bool = False
    """Its calls take long: they run on worker threads, and the kernel caches none of their answers."""

    @abc.abstractmethod
    def lookup(self, name: str, reader: Reader) -> "Entry | None": ...

    @abc.abstractmethod
    def entries(self, reader: Reader) -> "dict[str, Entry]": ...

    def mounted(self, unlisted_bytes: Callable[[], int]) -> None:  # noqa: B027
        """Called once, on the top directory. The function measures open files that have no name."""

    def unmounted(self) -> None:  # noqa: B027
        """Called once, on the top directory, after the last write."""

    def names_for(self, mirrored_name: str) -> Iterable[str]:
        """The names here that a change to this name of the mirror concerns. Must be quick."""
        return (mirrored_name,)

    def place_new(self, name: str, *, is_directory: bool) -> Place:
        """Where a create, a mkdir or the target of a rename goes. Raises the refusal."""
        raise ReadOnly(f"{name}: this directory is read-only")

    def place_existing(self, name: str, *, is_directory: bool) -> Place:
        """What an unlink, an rmdir or the source of a rename takes away. Raises the refusal."""
        return self.place_new(name, is_directory=is_directory)


Entry = File | Directory | Symlink | Unusable | Generated
