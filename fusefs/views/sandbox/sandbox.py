"""What the directories of one sandbox share."""

from collections.abc import Callable, Iterator

from fusefs.views.entries import unbacked_stat
from fusefs.views.sandbox.configuration import Configuration
from fusefs.views.sandbox.history import ProjectHistory
from fusefs.views.sandbox.ledger import Ledger
from fusefs.views.sandbox.policy import Policy, Rule, Treatment
from fusefs.views.sandbox.quota import Quota
from fusefs.views.sandbox.screen import RecordScreen
from fusefs.views.sandbox.spec import SandboxSpec
from fusefs.views.tree import Access
from storagev5.errors import NotFound
from storagev5.publish.publisher import Publisher
from storagev5.volumes.protocol import Path


class Sandbox:
    def __init__(self, publisher: Publisher, spec: SandboxSpec) -> None:
        self.spec = spec
        self.volume = volume = publisher.volume
        self._layout = publisher.layout
        self.policy = Policy(spec.shown_key, spec.share_credentials)
        self.ledger = Ledger(volume, (*spec.home, "ledger"))
        self.configuration = Configuration(volume, spec)
        self.history = ProjectHistory(publisher, spec, self.ledger)
        self.unlisted_bytes: Callable[[], int] = lambda: 0
        self._appended = 0
        self.quota = Quota(volume, spec.quota, self._holdings, lambda: self._appended + self.unlisted_bytes())
        self.always_there = ("projects", f"projects/{spec.shown_key}")
        root = volume.stat(())
        if root is None:
            raise NotFound(f"{volume.name}: no such directory; name the state directory with --root")
        self.blank = unbacked_stat("", root)
        """Stands in for a directory that the view shows and the volume lacks."""
        self.writable = Access(charge=self.quota.charge)
        screen = RecordScreen(volume, spec.id[:8], (spec.shown_as, spec.project), self.ledger.is_foreign)
        self._accesses = {
            Treatment.SCREENED: self.writable._replace(screen=screen),
            Treatment.READ_ONLY: Access(writable=False),
            Treatment.TRANSLATED: Access(writable=False),
        }

    def access(self, rule: Rule) -> Access:
        return self._accesses.get(rule.treatment, self.writable)

    def _holdings(self) -> Iterator[Path]:
        yield self.spec.private_root
        yield "projects", self.spec.host_key
        yield from (path for path in self.ledger.paths() if len(path) == 2 and self.ledger.owns(path))
        if self.spec.share_credentials:
            yield (".credentials.json",)

    def append_history(self, lines: bytes) -> None:
        stored = self.history.stored_form(lines)
        self.quota.charge(len(stored))
        self.history.append(stored)
        self._appended += len(stored)

    def may_claim(self, path: Path) -> bool:
        """Whether the host has no use for this name: a session's task list is named before it exists."""
        if self.volume.stat(path) is not None:
            return False
        if path[0] != "tasks" or len(path) > 2 or self.volume.stat(("projects",)) is None:
            return True
        return not any(
            self.volume.stat(("projects", key, f"{path[1][:240]}.jsonl"))
            for key, found in self.volume.scan(("projects",)).items()
            if found.is_directory and key != self.spec.host_key
        )

    def is_link(self, path: Path) -> bool:
        found = self.volume.stat(path)
        followed = self.volume.resolve(path) != (*self.volume.resolve(path[:-1]), path[-1])
        return followed or (found is not None and found.is_symlink)

    def leads_astray(self, path: Path) -> bool:
        """Whether a followed link ends at a secret or in another project, which no --follow-links shares."""
        target = self.volume.resolve(path)
        if target == path or path == (".credentials.json",):
            return False
        if target[0] == "projects":
            return target[1:2] != (self.spec.host_key,)
        return (
            target in (self._layout.global_config, ("history.jsonl",)) or self._layout.traits(target).secret
        )
