import hashlib
import json

import pytest

from storagev5.consumers.history import History
from storagev5.errors import IoFailure, LockTimeout
from tests.consumers.transcripts import lines

WHERE = {"project": "/p", "session_id": "s"}


def entry(display, timestamp, **fields):
    return {"display": display, "timestamp": timestamp, "sessionId": "s", "project": "/p", **fields}


def shown(history, **filters):
    return [one["display"] for one in history.entries(**filters)]


def test_newest_first_with_the_pending_and_without_duplicates(store, put, caplog):
    stored = [entry("a", 1), b"{torn\n", entry("b", 2), entry("b", 2), entry("c", 2, sessionId="other")]
    put("history.jsonl", b"\xef\xbb\xbf" + lines(stored).replace(b"\n", b"\r\n\r\n").rstrip())
    history = History(store)
    for display in "de":
        history.add(display, flush=False, **WHERE)
    assert shown(history) == list("edcba")
    assert shown(History(store)) == list("cba")
    assert "is no JSON object" in caplog.text
    history.flush()
    assert shown(history) == shown(History(store)) == list("edcba")


def test_a_long_paste_is_stored_apart_and_filled_back_in(store, root):
    long, history = "é" * 1025, History(store)
    history.add("see", pastes=["short", long], **WHERE)
    name = hashlib.sha256(long.encode()).hexdigest()[:16]
    assert json.loads((root / "history.jsonl").read_bytes())["pastedContents"] == {
        "1": {"id": 1, "type": "text", "content": "short"},
        "2": {"id": 2, "type": "text", "contentHash": name},
    }
    assert next(history.entries())["pastedContents"]["2"]["content"] == long
    (root / f"paste-cache/{name}.txt").unlink()
    assert "content" not in next(history.entries())["pastedContents"]["2"]


def test_six_attempts_half_a_second_apart_and_then_the_entry_stays_pending(store, root, monkeypatch):
    def full(*args):
        raise IoFailure("full")

    pauses = []
    history = History(store, sleep=pauses.append)
    with monkeypatch.context() as patch, pytest.raises(IoFailure):
        patch.setattr(store, "append", full)
        history.add("kept", **WHERE)
    assert (pauses, shown(history)) == ([0.5] * 5, ["kept"])
    history.flush()
    assert shown(History(store)) == ["kept"]


def test_it_keeps_to_the_clients_lock(store, root):
    (root / "history.jsonl.lock").mkdir()

    def give_up(seconds):
        assert not (root / "history.jsonl").exists()
        raise LockTimeout("held")

    with pytest.raises(LockTimeout, match="held"):
        History(store, sleep=give_up).add("waits", **WHERE)


def test_the_command(command, put):
    assert command("history", "--json") == []
    odd = entry("Deploy \x1b[2J\ud83d", 10**30, pastedContents={"1": {"contentHash": "../x"}, "2": 5})
    put("history.jsonl", lines([entry("deploy", 1), odd, entry("deploy", 3, project="/q"), entry("z", 4)]))
    assert command("history", "--project", "/p/", "--search", "DEPLOY", "--limit", "1", "--json") == [odd]
    assert r"Deploy \x1b[2J\ud83d" in command("history").stdout


@pytest.mark.parametrize("text", ["CAF\u00c9", "cafe\u0301"])
def test_search_finds_an_accent_however_it_is_encoded(store, put, text):
    put("history.jsonl", lines([entry("caf\u00e9", 1), entry("cafe\u0301", 2), entry("cafe", 3)]))
    assert shown(History(store), search=text) == ["cafe\u0301", "caf\u00e9"]
