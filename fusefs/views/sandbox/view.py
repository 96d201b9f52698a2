"""The directories of a sandbox. Each name is the host's or the sandbox's own, as the policy says."""

import errno
import os
import stat as modes
from collections.abc import Callable
from functools import partial

from fusefs.views.entries import guarded_entry
from fusefs.views.sandbox.history import HISTORY
from fusefs.views.sandbox.policy import OTHERWISE, Rule, Treatment
from fusefs.views.sandbox.quota import NAME_BYTES
from fusefs.views.sandbox.sandbox import Sandbox
from fusefs.views.tree import Directory, Entry, Generated, Place, Reader, Symlink
from storagev5.errors import InvalidKey, IoFailure, ReadOnly, Refused
from storagev5.keys.layout import link_refusal
from storagev5.keys.rules import check_segment, quote
from storagev5.keys.shapes import path_fault
from storagev5.volumes.protocol import Path, Stat

_FOLDERS = (Treatment.FOLDER, Treatment.SHARED_FOLDER)
_READ_ONLY = (Treatment.READ_ONLY, Treatment.TRANSLATED)
_PRIVATE_REGION = "private"


def root_directory(sandbox: Sandbox, reader: Reader) -> Directory:
    found = reader.stat(sandbox.spec.private_root) or sandbox.blank
    return MixedDirectory(sandbox, "", (), Rule("", Treatment.FOLDER), found)


def _admit_name(sandbox: Sandbox, directory: Path, name: str) -> None:
    check_segment(name)
    if fault := path_fault((*directory, name)):
        raise InvalidKey(f"{quote(name)}: {fault}; use a shallower directory")
    sandbox.quota.charge(NAME_BYTES)


class PrivateDirectory(Directory):
    """All of it is the sandbox's own."""

    def __init__(self, sandbox: Sandbox, path: Path, found: Stat) -> None:
        self._sandbox = sandbox
        self._path = self.mirror = path
        self.stat = found
        self.own = Place(path, sandbox.writable)

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        path = (*self._path, name)
        found = reader.stat(path)
        return found and _private_entry(self._sandbox, path, found)

    def entries(self, reader: Reader) -> dict[str, Entry]:
        listed = reader.scan(self._path).items()
        return {name: _private_entry(self._sandbox, (*self._path, name), found) for name, found in listed}

    def place_new(self, name: str, *, is_directory: bool) -> Place:
        _admit_name(self._sandbox, self._path, name)
        return self.place_existing(name, is_directory=is_directory)

    def place_existing(self, name: str, *, is_directory: bool) -> Place:
        return Place((*self._path, name), self._sandbox.writable, _PRIVATE_REGION)


def _private_entry(sandbox: Sandbox, path: Path, found: Stat) -> Entry:
    return (
        PrivateDirectory(sandbox, path, found)
        if found.is_directory
        else guarded_entry(path[-1], path, found, sandbox.writable)
    )


class MixedDirectory(Directory):
    """A directory of the host, and its twin among the private files. Either may be missing."""

    def __init__(self, sandbox: Sandbox, shown: str, host: Path, rule: Rule, found: Stat) -> None:
        self._sandbox = sandbox
        self._shown = shown
        """Its path in the view, ending in a slash unless it is the top."""
        self._host = host
        self._twin = (*sandbox.spec.private_root, *shown.split("/")[:-1])
        self._rule = rule
        self.stat = found
        self.mirror = self._twin if shown in ("", "projects/", "plugins/") else host
        if rule.treatment is Treatment.FOLDER:
            self.own = Place(self._twin, sandbox.writable, make_parents=True)
        else:
            self.own = Place(host, sandbox.access(rule))

    def mounted(self, unlisted_bytes: Callable[[], int]) -> None:
        self._sandbox.unlisted_bytes = unlisted_bytes

    def unmounted(self) -> None:
        self._sandbox.ledger.close()

    def _rule_for(self, name: str) -> Rule:
        return self._sandbox.policy.rule_for(self._shown + name)

    def _host_path(self, name: str) -> Path:
        return (*self._host, self._sandbox.spec.host_key if self._shown == "projects/" else name)

    def lookup(self, name: str, reader: Reader) -> Entry | None:
        rule = self._rule_for(name)
        if rule.treatment is Treatment.PRIVATE:
            return self._private(name, reader)
        if rule.treatment is Treatment.ABSENT:
            return None
        return self._shared(name, rule, reader.stat(self._host_path(name)), reader)

    def entries(self, reader: Reader) -> dict[str, Entry]:
        listed: dict[str, Entry | None] = {}
        if self._shown == "projects/":
            unasked = {self._sandbox.spec.shown_key}
        else:
            unasked = set() if self._shown else {"projects", *HISTORY}
            for name, found in reader.scan(self._host).items():
                rule = self._rule_for(name)
                if rule.treatment not in (Treatment.PRIVATE, Treatment.ABSENT):
                    listed[name] = self._shared(name, rule, found, reader)
        for name in (unasked | reader.scan(self._twin).keys()) - listed.keys():
            listed[name] = self.lookup(name, reader)
        return {name: entry for name, entry in listed.items() if entry is not None}

    def _private(self, name: str, reader: Reader) -> Entry | None:
        path = (*self._twin, name)
        found = reader.stat(path)
        return found and _private_entry(self._sandbox, path, found)

    def _shared(self, name: str, rule: Rule, found: Stat | None, reader: Reader) -> Entry | None:
        sandbox, path, treatment = self._sandbox, self._host_path(name), rule.treatment
        if treatment is Treatment.OWNED and not sandbox.ledger.follows(path, found, reader):
            return self._private(name, reader)
        if found is not None and sandbox.leads_astray(path):
            return Symlink(name, found, link_refusal(path))
        if treatment in _FOLDERS and not (found and (found.is_directory or found.is_symlink)):
            found = reader.stat((*self._twin, name))
            if found is not None and not found.is_directory:
                return self._private(name, reader)
            found = found or (sandbox.blank if self._shown + name in sandbox.always_there else None)
        if treatment is Treatment.HISTORY and (found is None or found.is_file):
            empty = sandbox.blank._replace(mode=modes.S_IFREG | 0o600, links=1)
            return Generated(found or empty, sandbox.history.render, sandbox.append_history)
        if found is None:
            return None
        if found.is_directory:
            return MixedDirectory(sandbox, f"{self._shown}{name}/", path, rule, found)
        if treatment is Treatment.TRANSLATED:
            return Generated(found, partial(sandbox.configuration.translated, path))
        return guarded_entry(name, path, found, sandbox.access(rule))

    def place_new(self, name: str, *, is_directory: bool) -> Place:
        sandbox, rule, path = self._sandbox, self._writable_rule(name), self._host_path(name)
        if is_directory and rule.treatment is Treatment.SCREENED:
            raise Refused(f"{quote(self._shown + name)} is a transcript's name; choose another")
        if not is_directory and rule.treatment is Treatment.LOCK:
            raise Refused(f"{quote(self._shown + name)} is a lock; take it with mkdir")
        _admit_name(sandbox, self._twin, name)
        if rule.treatment is Treatment.OWNED and not sandbox.ledger.owns(path):
            if sandbox.volume.stat((*self._twin, name)) is not None or not sandbox.may_claim(path):
                return self._place(name, OTHERWISE, is_directory)
            claim = partial(sandbox.ledger.enter, path)
            return self._place(name, rule, is_directory)._replace(exclusive=True, done=claim)
        return self._place(name, rule, is_directory)

    def place_existing(self, name: str, *, is_directory: bool) -> Place:
        sandbox, rule, path = self._sandbox, self._writable_rule(name), self._host_path(name)
        if rule.treatment is Treatment.OWNED and not sandbox.ledger.owns(path):
            return self._place(name, OTHERWISE, is_directory)
        place = self._place(name, rule, is_directory)
        if self._shown + name in sandbox.always_there:
            raise Refused(f"{quote(self._shown + name)} is always there; remove what is in it")
        if place.path == path and sandbox.is_link(path):
            # Under another name it would lead the host's client elsewhere.
            raise Refused(f"{quote(self._shown + name)} is a symlink; move or remove it on the host")
        if is_directory and place.path == path and not self._make_way_for_removal(name):
            return self._place(name, OTHERWISE, is_directory)._replace(region=None)
        if rule.treatment is Treatment.OWNED:
            return place._replace(done=partial(sandbox.ledger.strike, path))
        return place

    def _make_way_for_removal(self, name: str) -> bool:
        """A directory is both the host's and its twin. Returns whether the host has it."""
        volume, twin = self._sandbox.volume, (*self._twin, name)
        if volume.stat(twin) is None:
            return True
        if volume.stat(self._host_path(name)) is None:
            return False
        if volume.names(twin):
            raise IoFailure(f"{quote(self._shown + name)}: {os.strerror(errno.ENOTEMPTY)}", errno.ENOTEMPTY)
        volume.rmdir(twin)
        return True

    def _writable_rule(self, name: str) -> Rule:
        rule, shown = self._rule_for(name), quote(self._shown + name)
        if rule.treatment in _READ_ONLY:
            raise ReadOnly(f"{shown} is read-only in a sandbox; change it on the host")
        if rule.treatment is Treatment.HISTORY:
            raise Refused(f"{shown} takes only appends in a sandbox")
        if rule.treatment is Treatment.ABSENT:
            raise Refused(f"{shown} is a name that a sandbox may not have here")
        return rule

    def _place(self, name: str, rule: Rule, is_directory: bool) -> Place:
        sandbox, treatment = self._sandbox, rule.treatment
        if treatment is Treatment.FOLDER or (treatment is Treatment.SHARED_FOLDER and not is_directory):
            return Place((*self._twin, name), sandbox.writable, make_parents=True)
        if treatment is Treatment.PRIVATE:
            return Place((*self._twin, name), sandbox.writable, _PRIVATE_REGION, make_parents=True)
        # A directory moves whole only where every name below is treated alike. And not deeper, where
        # its files could pass the depth limit, lose their keys, and be deleted past undo.
        alike = treatment is Treatment.SHARED and rule == self._rule
        region = (rule, len(self._host)) if alike else None
        return Place(self._host_path(name), sandbox.access(rule), region, make_parents=True)
