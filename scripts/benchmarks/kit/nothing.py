"""A pyfuse3 filesystem that does nothing, to time the round trip alone: nothing.py MOUNTPOINT [--tuned]"""

import stat
import sys

import pyfuse3
import trio

from fusefs.kernel.errnos import handler
from fusefs.kernel.serving import Loops, Pace


class Nothing(pyfuse3.Operations):
    async def getattr(self, inode, ctx):
        attributes = pyfuse3.EntryAttributes()
        attributes.st_ino, attributes.st_mode = inode, stat.S_IFDIR | 0o755
        return attributes

    @handler
    async def statfs(self, ctx):
        return pyfuse3.StatvfsData()


if __name__ == "__main__":
    pyfuse3.init(Nothing(), sys.argv[1], set())
    if "--tuned" in sys.argv:
        loops = Loops()
        trio.run(loops.run, clock=Pace(loops.wake_standby))
    else:
        trio.run(pyfuse3.main)
    pyfuse3.close(unmount=False)
