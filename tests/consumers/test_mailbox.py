import json
import subprocess
import sys

import pytest

from storagev5.consumers.mailbox import Mailbox, broadcast, new_message
from storagev5.errors import InvalidKey, Malformed, NotFound

INBOX = "teams/t/inboxes/bob.json"
SENDER = """
import sys
from storagev5 import open_store
from storagev5.consumers.mailbox import Mailbox, new_message
inbox = Mailbox(open_store(sys.argv[1]), "t", "bob")
for number in range(200):
    assert inbox.send(new_message(sys.argv[2], str(number)))
"""


@pytest.fixture
def inbox(store):
    return Mailbox(store, "t", "bob")


def test_eight_processes_send_200_messages_each(root):
    names = [f"sender-{number}" for number in range(8)]
    senders = [subprocess.Popen([sys.executable, "-c", SENDER, root, name]) for name in names]
    assert [sender.wait() for sender in senders] == [0] * 8
    messages = json.loads((root / INBOX).read_bytes())
    assert len(messages) == 1600
    for name in names:
        assert [one["text"] for one in messages if one["from"] == name] == [str(n) for n in range(200)]


def test_redelivery_adds_nothing_and_undoes_no_ack(inbox):
    message = new_message("alice", "hello")
    assert inbox.send(message)
    assert inbox.ack([message["msg_id"]]) == (1, 0, [])
    assert not inbox.send(message)
    assert inbox.read() == []
    assert inbox.read(unread_only=False) == [message | {"read": True}]


def test_what_others_wrote_survives_a_rewrite(inbox, put):
    old = b'{"from":"a","text":"\\ud83d","read":false,"future":123456789012345678901234567890}'
    path = put(INBOX, b"\xef\xbb\xbf[\r\n" + old + b", 7]")
    inbox.send(new_message("b", "new"))
    first, _ = inbox.read()
    inbox.ack([first["msg_id"]])
    assert json.loads(path.read_bytes())[:2] == [json.loads(old) | {"read": True}, 7]


def test_pruning_keeps_the_unread_and_a_copy_of_the_malformed(inbox, put, earlier_versions):
    unread = new_message("a", "unread")
    path = put(INBOX, [new_message("a", "seen", read=True), {"text": "no sender"}, unread])
    before = path.read_bytes()
    assert inbox.ack((), prune=True, dry_run=True).pruned == 2
    assert (path.read_bytes(), earlier_versions()) == (before, [])
    assert inbox.prune() == 2
    assert (json.loads(path.read_bytes()), earlier_versions()) == ([unread], [before])


def test_a_broken_inbox_is_reported_and_kept(inbox, put, earlier_versions):
    put(INBOX, b'[{"from":"a","te')
    with pytest.raises(Malformed, match=r"mailbox/t/bob\.json"):
        inbox.read()
    inbox.send(new_message("a", "new"))
    assert ([one["text"] for one in inbox.read()], earlier_versions()) == (["new"], [b'[{"from":"a","te'])


def test_a_broadcast_says_whom_it_reached_and_can_be_repeated(store, put, root):
    put("teams/t/config.json", {"members": [{"name": name} for name in ("alice", "bob", "carol")]})
    (root / INBOX).mkdir(parents=True)
    message = new_message("alice", "hello")
    reached, failed = broadcast(store, "t", message)
    assert (reached, list(failed)) == (["carol"], ["bob"])
    (root / INBOX).rmdir()
    assert broadcast(store, "t", message) == (["bob", "carol"], {})
    assert Mailbox(store, "t", "carol").read() == Mailbox(store, "t", "bob").read() == [message]
    with pytest.raises(NotFound):
        broadcast(store, "unknown", message)
    with pytest.raises(InvalidKey):
        broadcast(store, "..", message)


def test_the_commands(command, put):
    put("teams/t/config.json", {"members": [{"name": "bob"}]})
    sent = command("mailbox", "send", "t", "bob", "--from", "ci", "--json", input="two\n\x1b[2Jlines\n")
    assert "members are bob" in command("mailbox", "send", "t", "bobby", "typo").stderr
    (message,) = command("mailbox", "read", "t", "bob", "--json")
    assert (message["msg_id"], message["from"], message["text"]) == (sent["id"], "ci", "two\n\x1b[2Jlines")
    assert "\x1b" not in command("mailbox", "read", "t", "bob").stdout
    command("mailbox", "ack", "t", "bob", "unknown", status=4)
    assert command("mailbox", "ack", "t", "bob", sent["id"], "--prune", "--json")["pruned"] == 1
