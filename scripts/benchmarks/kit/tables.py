"""Results, and their Markdown."""

from dataclasses import dataclass, field


def cell(value):
    """Figures keep about three digits; None is a figure that was not taken."""
    if value is None:
        return "-"
    if isinstance(value, float) and abs(value) < 100:
        return f"{value:.3g}"
    return f"{value:,.0f}" if isinstance(value, int | float) else value


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    unit: str = "x"
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self):
        return self.value >= self.at_least if self.at_most is None else self.value <= self.at_most

    def row(self):
        unit = self.unit if self.unit in ("x", "%", "") else f" {self.unit}"
        bound = f"at least {self.at_least:g}" if self.at_most is None else f"at most {self.at_most:g}"
        return [self.name, bound + unit, cell(self.value) + unit, "met" if self.met else "**missed**"]


@dataclass
class Table:
    title: str
    columns: list
    rows: list = field(default_factory=list)
    targets: list = field(default_factory=list)

    def markdown(self):
        parts = [f"### {self.title}"]
        if self.rows:
            parts.append(_grid(self.columns, self.rows))
        if self.targets:
            parts.append(_grid(["Target", "Bound", "Measured", "Result"], [t.row() for t in self.targets]))
        return "\n\n".join(parts) + "\n"


def _grid(columns, rows):
    rule = ["---" if any(isinstance(row[i], str) for row in rows) else "--:" for i in range(len(columns))]
    return "\n".join(f"| {' | '.join(map(cell, row))} |" for row in [columns, rule, *rows])
