import errno
import os

import pytest

from storagev5 import Event, open_store
from tests.support.counters import count_together

KEY = "settings/user.json"


def test_eight_processes_lose_no_update_whichever_way_they_write(disk_store, root, mount):
    disk_store.write(KEY, "0")
    count_together([("update", root)] * 3 + [("ifMatch", root)] * 3 + [("mount", mount)] * 2, KEY, 50)
    assert disk_store.read(KEY).text == (mount / KEY).read_text() == "400"


def test_a_subscriber_hears_the_mount_and_a_plain_write(disk_store, root, mount):
    with disk_store.subscribe(KEY) as events:
        for file in (mount / KEY, mount / ".claude/settings.json", root / "settings.json"):
            file.write_text(f'"{file}"')
            wanted = Event("changed", KEY, disk_store.stat(KEY).version)
            while (event := events.get(10)) != wanted:
                assert event is not None


def test_a_mount_as_the_root_means_the_store_behind_it(root, mount):
    for given in (mount, mount / ".claude"):
        with open_store(given) as store:
            assert store.volume.name == str(root)


def test_the_mount_and_the_store_agree_on_versions(disk_store, mount):
    version = disk_store.write(KEY, "1")
    assert os.getxattr(mount / KEY, "user.statefs.version") == version.encode()

    def write_if_match(text):
        with open(mount / KEY, "w") as file:
            os.setxattr(file.fileno(), "user.statefs.ifMatch", version.encode())
            file.write(text)

    write_if_match("2")
    with pytest.raises(OSError) as refusal:
        write_if_match("never")
    assert (refusal.value.errno, disk_store.read(KEY).text) == (errno.ESTALE, "2")
    mount.expect_warning("has changed")
