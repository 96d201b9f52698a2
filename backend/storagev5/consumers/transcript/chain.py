"""The `parentUuid` graph of a transcript, small enough to hold for millions of records.

A uuid is held as its hash. A collision can only make a record look needed, and so keep it.
"""

from array import array
from collections.abc import Iterator, Sequence

NONE = 0
MAIN_MESSAGE, SIDE_MESSAGE, NOTE, PROGRESS = range(4)
_MAX_ROUNDS = 8


def link(uuid: object) -> int:
    return hash(uuid) if type(uuid) is str else NONE


class Chain:
    """One row for each record that has a uuid, in file order."""

    def __init__(self) -> None:
        self.uuids = array("q")
        self.parents = array("q")
        self.roles = bytearray()
        self.starts = array("q")

    def row_of(self, uuid: int) -> int | None:
        return self.uuids.index(uuid) if uuid in self.uuids else None

    def parents_outside(self, first_row: int) -> set[int]:
        """The parents that the rows from here on have, and that do not come before them in those rows."""
        wanted: set[int] = set()
        for row in reversed(range(first_row, len(self.roles))):
            wanted.discard(self.uuids[row])
            wanted.add(self.parents[row])
        return wanted - {NONE}

    def idle_progress(self, before_row: int, named: set[int]) -> Iterator[int]:
        """Where each progress record starts that no kept record descends from or names."""
        uuids, parents, roles = self.uuids, self.parents, self.roles
        wanted = named | self.parents_outside(before_row) | {self._end_of_best_branch()}
        rows: Sequence[int] = range(before_row)
        # Parents nearly always come first, so that one round finds all and the second confirms it.
        for _ in range(_MAX_ROUNDS):
            idle = array("I")
            for row in reversed(rows):
                if roles[row] == PROGRESS and uuids[row] not in wanted:
                    idle.append(row)
                else:
                    wanted.discard(uuids[row])
                    wanted.add(parents[row])
            if len(idle) == len(rows):
                return (self.starts[row] for row in rows)
            idle.reverse()
            rows = idle
        return iter(())

    def _end_of_best_branch(self) -> int:
        """The record without which readers would resume from another message, if there is one.

        They take the newest main message that has a branch with no later message on it. If its
        other branches all go on to side messages, that one branch is what makes it the newest.
        """
        bare_branch_end: dict[int, int] = {}
        goes_on: set[int] = set()
        for row in reversed(range(len(self.roles))):
            uuid, parent, role = self.uuids[row], self.parents[row], self.roles[row]
            continued = uuid in goes_on
            goes_on.discard(uuid)
            end = bare_branch_end.pop(uuid, NONE if continued else uuid)
            if role == MAIN_MESSAGE and end != NONE:
                return end if continued else NONE
            if continued or role in (MAIN_MESSAGE, SIDE_MESSAGE):
                goes_on.add(parent)
            if end != NONE and role != SIDE_MESSAGE:
                bare_branch_end.setdefault(parent, end)
        return NONE
