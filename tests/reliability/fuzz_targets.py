"""Each parser that statefs wrote itself, with what must hold for any input.

`python -m tests.reliability.fuzz_targets NAME DIRECTORY [LIBFUZZER OPTION...]` runs one.
"""

import contextlib
import copy
import json
import logging
import os
import re
import sys
from pathlib import Path

import atheris
from markdown_it import MarkdownIt

with atheris.instrument_imports(include=["storagev5", "fusefs"]):
    from fusefs.views.sessions.markdown import Conversation, header
    from storagev5 import open_store, records
    from storagev5.consumers.doctor.salvage import is_whole, salvage
    from storagev5.consumers.transcript.reduction import reduce
    from storagev5.domains import Domains, JsonBackend
    from storagev5.domains.inspection import check_domains, list_domains
    from storagev5.domains.projcache.replay import replay
    from storagev5.domains.projcache.schema import SESSION_PROJCACHE
    from storagev5.errors import InvalidKey, Malformed, StoreError
    from storagev5.keys import key_from_json, parse_key_or_scope
    from storagev5.keys.models import Key
    from storagev5.publish.origins import read_origins
    from storagev5.publish.retention import read_retention
    from storagev5.publish.version_names import VERSIONS, Reason, read_name, stored_path
    from storagev5.text import printable
    from storagev5.undo import list_versions, restore

from tests.domains.samples import notes_spec, single
from tests.sessions.logs import custom_title, lines, prompt, reply
from tests.support.namespace_samples import SAMPLES
from tests.support.publishing import plant

_ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    1e308,
    "",
    "\ud800",
    "../x",
    "\0",
    "```",
    "<b>",
    [],
    {},
    [[]],
    {"": {}},
]
_ODD += ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", json.loads("[" * 300 + "]" * 300)]
_OWN_HTML = re.compile(r"<details><summary>[^<>]*</summary>\n?|</details>\n?")
_MARKDOWN = MarkdownIt("commonmark")
_CHECKPOINT = {"identity": {"createdAt": 1, "cwd": "/w"}, "rows": {"title": {"ver": 1, "seq": 0, "val": "t"}}}
_CALL = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls"}}
_RESULT = {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "a"}]}
_TRANSCRIPT = [
    prompt("hello", uuid="1", parentUuid=None, forkedFrom={"sessionId": "s"}, gitBranch="main"),
    {"type": "progress", "uuid": "2", "parentUuid": "1", "data": {"message": {"message": {"usage": {}}}}},
    reply([{"type": "thinking", "thinking": "hm"}, _CALL], uuid="3", parentUuid="2"),
    prompt([_RESULT], uuid="4", parentUuid="3", toolUseResult={"agentId": "a"}),
    {
        "type": "system",
        "subtype": "compact_boundary",
        "uuid": "5",
        "compactMetadata": {"preservedSegment": {}},
    },
    {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "more"}},
    {"type": "file-history-snapshot", "messageId": "1", "snapshot": {}},
    custom_title("title"),
]
# Each file, with a document that belongs in it.
_DOMAIN_FILES = {
    "notes.json": single(3, {"a": {"text": "one", "tags": ["x"]}}, {"count": 1}),
    "notes/notes/a.json": {"version": 3, "record": {"text": "one"}},
    "notes/global.json": {"version": 3, "record": {"count": 1}},
    "notes/journal": {
        "version": 3,
        "record": [["notes", "a", {"text": "one"}], ["notes", "b"], ["", "", {}]],
    },
    "session_projcache.json": single(3, {"s": _CHECKPOINT}, None, "session_projcache", "sessions"),
    "session_projcache/sessions/s.json": {"version": 6, "record": _CHECKPOINT},
}
_SETTINGS_FILES = {
    ".statefs/retention.json": {"enabled": True, "maxDays": 30, "maxBytes": 1 << 20},
    ".statefs/origins.json": {"moves": [[["plans", "a"], ["skills"], 1]], "secrets": ["1-2-3"]},
}


def _places(value):
    for name in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, name
        if isinstance(value[name], dict | list) and not any(value[name] is odd for odd in _ODD):
            yield from _places(value[name])


def _bent(document, data):
    """Random bytes seldom parse, so these choose which parts of a good document get which odd values."""
    holder, choices = [copy.deepcopy(document)], atheris.FuzzedDataProvider(data)
    for _ in range(choices.ConsumeIntInRange(1, 4)):
        parent, name = choices.PickValueInList(list(_places(holder)))
        kind = choices.ConsumeIntInRange(0, len(_ODD) + 3)
        if kind < len(_ODD):
            parent[name] = _ODD[kind]
        elif kind == len(_ODD) and isinstance(parent, dict):
            parent[choices.ConsumeUnicode(8)] = parent.pop(name)
        else:
            parent[name] = choices.ConsumeUnicode(40)
    return holder[0]


def _one_of(files, data):
    name, document = list(files.items())[sum(data[:1]) % len(files)]
    return name, data[2:] if data[1:2] == b"=" else json.dumps(_bent(document, data[1:])).encode()


def _file_seeds(files):
    return [
        bytes([number]) + b"=" + json.dumps(document).encode()
        for number, document in enumerate(files.values())
    ]


def key_paths(data, store, root):
    text = os.fsdecode(data)
    path = tuple(text.split("/"))
    store.layout.traits(path)
    if (name := store.layout.mount_path_of(path)) is not None:
        assert store.layout.locate(name) == path
    try:
        key = parse_key_or_scope(text)
    except InvalidKey as error:
        assert str(error).isprintable() and len(str(error)) < 2000
        return
    assert str(key) == text.removesuffix("/")
    if isinstance(key, Key):
        assert key_from_json(key.model_dump()) == key
        with contextlib.suppress(StoreError):  # A project that is not listed.
            path = store.layout.locate(key)
            assert store.layout.mount_path_of(path) == text
            assert path[0] != ".statefs" and not {"", ".", ".."} & set(path)


def record_lines(data, store, root):
    records._FIRST_READ_BYTES = records._LARGEST_READ_BYTES = 1 + len(data) % 9
    plant(root, "history.jsonl", data)
    with store.volume.open(("history.jsonl",)) as file:
        found = list(records.lines_forward(file, keep_blank=True))
        assert b"".join(record.raw for record in found) == data
        assert found == list(records.lines_backward(file, keep_blank=True))[::-1]
    witness = store.witness("history/history.jsonl")
    assert witness.size + witness.torn_tail_bytes == len(data)
    for record in found:
        assert data[record.offset : record.end] == record.raw
        with contextlib.suppress(Malformed):
            value = record.json()
            assert value == json.loads(record.raw.decode("utf-8-sig"))
            assert records.parse_json(records.dump_json(value)) == value
        if not is_whole(record.raw):
            assert all(is_whole(piece) and piece in data for piece in salvage(record.data).records)


def transcripts(data, store, root):
    events = None if data[:1] == b"=" else _bent(_TRANSCRIPT, data)
    plant(root, "t.jsonl", lines(events) if isinstance(events, list) else data[1:])
    with store.volume.open(("t.jsonl",)) as file:
        found = list(records.lines_forward(file))
        summary, checkpoint = replay(file, None, lambda offset: None)
        assert (
            replay(file, records.parse_json(records.dump_json(checkpoint)), lambda offset: None).summary
            == summary
        )
    conversation = Conversation("s", is_subagent=False)
    text = (header(summary, "s", "s.jsonl") + b"".join(map(conversation.render, found))).decode()
    assert not re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]", text)
    for token in _MARKDOWN.parse(text):
        assert token.type != "html_block" or _OWN_HTML.fullmatch(token.content)
        for child in token.children or ():
            assert child.type not in ("html_inline", "image")
            assert child.type != "link_open" or child.attrs["href"].startswith("subagents/")
    reduction = reduce(found)
    remaining = list(reduction.apply(found))
    assert len(remaining) == len(found) - reduction.dropped
    assert all(record.raw in remaining for record in found if not is_whole(record.raw))


def domain_documents(data, store, root):
    name, text = _one_of(_DOMAIN_FILES, data)
    file = plant(root, f".statefs/domains/{name}", text)
    list_domains(store.volume)
    check_domains(store.volume)
    specs = [
        notes_spec(),
        notes_spec(layout="per-record", invalid_records="backup-and-skip"),
        SESSION_PROJCACHE,
    ]
    for spec in specs:
        backend = JsonBackend(store.publisher, read_only=True)
        with contextlib.suppress(StoreError), Domains({"json": backend}, "json").open(spec) as domain:
            for table in spec.tables:
                domain.table(table).entries()
    assert file.read_bytes() == text
    file.unlink()


def undo_settings(data, store, root):
    file = plant(root, *_one_of(_SETTINGS_FILES, data))
    with contextlib.suppress(Malformed):
        assert read_retention(store.volume).max_age_ns >= 0
    origins = read_origins(store.volume)
    store.layout.traits(origins.origin(("plans", "a", "b.md"))[0])
    origins.copied(("plans",), ("x",), uncovers=True).with_secrets([store.volume.stat(())])
    file.unlink()


def version_names(data, store, root):
    text, found = os.fsdecode(data), store.volume.stat(())._replace(mode=0o100600)
    program, *path = text.replace("\0", "").split("|")
    if path and all(segment not in ("", ".", "..") and "/" not in segment for segment in path):
        stored = stored_path(1 << 60, tuple(path), Reason.DELETED, 0o640, program)
        assert all(0 < len(os.fsencode(name)) <= 255 and name not in (".", "..") for name in stored)
        version = read_name(stored, found)
        assert (version.path, version.program or "") == (tuple(path), printable(program)[:64])
    if "/" not in text and "\0" not in text and len(data) < 256 and read_name((*VERSIONS, text), found):
        file = plant(root, "/".join((*VERSIONS, text)))
        with contextlib.suppress(StoreError):
            for earlier in list_versions(store.publisher):
                restore(store.publisher, earlier.key, dry_run=True)
        file.unlink()


TARGETS = {
    key_paths: [path.encode() for sample in SAMPLES for path in sample],
    record_lines: [
        b'\xef\xbb\xbf{"a":[1,1e5,"\\ud800"]}\r\n\n{"b":\0\0{"sessionId":1}{"c',
        b"12345678901234567890\n",
    ],
    transcripts: [b"=" + lines([event]) for event in _TRANSCRIPT],
    domain_documents: _file_seeds(_DOMAIN_FILES),
    undo_settings: _file_seeds(_SETTINGS_FILES),
    version_names: [
        b"vim|plans|%2C+,\xff" + b"\xc3\xa9" * 110,
        b"18c0ffee00000000,deleted,600,vim,plans+a%2B.md,kept",
    ],
}


def main(name, directory):
    target, corpus, root = globals()[name], Path(directory, "corpus"), Path(directory, "root")
    for number, seed in enumerate(TARGETS[target]):
        plant(corpus, f"seed-{number}", seed)
    root.mkdir(exist_ok=True)
    logging.disable()
    store = open_store(root)
    options = [sys.argv[0], str(corpus), f"-artifact_prefix={directory}/", *sys.argv[3:]]
    atheris.Setup(options, lambda data: target(data, store, root))
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:3])
