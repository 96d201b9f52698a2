"""get, put, append, rm, stat, ls and watch."""

import base64
import codecs
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any

import typer

from fusefs.cli.completion import complete_key, name_of_child
from fusefs.cli.consent import confirm_removal
from fusefs.cli.options import DryRun, FollowLinks, Json, Root, Yes
from fusefs.cli.output import print_bytes, print_json
from storagev5.errors import InvalidArgument, InvalidKey, NotFound
from storagev5.keys.scopes import Scope
from storagev5.keys.traits import Discipline
from storagev5.limits import MAX_RECORD_BYTES
from storagev5.publish.preconditions import IfAbsent, IfMatch
from storagev5.publish.publisher import check_value_size
from storagev5.store import Entry, Store, Value, open_store
from storagev5.text import printable
from storagev5.volumes.protocol import COPY_BYTES

app = typer.Typer()

_APPEND_BATCH_BYTES = 64 << 20


KeyArgument = Annotated[
    str, typer.Argument(metavar="KEY", autocompletion=complete_key, help="Such as settings/user.json.")
]
Target = Annotated[
    str,
    typer.Argument(metavar="KEY|SCOPE", autocompletion=complete_key, help="A key, or a directory of keys."),
]
IfMatchOption = Annotated[
    str | None, typer.Option("--if-match", metavar="VERSION", help="Only if this is still its version.")
]


def _describe(store: Store, entry: Entry) -> dict[str, Any]:
    modified = datetime.fromtimestamp(entry.stat.mtime_ns / 1e9, UTC)
    return {
        "key": entry.key,
        "version": entry.version,
        "size": entry.size,
        "path": os.path.join(store.volume.name, *entry.path),
        "mode": f"{entry.stat.permissions:04o}",
        "modified": modified.isoformat(timespec="milliseconds"),
    }


def _content(value: Value) -> dict[str, str]:
    try:
        return {"text": value.data.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value.data).decode()}


@app.command()
def get(key: KeyArgument, root: Root = None, follow_links: FollowLinks = None, as_json: Json = False) -> None:
    """Print a value or a stream."""
    with open_store(root, follow_links=follow_links) as store:
        if as_json:
            value = store.read(key)
            print_json(
                {"key": value.key, "version": value.version, "size": len(value.data), **_content(value)}
            )
        else:
            with store.open(key) as file:
                print_bytes(file.chunks())


@app.command()
def put(
    key: KeyArgument,
    publish: Annotated[
        Discipline | None, typer.Option(help="How to write. Default: the key's own way.")
    ] = None,
    if_absent: Annotated[bool, typer.Option("--if-absent", help="Only if it has no value yet.")] = False,
    if_match: IfMatchOption = None,
    mode: Annotated[str | None, typer.Option(metavar="OCTAL", help="Default: as it is, or 600.")] = None,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Store standard input as a value."""
    if if_absent and if_match is not None:
        raise InvalidArgument("--if-absent and --if-match cannot both hold; give one of them")
    if mode is not None and not re.fullmatch(r"[0-7]{1,5}", mode):
        raise InvalidArgument(f"--mode {mode}: is not octal; give a mode such as 644")
    precondition = IfAbsent() if if_absent else None if if_match is None else IfMatch(if_match)
    chunks = iter(lambda: sys.stdin.buffer.read(COPY_BYTES), b"")
    with open_store(root, follow_links=follow_links, program="statefs put") as store:
        path = store.layout.locate(key)
        check_value_size(path, _input_size(), store.layout.traits(path))
        permissions = None if mode is None else int(mode, 8)
        version = store.write(key, chunks, precondition=precondition, publish=publish, mode=permissions)
    if as_json:
        print_json({"key": key, "version": version})


def _input_size() -> int:
    """0 for a pipe."""
    size = os.fstat(0).st_size
    return size and size - os.lseek(0, 0, os.SEEK_CUR)


def _input_batches(json_lines: bool) -> Iterator[list[bytes]]:
    lines: list[bytes] = []
    size = 0
    while line := sys.stdin.buffer.readline(MAX_RECORD_BYTES + 3):
        line = line.removeprefix(codecs.BOM_UTF8)
        if line.strip() or not json_lines:
            lines.append(line.removesuffix(b"\n").removesuffix(b"\r"))
            size += len(line)
        if size >= _APPEND_BATCH_BYTES:
            yield lines
            lines, size = [], 0
    yield lines


@app.command()
def append(
    key: KeyArgument, root: Root = None, follow_links: FollowLinks = None, as_json: Json = False
) -> None:
    """Add each line of standard input to a stream, as a whole record."""
    count, version = 0, None
    with open_store(root, follow_links=follow_links, program="statefs append") as store:
        for lines in filter(None, _input_batches(store.layout.traits(store.layout.locate(key)).json_lines)):
            version = store.append(key, lines)
            count += len(lines)
    if as_json:
        print_json({"key": key, "records": count, "version": version})


def _existing(store: Store, target: str) -> Scope | str:
    found = store.key_or_scope(target)
    if isinstance(found, Scope) and not store.exists(found):
        raise NotFound(f"{found}: no such scope")
    return found


@app.command()
def rm(
    target: Target,
    yes: Yes = False,
    dry_run: DryRun = False,
    if_match: IfMatchOption = None,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Remove a key, or after asking, every key in a scope."""
    with open_store(root, follow_links=follow_links, program="statefs rm") as store:
        found = _existing(store, target)
        if isinstance(found, Scope) and if_match is not None:
            raise InvalidArgument(f"{found}: a scope has no version; leave out --if-match")
        condition = None if if_match is None else IfMatch(if_match)
        if dry_run:
            entries = list(_listed(store, target, recursive=True))
            removed = len(entries)
            if condition and isinstance(entry := entries[0], Entry):
                condition.check(entry.path, entry.stat)
            if not as_json:
                sys.stdout.writelines(f"Would remove {printable(name_of_child(one))}\n" for one in entries)
        elif not isinstance(found, Scope):
            removed = int(store.delete(found, precondition=condition))
        else:
            if not yes and found.mount_path:
                confirm_removal(f"{sum(1 for _ in store.walk(found))} key(s) in {printable(str(found))}/")
            removed = store.delete_scope(found)
    if as_json:
        print_json({"removed": removed} | ({"dryRun": True} if dry_run else {}))


@app.command()
def stat(
    key: KeyArgument, root: Root = None, follow_links: FollowLinks = None, as_json: Json = False
) -> None:
    """Show a key's version, size and path."""
    with open_store(root, follow_links=follow_links) as store:
        entry = store.stat(key)
        traits = store.layout.traits(entry.path)
        facts = _describe(store, entry) | {"publish": traits.discipline}
        if traits.stream:
            facts["tornTailBytes"] = store.witness(key).torn_tail_bytes
    if as_json:
        print_json(facts)
    else:
        for name, fact in facts.items():
            print(f"{name}: {printable(str(fact))}")


def _listed(store: Store, target: str, recursive: bool) -> Iterable[Entry | Scope]:
    try:
        found = _existing(store, target)
    except InvalidKey as no_scope:
        # The mount has directories that are no scopes, such as `cache`.
        try:
            listed = list(store.layout.walk(target) if recursive else store.layout.children(target))
        except InvalidKey:
            raise no_scope from None
        return [child if isinstance(child, Scope) else Entry._make(child) for child in listed]
    if isinstance(found, Scope):
        return store.walk(found) if recursive else store.list_subkeys(found)
    return [store.stat(found)]


@app.command()
def ls(
    scope: Annotated[
        str, typer.Argument(autocompletion=complete_key, help="Default: the namespaces.", show_default=False)
    ] = "",
    recursive: Annotated[bool, typer.Option("--recursive", "-r", help="Every key, at any depth.")] = False,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """List the keys and scopes in a scope."""
    with open_store(root, follow_links=follow_links) as store:
        children = _listed(store, scope, recursive)
        if as_json:
            print_json([{"scope": str(c)} if isinstance(c, Scope) else _describe(store, c) for c in children])
        else:
            sys.stdout.writelines(f"{printable(name_of_child(child))}\n" for child in children)
            sys.stdout.flush()


@app.command()
def watch(
    target: Target,
    count: Annotated[int | None, typer.Option(min=1, metavar="N", help="End after N events.")] = None,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Print a line for each change, whichever program makes it."""
    with open_store(root, follow_links=follow_links) as store, store.subscribe(target) as events:
        print(f"watching {printable(target)}", file=sys.stderr, flush=True)
        for event in islice(events, count):
            print(
                json.dumps(event._asdict()) if as_json else f"{event.kind} {printable(event.key)}", flush=True
            )
