"""The life of one mount's daemon."""

import contextlib
import gc
import logging
import os
import resource
import signal
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import pyfuse3
import trio

from fusefs.kernel.checks import mount_failure
from fusefs.kernel.context import Mount
from fusefs.kernel.memory import keep_the_heap_flat
from fusefs.kernel.operations import Operations
from fusefs.kernel.options import MountOptions
from fusefs.kernel.serving import Loops, Pace
from fusefs.kernel.strangers import SharedOperations
from fusefs.kernel.waiting import in_thread
from storagev5.errors import StoreError
from storagev5.volumes.mount_table import SUBTYPE
from storagev5.volumes.roots import open_volume
from storagev5.volumes.waiting import forbid_waiting

log = logging.getLogger("statefs")

_HOUSEKEEPING_SECONDS = 60
# Inodes are many, long-lived and freed by count, so collections would only stall a scan.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def run(options: MountOptions, ready: Callable[[], None]) -> None:
    """Serve until unmounted or told to stop. `ready` is called once the mount exists."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.closing(open_volume(options.root, fence=options.mountpoint)) as volume:
        # The kernel has applied the caller's umask already.
        os.umask(0)
        with contextlib.closing(Mount(options, volume)) as mount:
            loops = Loops()
            clock = Pace(loops.wake_standby)
            trio.run(
                _serve, mount, loops, ready, clock=clock, restrict_keyboard_interrupt_to_checkpoints=True
            )


def _fuse_options(options: MountOptions) -> set[str]:
    # A read-only mount is not marked so in the kernel, which would then refuse the event helper too.
    chosen = {f"fsname={SUBTYPE}", f"subtype={SUBTYPE}", "noatime"}
    if options.allow_other:
        chosen.add("allow_other")
    if options.check_permissions and (options.allow_other or not options.read_only):
        chosen.add("default_permissions")
    return chosen


@contextlib.contextmanager
def _mounted(operations: Operations, options: MountOptions) -> Iterator[None]:
    # libfuse and fusermount3 give their reasons only on standard error.
    with tempfile.TemporaryFile() as complaints:
        stderr = os.dup(2)
        os.dup2(complaints.fileno(), 2)
        try:
            pyfuse3.init(operations, options.mountpoint, _fuse_options(options))
        except RuntimeError:
            complaints.seek(0)
            raise mount_failure(options.mountpoint, os.fsdecode(complaints.read())) from None
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
    try:
        yield
    finally:
        pyfuse3.close(unmount=True)


async def _serve(mount: Mount, loops: Loops, ready: Callable[[], None]) -> None:
    options = mount.options
    shared = options.allow_other and options.check_permissions and not options.confined and not options.owner
    operations = SharedOperations(mount) if shared else Operations(mount)
    keep_the_heap_flat()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    forbid_waiting()
    stop = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    try:
        with trio.open_signal_receiver(*stop) as signals, _mounted(operations, mount.options):
            ready()
            async with trio.open_nursery() as background:
                background.start_soon(_stop_on, signals, mount)
                for work in (
                    mount.changes.run,
                    mount.tree.invalidations.run,
                    mount.events.run,
                    operations.memory.run,
                ):
                    background.start_soon(_keep_running, work)
                background.start_soon(_keep_house, mount, operations)
                await loops.run()
                background.cancel_scope.cancel()
            await operations.release_all()
    finally:
        forbid_waiting(False)


async def _stop_on(signals: AsyncIterator[int], mount: Mount) -> None:
    async for _ in signals:
        mount.is_stopping = True
        await mount.tree.invalidations.stop()
        pyfuse3.terminate()


async def _keep_running(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await work()
        except trio.BrokenResourceError as error:
            return log.warning("%s", error)
        except Exception:
            log.exception("%s failed, and starts again", work.__qualname__)
            await trio.sleep(0.05)


async def _keep_house(mount: Mount, operations: Operations) -> None:
    while True:
        await trio.sleep(_HOUSEKEEPING_SECONDS)
        operations.retries.expire()
        operations.memory.tidy()
        if not mount.options.read_only:
            try:
                await in_thread(mount.publisher.versions.prune_if_due)
            except StoreError as error:
                log.info("earlier versions could not be pruned: %s", error)
