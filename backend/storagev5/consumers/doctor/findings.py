"""What the doctor reports."""

from collections.abc import Callable
from dataclasses import dataclass, field

from storagev5.store.usage import Use
from storagev5.volumes.protocol import Path

PROGRAM = "statefs doctor"
BY_FIX = "run `statefs doctor --fix`"


@dataclass(slots=True)
class Finding:
    check: str
    """A stable name for the kind of problem."""
    path: Path
    problem: str
    remedy: str = BY_FIX
    mend: Callable[[], object] | None = None
    """Only where mending loses nothing."""
    fixed: bool = False


@dataclass(slots=True)
class Report:
    findings: list[Finding] = field(default_factory=list)
    sizes: dict[str, Use] = field(default_factory=dict)
    """By namespace, largest first."""

    @property
    def remaining(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.fixed]
