"""One run's options and scratch space."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

STATEFS = str(Path(sys.executable).with_name("statefs"))


class WrongResult(Exception):
    """A load got a wrong answer, so its time means nothing."""


def check(condition, problem):
    if not condition:
        raise WrongResult(problem)


@dataclass(frozen=True)
class Bench:
    directory: Path  # removed when the suite ends
    seed: int
    quick: bool = False
    rounds: int = 5
    loads: tuple = ()
    contenders: tuple = ()
    chart: Path | None = None

    def scratch(self, name="scratch"):
        """A new empty directory."""
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.directory))

    def size(self, full, quick):
        return quick if self.quick else full

    def chosen_loads(self, loads):
        """Those of a dictionary's loads that `--loads` leaves."""
        chosen = {name: load for name, load in loads.items() if not self.loads or name in self.loads}
        check(chosen, f"--loads names none of this suite's: {', '.join(loads)}")
        return chosen

    def chosen_contenders(self, *defaults):
        return self.contenders or defaults
