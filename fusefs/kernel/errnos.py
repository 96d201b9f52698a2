"""The one table from statefs's errors to errno, and the record of refusals that an errno cannot explain."""

import collections
import errno
import functools
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from pyfuse3 import FUSEError

from fusefs.kernel.waiting import requests
from storagev5 import errors
from storagev5.text import printable

log = logging.getLogger("statefs")

_ERRNOS: dict[type, int] = {
    errors.InvalidKey: errno.EINVAL,
    errors.InvalidArgument: errno.EINVAL,
    errors.Malformed: errno.EINVAL,
    errors.NotFound: errno.ENOENT,
    errors.AlreadyExists: errno.EEXIST,
    errors.VersionChanged: errno.ESTALE,
    errors.SymlinkRefused: errno.ELOOP,
    errors.IsDirectory: errno.EISDIR,
    errors.TooLarge: errno.EFBIG,
    errors.HardeningError: errno.EPERM,
    errors.Refused: errno.EPERM,
    errors.ReadOnly: errno.EROFS,
    errors.CrossesBoundary: errno.EXDEV,
    errors.QuotaExceeded: errno.EDQUOT,
}
_EVERYDAY = {errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR}
_Handler = TypeVar("_Handler", bound=Callable[..., Awaitable[Any]])

refusals: collections.deque[dict[str, Any]] = collections.deque(maxlen=50)


def to_errno(error: errors.StoreError) -> int:
    if isinstance(error, errors.IoFailure):
        # The kernel reads ENOSYS as "never ask again".
        return errno.EIO if error.errno == errno.ENOSYS else error.errno
    return next((_ERRNOS[kind] for kind in type(error).__mro__ if kind in _ERRNOS), errno.EIO)


def record_refusal(operation: str, error: errors.StoreError) -> None:
    reason = printable(str(error))[:500]
    if refusals and refusals[-1]["reason"] == reason and refusals[-1]["operation"] == operation:
        refusals[-1]["time"] = time.time()
        return
    refusals.append({"time": time.time(), "operation": operation, "code": error.code, "reason": reason})
    log.info("refused %s: %s", operation, reason)


def handler(method: _Handler) -> _Handler:
    """Any exception but FUSEError would end the mount."""

    @functools.wraps(method)
    async def guarded(*args: Any) -> Any:
        requests.begun += 1
        try:
            return await method(*args)
        except FUSEError:
            raise
        except errors.StoreError as error:
            number = to_errno(error)
            if number not in _EVERYDAY:
                record_refusal(method.__name__, error)
            raise FUSEError(number) from None
        except Exception:
            log.exception("%s failed", method.__name__)
            raise FUSEError(errno.EIO) from None
        finally:
            requests.ended += 1

    return cast(_Handler, guarded)
