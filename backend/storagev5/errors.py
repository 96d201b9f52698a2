"""The one exception family. Each `code` is stable, and each message is one line."""

import contextlib
import errno
from collections.abc import Iterator
from typing import ClassVar


class StoreError(Exception):
    """Base of everything that statefs raises on purpose."""

    code: ClassVar[str] = "error"


class InvalidKey(StoreError, ValueError):
    """The caller's key, scope or name breaks a rule. Nothing was written."""

    code = "invalid-key"


class InvalidArgument(StoreError, ValueError):
    """The caller passed something other than a key that cannot be used. Nothing was written."""

    code = "invalid-argument"


class NotFound(StoreError):
    """Nothing is stored there."""

    code = "not-found"


class PreconditionFailed(StoreError):
    """Another writer came first. Its value stands: read again and decide."""

    code = "precondition-failed"


class AlreadyExists(PreconditionFailed):
    """The name was to be absent, and is taken."""

    code = "exists"


class VersionChanged(PreconditionFailed):
    """The value is no longer the version that the caller read."""

    code = "changed"


class HardeningError(StoreError):
    """What lies on the volume is not a plain file of its own. It was left untouched."""

    code = "hardening"


class SymlinkRefused(HardeningError):
    """The leaf, or a directory above it, is a symlink that may not be followed."""

    code = "symlink"


class NotRegularFile(HardeningError):
    """The leaf is a directory, FIFO, socket or device."""

    code = "not-regular-file"


class IsDirectory(NotRegularFile):
    """The leaf is a directory."""


class SharedInode(HardeningError):
    """The file has a second hard link, so its bytes may belong to another file."""

    code = "shared-inode"


class LeafMoved(HardeningError):
    """Another process kept swapping the file while it was being opened."""

    code = "leaf-moved"


class HardeningUnavailable(HardeningError):
    """The host's filesystem cannot show that a file is the one at its key."""

    code = "hardening-unavailable"


class BadMode(HardeningError):
    """The mode has a setuid or setgid bit."""

    code = "bad-mode"


class TooLarge(HardeningError):
    """A value or record is past its stated limit."""

    code = "too-large"


class Malformed(StoreError):
    """Stored or offered bytes do not parse as what their key holds."""

    code = "malformed"


class LockTimeout(StoreError):
    """Another process held a lock for longer than the caller waits."""

    code = "lock-timeout"


class Refused(StoreError):
    """statefs never does this, or not in this view."""

    code = "refused"


class ReadOnly(StoreError):
    """The view or the store was opened for reading only."""

    code = "read-only"


class CrossesBoundary(StoreError):
    """A rename cannot be one atomic step. Copy and remove instead."""

    code = "crosses-boundary"


class QuotaExceeded(StoreError):
    """A view has used all the space that it was given."""

    code = "quota-exceeded"


class Unavailable(StoreError):
    """The volume cannot be reached or opened."""

    code = "unavailable"


class IoFailure(StoreError):
    """The operating system refused: a full disk, a permission, a bad sector."""

    code = "io"

    def __init__(self, message: str, number: int = errno.EIO) -> None:
        super().__init__(message)
        self.errno = number


class PublishFailed(IoFailure):
    """The new value could not be stored, and the old one stands."""

    code = "publish-failed"


class NotDurable(IoFailure):
    """The new value is in place, but syncing it failed: a power cut may bring back the old one."""

    code = "not-durable"


class PartlyWritten(IoFailure):
    """An append or a write in place failed midway, and undoing it failed too."""

    code = "partly-written"


OUTAGE_ERRNOS = (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def raise_if_outage(error: StoreError) -> None:
    """An outage says nothing about a file, so it must never pass for one that is absent or unusable."""
    if isinstance(error, Unavailable) or (isinstance(error, IoFailure) and error.errno in OUTAGE_ERRNOS):
        raise error


@contextlib.contextmanager
def unless_unusable() -> Iterator[None]:
    """Pass over a file that is missing, malformed or refused."""
    try:
        yield
    except StoreError as error:
        raise_if_outage(error)


@contextlib.contextmanager
def preparing() -> Iterator[None]:
    """For a write ahead of the caller's own change: its `NotDurable` would say that the change is made."""
    try:
        yield
    except NotDurable as error:
        raise PublishFailed(f"{error}, so nothing else was written", error.errno) from error


_BY_ERRNO: dict[int, type[StoreError]] = {
    errno.ENOENT: NotFound,
    errno.EEXIST: AlreadyExists,
    errno.EXDEV: CrossesBoundary,
}


def from_errno(number: int, message: str) -> StoreError:
    kind = _BY_ERRNO.get(number)
    return kind(message) if kind else IoFailure(message, number)
