import pytest

from storagev5 import AlreadyExists, IfAbsent, IfMatch, IfUnchangedThrough, NotFound, VersionChanged, errors
from storagev5.keys import PlanKey
from storagev5.volumes.protocol import walk

KEY = "memory/p/notes/a.md"
CONFIG = "globalConfig/config.json"
disciplines = pytest.mark.parametrize("publish", ["atomic", "inPlace", "followAtomic"])


def everything(store):
    return [path for path, _ in walk(store.volume, ())]


@disciplines
def test_a_value_reads_back_with_the_version_that_the_write_gave(store, other, publish):
    for data in (b"first value", b"", b"\0\xff" * 70_000, b"short"):
        version = store.write(KEY, data, publish=publish)
        value = other.read(KEY)
        assert (value.data, value.version) == (data, version)
        assert (other.stat(KEY).size, other.stat(KEY).version) == (len(data), version)


def test_a_typed_key_and_its_mount_path_are_one_key(store):
    store.write(PlanKey(name="launch"), "é")
    assert store.read("plan/launch.md").text == "é"
    assert store.read(PlanKey(name="launch")).key == "plan/launch.md"


def test_a_missing_value(store):
    for call in (store.read, store.stat, store.delete, store.open):
        with pytest.raises(NotFound, match=KEY):
            call(KEY)
    assert (store.get(KEY), store.exists(KEY), store.delete(KEY, missing_ok=True)) == (None, False, False)


def test_a_batch_read_keeps_the_order_and_marks_gaps(store):
    store.write("plan/a.md", "a")
    store.write("plan/c.md", "c")
    values = store.read_many(["plan/c.md", "plan/b.md", "plan/a.md"])
    assert [value and value.text for value in values] == ["c", None, "a"]


def test_only_in_place_keeps_the_file_that_a_reader_has_open(store):
    store.write(KEY, "old")
    with store.open(KEY) as before:
        store.write(KEY, "new", publish="atomic")
        assert before.read_all() == b"old"
    file_id = store.stat(KEY).stat.id
    store.write(KEY, "newer", publish="inPlace")
    assert store.stat(KEY).stat.id == file_id


@disciplines
def test_every_write_of_one_size_gives_a_new_version(store, publish):
    assert len({store.write("paste/a.txt", "same", publish=publish) for _ in range(40)}) == 40


@disciplines
def test_modes(store, publish):
    def mode_after(**options):
        store.write(KEY, "x", publish=publish, **options)
        return store.stat(KEY).stat.permissions

    assert [mode_after(), mode_after(mode=0o664), mode_after()] == [0o600, 0o664, 0o664]
    assert store.volume.stat(("projects", "p")).permissions == 0o700
    with pytest.raises(errors.BadMode):
        mode_after(mode=0o4755)


@disciplines
def test_the_parent_can_be_required(store, publish):
    with pytest.raises(NotFound):
        store.write(KEY, "x", publish=publish, make_parents=False)
    assert everything(store) == []


@disciplines
def test_preconditions(store, publish):
    with pytest.raises(VersionChanged):
        store.write(KEY, "never", precondition=IfMatch("0-0-0-0"), publish=publish)
    assert everything(store) == []
    first = store.write(KEY, "1", precondition=IfAbsent(), publish=publish)
    with pytest.raises(AlreadyExists):
        store.write(KEY, "never", precondition=IfAbsent(), publish=publish)
    second = store.write(KEY, "2", precondition=IfMatch(first), publish=publish)
    with pytest.raises(VersionChanged):
        store.write(KEY, "never", precondition=IfMatch(first), publish=publish)
    with pytest.raises(VersionChanged):
        store.delete(KEY, precondition=IfMatch(first))
    assert store.read(KEY).text == "2"
    assert store.delete(KEY, precondition=IfMatch(second))
    with pytest.raises(VersionChanged):
        store.delete(KEY, precondition=IfMatch(second))
    assert store.volume.names(("projects", "p", "memory", "notes")) == []


def test_a_precondition_is_checked_again_at_the_moment_of_publishing(store, other):
    version = store.write(KEY, "old")

    def slowly():
        yield b"ne"
        other.write(KEY, "theirs", precondition=IfMatch(version))
        yield b"ver"

    with pytest.raises(VersionChanged):
        store.write(KEY, slowly(), precondition=IfMatch(version))
    assert store.read(KEY).text == "theirs"


@pytest.mark.parametrize(
    ("key", "named"),
    [
        ("memory/p/../x.md", r"'\.\.'.*dots"),
        ("memory/p/nul", "'nul'.*device"),
        ("memory/p/a\\b", "backslash"),
        ("nothing/a", "no namespace"),
        ("memory/p/" + "d/" * 70 + "a", "64"),
        (("plan", "a.md"), "no key"),
        (["plan", "a.md"], "no key"),
    ],
)
def test_a_bad_key_names_its_rule_and_writes_nothing(store, key, named):
    for call in (store.write, store.append):
        with pytest.raises(errors.InvalidKey, match=named):
            call(key, "x")
    assert everything(store) == []


@pytest.mark.parametrize(
    "options",
    [
        {"data": {"a": 1}},
        {"data": ["line", "line"]},
        {"data": 5},
        {"data": "\ud800"},
        {"publish": "fast"},
        {"mode": -1},
        {"precondition": "ifAbsent"},
        {"precondition": IfUnchangedThrough(0, "x")},
    ],
)
def test_a_bad_argument_writes_nothing(store, options):
    with pytest.raises(errors.InvalidArgument):
        store.write(KEY, **{"data": "x"} | options)
    assert everything(store) == []


@disciplines
def test_a_value_past_the_limit_is_refused(store, monkeypatch, publish):
    monkeypatch.setattr("storagev5.publish.publisher.MAX_VALUE_BYTES", 10)
    store.write(KEY, b"x" * 10)
    with pytest.raises(errors.TooLarge):
        store.write(KEY, iter(lambda: b"endless", None), publish=publish)
    assert store.read(KEY).data == b"x" * 10
    monkeypatch.setattr("storagev5.store.values.MAX_VALUE_BYTES", 9)
    with pytest.raises(errors.TooLarge):
        store.read(KEY)


def test_a_directory_is_no_value(store):
    store.write(KEY, "x")
    for call in (store.read, store.stat, store.delete, lambda key: store.write(key, "x")):
        with pytest.raises(errors.NotRegularFile):
            call("memory/p/notes")
    assert store.get(KEY + "/below.md") is None
    with pytest.raises(errors.StoreError):
        store.write(KEY + "/below.md", "x")


@disciplines
def test_broken_text_never_replaces_a_global_config_that_parses(store, publish):
    store.write(CONFIG, '{"a": 1}')
    with pytest.raises(errors.Malformed):
        store.write(CONFIG, '{"a"', publish=publish)
    assert store.read(CONFIG).json() == {"a": 1}


@disciplines
def test_a_replaced_value_is_kept_for_undo(store, publish):
    store.write(KEY, "old")
    store.write(KEY, "new", publish=publish)
    [version] = store.publisher.versions.all()
    assert store.volume.read(version.stored, 100)[0] == b"old"


def test_text_and_json_read_past_a_bom_and_name_the_key_when_broken(store):
    store.write(KEY, b'\xef\xbb\xbf{"a": 1}\r\n')
    assert (store.read(KEY).text, store.read(KEY).json()) == ('{"a": 1}\r\n', {"a": 1})
    store.write(KEY, b"\xff")
    with pytest.raises(errors.Malformed, match=KEY):
        store.update_text(KEY, str.upper)
    with pytest.raises(errors.Malformed, match=KEY):
        store.read(KEY).json()


@pytest.mark.parametrize("text", [b'{"cost": NaN}', b'{"a": -Infinity}', '{"a": 1}'.encode("utf-16")])
def test_what_only_python_parses_never_replaces_the_global_config(store, text):
    store.write("globalConfig/config.json", b'\xef\xbb\xbf{"oauthAccount": "me"}\r\n')
    with pytest.raises(errors.Malformed):
        store.write("globalConfig/config.json", text)
    assert store.read("globalConfig/config.json").json() == {"oauthAccount": "me"}
