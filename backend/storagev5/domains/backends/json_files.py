"""The JSON backend, which runs on any volume."""

import time

from storagev5.domains.backends.documents import DOMAINS, Documents
from storagev5.domains.backends.per_record import PerRecordUnit
from storagev5.domains.backends.protocol import BACKUP, BACKUP_TIME, Backend, Unit
from storagev5.domains.backends.single import SingleUnit
from storagev5.domains.spec import DomainSpec
from storagev5.publish.publisher import Publisher
from storagev5.volumes.protocol import Path, walk


class JsonBackend(Backend):
    """`directory=()` opens a volume that is a deepseek-harness `storages` directory.

    `durable=False` is for caches: nothing is synced, and a crash may cut a transaction short.
    """

    def __init__(
        self,
        publisher: Publisher,
        directory: Path = DOMAINS,
        *,
        read_only: bool = False,
        durable: bool = True,
    ) -> None:
        self._documents = Documents(publisher, directory, read_only=read_only, durable=durable)
        self.read_only = read_only

    def open(self, spec: DomainSpec) -> Unit:
        return (PerRecordUnit if spec.layout == "per-record" else SingleUnit)(self._documents, spec)

    def prune(self, days: float, *, dry_run: bool = False) -> list[Path]:
        """Remove backups made more than `days` ago, and what crashed writers had staged."""
        volume, top = self._documents.volume, self._documents.directory
        cutoff = time.strftime(BACKUP_TIME, time.localtime(max(0, time.time() - days * 86400)))
        stale = [(*top, name) for name in volume.leftovers(top)] if volume.stat(top) else []
        for path, found in walk(volume, top):
            if found.is_directory:
                stale += ((*path, name) for name in volume.leftovers(path))
            elif (backup := BACKUP.fullmatch(path[-1])) and backup[2] <= cutoff:
                stale.append(path)
        for path in () if dry_run or self.read_only else stale:
            self._documents.remove(path)
        return stale
