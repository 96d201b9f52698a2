"""Writes the table in docs/namespaces.md from the declarations: python -m scripts.namespace_docs"""

import pathlib

from storagev5.keys.declarations import NAMESPACES
from storagev5.keys.shapes import Namespace, Shape, camel_case, readable

PAGE = pathlib.Path(__file__).parent.parent / "docs/namespaces.md"
MARKER = "<!-- The rest of this page is generated: python -m scripts.namespace_docs -->\n"


def _row(shape: Shape) -> str:
    disk = readable(shape.disk_text)
    if disk.startswith("<project>"):
        disk = "<project>/" + disk.split("/", 2)[2]
    fixed = [
        f"`{camel_case(name)}={'true' if value is True else value}`" for name, value in shape.fixed.items()
    ]
    notes = {
        "undo": shape.kept,
        "secret": shape.secret == ".*",
        "some secret": shape.secret not in (None, ".*"),
    }
    cells = (
        f"`{shape.label}`",
        f"`{disk}`" + (" ?" if shape.unconfirmed else ""),
        ", ".join(fixed),
        shape.kind,
        ", ".join([shape.discipline, *(note for note, applies in notes.items() if applies)]),
    )
    return f"| {' | '.join(cells)} |"


def _section(namespace: Namespace) -> str:
    rules = [f"`{camel_case(rule.field)}` {rule.text}" for shape in namespace.shapes for rule in shape.rules]
    if namespace.scope_rule:
        rules.append(f"Scopes: {namespace.scope_rule.text}")
    lines = [
        f"### {namespace.name}",
        "",
        f"{namespace.holds} Sensitivity: {namespace.sensitivity}.",
        "",
        f"| Under `{namespace.name}/` | On disk | Fixed fields | Kind | Writes |",
        "|---|---|---|---|---|",
        *map(_row, namespace.shapes),
        *([""] if rules else []),
        *("- " + rule.replace("<", "\\<").replace("*", "\\*") + "." for rule in dict.fromkeys(rules)),
    ]
    return "\n".join(lines) + "\n"


def render(page: str) -> str:
    written, _, _ = page.partition(MARKER)
    return "\n".join([written + MARKER, *map(_section, NAMESPACES.values())])


if __name__ == "__main__":
    PAGE.write_text(render(PAGE.read_text()))
