"""Processes that each add 1 to one value, each in its own way."""

import contextlib

from tests.support.volumes import running

_COUNTER = """
    from storagev5 import IfMatch, VersionChanged, open_store
    way, where, key, times = args

    def by_update():
        store.update_text(key, lambda text: str(int(text) + 1))

    def by_ifMatch():
        while True:
            value = store.read(key)
            try:
                return store.write(key, str(int(value.text) + 1), precondition=IfMatch(value.version))
            except VersionChanged:
                pass

    def by_mount():
        path = f"{where}/{key}"
        while True:
            try:
                os.mkdir(f"{path}.lock")
                break
            except FileExistsError:
                time.sleep(0.002)
        with open(path) as file:
            count = int(file.read())
        with open(path, "w") as file:
            file.write(str(count + 1))
        os.rmdir(f"{path}.lock")

    store = None if way == "mount" else open_store(where)
    print(flush=True)
    sys.stdin.readline()
    for _ in range(int(times)):
        globals()[f"by_{way}"]()
"""


def count_together(ways, key, times):
    """`ways` has, for each process, "update" or "ifMatch" with a root, or "mount" with a mountpoint."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(running(_COUNTER, way, where, key, times)) for way, where in ways]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            process.stdin.close()
        assert [process.wait() for process in processes] == [0] * len(processes)
