"""`marking.py append|update MOUNT LOG`: stores unique marks, and logs each one that was acknowledged."""

import itertools
import json
import os
import random
import select
import sys


def append(mount, line):
    with open(f"{mount}/history/history.jsonl", "ab", buffering=0) as stream:
        stream.write(line)


def update(mount, line):
    with open(f"{mount}/plan/shared.md", "rb", buffering=0) as old:
        version, text = os.getxattr(old.fileno(), "user.statefs.version"), old.read()
    with open(f"{mount}/plan/shared.md", "wb", buffering=0) as new:
        os.setxattr(new.fileno(), "user.statefs.ifMatch", version)
        new.write(text + line)


def main(way, mount, log):
    """Until standard input ends. The pauses give every writer its turn at the shared value."""
    with open(log, "ab", buffering=0) as acknowledged:
        for n in itertools.count():
            if select.select([sys.stdin], [], [], random.uniform(0, 0.1))[0]:
                return
            line = json.dumps({"mount": mount, "n": n}).encode() + b"\n"
            try:
                {"append": append, "update": update}[way](mount, line)
            except OSError:
                continue
            acknowledged.write(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
