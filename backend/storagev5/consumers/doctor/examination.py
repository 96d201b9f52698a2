"""One walk over everything that a root holds or stands for, and then the contents that can be checked."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from storagev5.consumers.doctor import entries
from storagev5.consumers.doctor.bookkeeping import check_plugins, check_tasks
from storagev5.consumers.doctor.documents import check_document, is_parsed_by_client
from storagev5.consumers.doctor.findings import Finding, Report
from storagev5.consumers.doctor.streams import check_stream
from storagev5.errors import Malformed, NotFound, StoreError
from storagev5.keys.layout import SANDBOXES
from storagev5.keys.traits import Traits
from storagev5.publish.retention import RETENTION
from storagev5.store import Store
from storagev5.store.usage import Sizes
from storagev5.volumes.protocol import PRIVATE, Path, Stat, is_outside, show

Progress = Callable[[int, int | None], None]
_NEARLY_FULL_BYTES = 1 << 20
_IN_HOME = (".claude.json",)
_IN_PROJECT = ("settings.json", "settings.local.json", "agent-memory")


def examine(store: Store, *, fix: bool = False, progress: Progress = lambda done, total: None) -> Report:
    """`progress` is told the bytes read, and how many there are once that is known."""
    report = _Examination(store, progress).run()
    outcomes: dict[object, StoreError | None] = {}
    for finding in report.findings if fix else ():
        if finding.mend is None:
            continue
        if finding.mend not in outcomes:
            outcomes[finding.mend] = _attempt(finding.mend)
        finding.fixed = outcomes[finding.mend] is None
        if not finding.fixed:
            finding.remedy = f"could not be mended: {outcomes[finding.mend]}"
    return report


def _attempt(mend: Callable[[], object]) -> StoreError | None:
    try:
        with contextlib.suppress(NotFound):
            mend()
    except StoreError as error:
        return error
    return None


class _Examination:
    def __init__(self, store: Store, progress: Progress) -> None:
        self._store, self._volume, self._publisher = store, store.volume, store.publisher
        self._progress = progress
        self._findings: list[Finding] = []
        self._sizes = Sizes()
        self._to_read: list[tuple[Path, int, Traits]] = []
        self._pending: list[Path] = [()]
        self._entered: set[int] = set()
        self._link_homes: set[Path] = set()

    def run(self) -> Report:
        self._check_outside()
        while self._pending:
            directory = self._pending.pop()
            self._note(directory, self._check_directory(directory))
            self._progress(0, None)
        for directory in self._link_homes:
            if (found := self._volume.stat(directory)) and found.id not in self._entered:
                self._note(directory, entries.check_leftovers(self._publisher, directory))
        self._read_contents()
        self._note(("tasks",), check_tasks(self._store))
        self._note(("plugins",), check_plugins(self._store))
        self._note(PRIVATE, self._check_room())
        self._findings.sort(key=lambda finding: finding.path)
        return Report(self._findings, self._sizes.largest_first())

    def _note(self, path: Path, findings: Iterable[Finding]) -> None:
        """What vanishes meanwhile is passed over, and what cannot be read stops no other check."""
        try:
            for finding in findings:
                self._findings.append(finding)
        except NotFound:
            pass
        except StoreError as error:
            if all(finding.path != path for finding in self._findings):
                problem = str(error).removeprefix(f"{show(path)}: ")
                self._findings.append(Finding("unreadable", path, problem, "check its owner, mode and disk"))

    def _check_directory(self, directory: Path) -> Iterator[Finding]:
        for name, found in self._volume.scan(directory).items():
            path = (*directory, name)
            self._note(path, self._check_entry(path, found))
        yield from entries.check_leftovers(self._publisher, directory)

    def _check_outside(self) -> None:
        """Of a home directory or a project, only the client's own files."""
        layout = self._store.layout
        homes = [self._volume.config_home]
        with contextlib.suppress(StoreError):  # The check of the global config will say why.
            homes += layout.directories("settings")
        for directory in filter(is_outside, dict.fromkeys(homes)):
            self._note(directory, self._check_beside(directory))

    def _check_beside(self, directory: Path) -> Iterator[Finding]:
        own = _IN_HOME if len(directory) == 1 else _IN_PROJECT
        for name in self._volume.names(directory):
            path = (*directory, name)
            if name.startswith(own) and (found := self._volume.stat(path)):
                self._note(path, self._check_entry(path, found))
        yield from entries.check_leftovers(self._publisher, directory)

    def _check_entry(self, path: Path, found: Stat) -> Iterator[Finding]:
        private = path[:1] == PRIVATE
        judged = not (private or entries.is_installed(path))
        if judged:
            yield from entries.check_name(path)
        if found.is_directory:
            if found.id not in self._entered:  # Followed links may lead in a circle.
                self._entered.add(found.id)
                self._pending.append(path)
            if path == PRIVATE:
                yield from entries.check_exposure(self._volume, path, found)
            if judged or (private and path[:2] != SANDBOXES):
                yield from entries.check_lock(self._volume, path, found)
        elif not found.is_file:
            if judged or path == PRIVATE:
                yield from entries.check_other(self._volume, path, found)
        elif private:
            self._sizes.count(path, found, None)
        else:
            traits = self._store.layout.traits(path)
            self._sizes.count(path, found, traits.namespace)
            if (real := self._volume.resolve(path)) != path and is_outside(real):
                self._link_homes.add(real[:-1])
            if _holds_records(path, traits) or is_parsed_by_client(path, traits):
                self._to_read.append((path, found.size, traits))
            if judged:
                yield from entries.check_file(self._publisher, path, found, traits)

    def _read_contents(self) -> None:
        done, total = 0, sum(size for _, size, _ in self._to_read)

        def advance(offset: int) -> None:
            self._progress(done + offset, total)

        for path, size, traits in self._to_read:
            advance(0)
            if traits.stream:
                self._note(path, check_stream(self._publisher, path, advance))
            else:
                self._note(path, check_document(self._publisher, path, traits))
            done += size
        advance(0)

    def _check_room(self) -> Iterator[Finding]:
        usage = self._volume.usage()
        if usage.total_bytes and usage.free_bytes < _NEARLY_FULL_BYTES:
            remedy = (
                "remove what you can spare of the largest namespaces; `statefs purge` frees what undo holds"
            )
            yield Finding("disk-full", (), "its disk is full, so nothing can be saved", remedy)
        try:
            self._publisher.versions.retention()
        except Malformed:
            problem = "does not parse, so no earlier version expires"
            yield Finding("unparsable", RETENTION, problem, "run `statefs retention --reset`")


def _holds_records(path: Path, traits: Traits) -> bool:
    return traits.stream and traits.namespace is not None and path[-1].endswith((".jsonl", ".json"))
