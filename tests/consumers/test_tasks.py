import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from storagev5.consumers.tasks import TaskList, heal_high_water_mark, high_water_mark
from storagev5.errors import NotFound
from tests.support.client import Client


@pytest.fixture
def tasks(store):
    return TaskList(store, "work")


def test_an_id_is_never_given_twice(tasks, put):
    put("tasks/work/7.json", {"id": "7"})
    tasks.delete("7")
    with ThreadPoolExecutor(4) as pool:
        added = list(pool.map(tasks.add, "abcdefgh"))
    assert sorted(int(task["id"]) for task in added) == list(range(8, 16))
    assert [task["id"] for task in tasks.tasks()] == [str(number) for number in range(8, 16)]


@pytest.mark.parametrize(("mark", "healed"), [(b"2", 5), (b"\xef\xbb\xbf9\r\n", 9), (b"", 5), (b"junk", 5)])
def test_the_mark_is_healed_from_the_items(store, put, earlier_versions, mark, healed):
    put("tasks/work/.highwatermark", mark)
    put("tasks/work/5.json", "even a broken task has its id")
    assert heal_high_water_mark(store, "work") == high_water_mark(store, "work") == healed
    assert earlier_versions() == ([mark] if mark == b"junk" else [])


def test_links_go_both_ways_and_unknown_fields_stay(tasks, put):
    put("tasks/work/1.json", {"id": "1", "future": 10**30, "blocks": []})
    with pytest.raises(NotFound):
        tasks.add("second", blocked_by=["9"])
    assert tasks.add("second", blocked_by=["1"])["blockedBy"] == ["1"]
    assert tasks.update("1", {"owner": "me"}) == {"id": "1", "future": 10**30, "blocks": ["2"], "owner": "me"}
    tasks.delete("1")
    assert tasks.get("2")["blockedBy"] == []


def test_the_lists_own_file_and_a_broken_task_are_not_listed(tasks, put, caplog):
    tasks.update_meta({"a": 1})
    tasks.update_meta({"b": 2})
    put("tasks/work/1.json", "{")
    assert (tasks.tasks(), tasks.meta()) == ([], {"a": 1, "b": 2})
    assert "task/work/1.json" in caplog.text


def test_adding_waits_for_the_clients_lock(tasks, root):
    lock = root / "tasks/work/.lock.lock"
    lock.mkdir(parents=True)
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(tasks.add, "waits")
        assert not wait([adding], 0.2).done
        lock.rmdir()
    assert adding.result()["id"] == "1"


def test_the_commands_and_the_client_share_a_list(command, old_client, root, tmp_path):
    assert command("task", "add", "work", "from a script", "--owner", "bob").stdout == "1\n"
    calls = [
        {"name": "TaskCreate", "input": {"subject": "from the client", "description": "d"}},
        {"name": "TaskList", "input": {}},
    ]
    switches = dict.fromkeys(("CLAUDE_CODE_ENABLE_TASKS", "CLAUDE_CODE_ENABLE_TODO_TOOLS"), "1")
    env = switches | {"CLAUDE_CODE_TASK_LIST_ID": "work"}
    assert "from a script" in Client(old_client, root, tmp_path).turn("tasks", calls=calls, env=env).sent
    assert json.loads((root / "tasks/work/2.json").read_bytes())["subject"] == "from the client"
    assert command("task", "add", "work", "third", "--json")["id"] == "3"


def test_the_command_lists_every_list(command, store):
    TaskList(store, "a").add("one")
    TaskList(store, "b").add("two")
    listed = command("task", "list", "--json")
    assert [(task["listId"], task["subject"]) for task in listed] == [("a", "one"), ("b", "two")]
    assert "one" not in command("task", "list", "b").stdout
    command("task", "add", "a/b", "bad list", status=2)
