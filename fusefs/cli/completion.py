"""Shell completion for arguments that take a key or a scope."""

import re
from collections.abc import Callable, Iterable
from functools import partial

import typer

from storagev5.errors import StoreError
from storagev5.keys.scopes import Scope
from storagev5.store import Entry, Store, open_store

_SAFE_IN_SHELL = re.compile(r"[\w@%+=,./-]+")


def name_of_child(child: Entry | Scope) -> str:
    return f"{child}/" if isinstance(child, Scope) else child.key


def complete_key(ctx: typer.Context, incomplete: str) -> list[str]:
    return _complete(ctx, incomplete, _stored)


def complete_kept_key(ctx: typer.Context, incomplete: str) -> list[str]:
    """The keys that have earlier versions, which a deleted key has and a new one has not."""
    return _complete(ctx, incomplete, _kept)


def _complete(ctx: typer.Context, incomplete: str, near: Callable[[Store, str], Iterable[str]]) -> list[str]:
    try:
        with open_store(ctx.params.get("root"), follow_links=ctx.params.get("follow_links")) as store:
            return _offer(partial(near, store), incomplete)
    except StoreError:
        return []


def _offer(near: Callable[[str], Iterable[str]], incomplete: str) -> list[str]:
    # The shell puts a completion on the command line unquoted.
    names = [
        name for name in near(incomplete) if name.startswith(incomplete) and _SAFE_IN_SHELL.fullmatch(name)
    ]
    if len(names) == 1 and names[0].endswith("/") and names[0] != incomplete:
        return _offer(near, names[0]) or names  # A lone match would get a space after it.
    return names


def _stored(store: Store, above: str) -> Iterable[str]:
    while True:
        try:
            scope = Scope(above := above.rpartition("/")[0])
        except StoreError:
            continue
        return map(name_of_child, store.list_subkeys(scope))


def _kept(store: Store, incomplete: str) -> Iterable[str]:
    paths = {version.path for version in store.publisher.versions.all()}
    keys = filter(None, map(store.layout.mount_path_of, paths))
    return sorted({key[: key.find("/", len(incomplete)) + 1 or None] for key in keys})
