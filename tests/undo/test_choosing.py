"""By the time that a user notices a loss, the client has usually written again."""

import json

import pytest

from storagev5 import undo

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
