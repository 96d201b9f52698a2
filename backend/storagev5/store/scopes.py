"""Scopes: list them, and delete them."""

import contextlib
from collections.abc import Iterator
from itertools import islice

from storagev5.errors import InvalidArgument, NotFound, StoreError
from storagev5.keys.scopes import Scope, parse_scope
from storagev5.keys.working import LOCK
from storagev5.store.base import StoreBase
from storagev5.store.results import Entry, Listing
from storagev5.volumes.protocol import Path, is_outside


def as_scope(scope: Scope | str) -> Scope:
    return scope if isinstance(scope, Scope) else parse_scope(str(scope))


class Scopes(StoreBase):
    def walk(self, scope: Scope | str = "", after: str | None = None) -> Iterator[Entry]:
        """Every key in a scope, at any depth, in order, from just past the key `after`."""
        return map(Entry._make, self.layout.walk(as_scope(scope), after))

    def list_subkeys(self, scope: Scope | str = "") -> list[Entry | Scope]:
        """The keys and the scopes directly in a scope."""
        children = self.layout.children(as_scope(scope))
        return [child if isinstance(child, Scope) else Entry._make(child) for child in children]

    def delete_scope(self, scope: Scope | str) -> int:
        """Remove every key in a scope, one by one, and return how many. Other files stay."""
        scope = as_scope(scope)
        if not scope.mount_path:
            raise InvalidArgument("the empty scope is the whole store; name a namespace")
        removed, directories = 0, set()
        for entry in self.walk(scope):
            with contextlib.suppress(NotFound):
                self.publisher.remove(entry.path, program=self.program, allow_shared=False)
                removed += 1
                directories.add(entry.path[:-1])
        for directory in directories:
            with contextlib.suppress(NotFound):
                self.volume.sync_directory(directory)
        for home in self.layout.directories(scope):
            self._prune(scope, home)
        return removed

    def _prune(self, scope: Scope, directory: Path) -> None:
        """An empty directory may be someone's lock, and those at the top are not the scope's alone."""
        with contextlib.suppress(StoreError):
            for name, found in self.volume.scan(directory).items():
                below = (*directory, name)
                if found.is_directory and not name.endswith(LOCK) and self.layout.may_hold(scope, below):
                    self._prune(scope, below)
            if len(directory) > (2 if is_outside(directory) else 1):
                self.publisher.rmdir(directory)

    def list(self, scope: Scope | str = "", after: str | None = None, *, limit: int = 1000) -> Listing:
        """One page of `walk`. A key that stays while you page is listed exactly once."""
        if limit < 1:
            raise InvalidArgument(f"a page needs a limit of at least 1, not {limit}")
        entries = [*islice(self.walk(scope, after), limit + 1)]
        return Listing(entries[:limit], entries[limit - 1].key if len(entries) > limit else None)
