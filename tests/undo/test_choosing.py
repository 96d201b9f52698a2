"""By the time that a user notices a loss, the client has usually written again."""

import json

import pytest

from storagev5 import open_store, undo
from tests.support.publishing import run_statefs

CONFIG, SETTINGS = "globalConfig/config.json", "settings/user.json"


def write_each(store, key, *values):
    for value in values:
        store.write(key, value if isinstance(value, str) else json.dumps(value))


def restored(store, key, **options):
    undo.restore(store.publisher, key, **options)
    return store.read(key)


@pytest.mark.parametrize("logged_in_again", [{}, {"oauthAccount": "me"}])
def test_a_reset_global_config_comes_back_from_before_the_reset(store, logged_in_again):
    good = {"firstStartTime": "1", "oauthAccount": "me", "mcpServers": {"db": {}}}
    afresh = [{"firstStartTime": "2", "numStartups": n} | logged_in_again for n in range(4)]
    write_each(store, CONFIG, good | {"older": True}, good, {}, *afresh)
    assert [restored(store, CONFIG).json() for _ in range(3)] == [good, afresh[-1], good]


def test_a_logout_is_no_reset(store):
    values = [{"firstStartTime": "1", "numStartups": n} for n in range(3)]
    write_each(store, CONFIG, values[0] | {"oauthAccount": "me"}, *values)
    assert restored(store, CONFIG).json() == values[-2]


def test_torn_settings_are_passed_over_except_to_undo_a_restore(store):
    texts = ['{"hooks": {}}', '{"hoo', '{"hooks": {},}']
    write_each(store, SETTINGS, *texts)
    assert [restored(store, SETTINGS).text for _ in range(2)] == [texts[0], texts[-1]]


TRANSCRIPT = "transcript/p/s.jsonl"
TITLE = '{"type":"ai-title"}\n'


def messages(*numbers):
    return "".join(json.dumps({"parentUuid": f"u{n - 1}", "uuid": f"u{n}"}) + "\n" for n in numbers)


@pytest.mark.parametrize("undo_is_on", [True, False])
@pytest.mark.parametrize("left", [None, TITLE, messages(1, 3)], ids=["deleted", "stub", "compacted"])
def test_a_session_that_went_on_after_the_loss_keeps_both_parts(store, left, undo_is_on):
    store.write(TRANSCRIPT, messages(1, 2, 3).rstrip())
    store.delete(TRANSCRIPT) if left is None else store.write(TRANSCRIPT, left)
    store.append(TRANSCRIPT, (messages(4) + TITLE + messages(5)).splitlines())
    store.publisher.versions.set_retention(undo.Retention(enabled=undo_is_on))
    before = store.read(TRANSCRIPT).text
    assert restored(store, TRANSCRIPT).text == messages(1, 2, 3, 4) + TITLE + messages(5)
    assert restored(store, TRANSCRIPT).text == before


@pytest.mark.parametrize("present", [messages(1, 2, 3), messages(7, 8)], ids=["grown", "unrelated"])
def test_a_transcript_that_lost_nothing_or_does_not_go_on_is_just_replaced(store, present):
    write_each(store, TRANSCRIPT, messages(1, 2), present)
    assert restored(store, TRANSCRIPT).text == messages(1, 2)


def test_a_version_named_by_its_id_comes_back_as_it_was(store):
    write_each(store, TRANSCRIPT, messages(1, 2), messages(3))
    (version,) = store.publisher.versions.all()
    assert restored(store, TRANSCRIPT, version_id=version.id).text == messages(1, 2)


def test_a_field_comes_back_beside_what_has_changed_since(root):
    with open_store(root) as store:
        hooks = {"hooks": {"Stop": []}}
        write_each(
            store, SETTINGS, {"hooks": {}}, {"model": "a"} | hooks, {"model": "b"}, "{", {"model": "c"}
        )
        run_statefs(root, "restore", SETTINGS, "--field", "hooks", "--dry-run")
        run_statefs(root, "restore", SETTINGS, "--field", "hooks", "--field", "never", status=4)
        run_statefs(root, "restore", "settings", "--field", "hooks", status=2)
        assert store.read(SETTINGS).json() == {"model": "c"}
        run_statefs(root, "restore", SETTINGS, "--field", "hooks")
        assert store.read(SETTINGS).json() == {"model": "c"} | hooks
        assert restored(store, SETTINGS).json() == {"model": "c"}
