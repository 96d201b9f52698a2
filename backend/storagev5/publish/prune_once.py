"""One prune, as a process of its own. A mount's daemon starts it.

Its order is a line of JSON on standard input, since a root's URL may hold a password: the `Root`, and the
mountpoint to keep out of. Standard input closes when the daemon ends.
"""

import contextlib
import json
import os
import signal
import sys
import threading

from storagev5.errors import StoreError
from storagev5.keys.layout import Layout
from storagev5.publish.versions import Versions
from storagev5.volumes.roots import Root, open_volume

# Time to finish, or nothing would expire under mounts that last only a moment.
_SECONDS_AFTER_DAEMON = 30


def _end_after_daemon() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.alarm(_SECONDS_AFTER_DAEMON)


def main() -> None:
    root, mountpoint = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_after_daemon, daemon=True).start()
    try:
        with contextlib.closing(open_volume(Root(*root), fence=mountpoint)) as volume:
            Versions(volume, Layout(volume)).prune(must_tally=True)
    except StoreError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
