"""A small domain, and documents as deepseek-harness writes them."""

import json

from pydantic import BaseModel

from storagev5.domains import Domains, DomainSpec, GlobalSpec, JsonBackend

HARNESS_DATABASE = """
CREATE TABLE units (name TEXT PRIMARY KEY, version INTEGER NOT NULL) STRICT;
CREATE TABLE unit_globals (unit TEXT PRIMARY KEY REFERENCES units(name), value TEXT NOT NULL) STRICT;
CREATE TABLE u_notes_notes (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
INSERT INTO units VALUES ('notes', 2);
INSERT INTO unit_globals VALUES ('notes', '{"count":1}');
INSERT INTO u_notes_notes VALUES ('a', '{"text":"one"}');
PRAGMA user_version = 1;
"""


class Note(BaseModel):
    text: str
    stars: int = 0
    tags: list[str] = []


def notes_spec(version=3, **options):
    options = {"global_value": GlobalSpec(dict[str, float], {"count": 0})} | options
    return DomainSpec("notes", version, {"notes": Note}, **options)


def open_json(store, spec, **options):
    """The store's root is the `storages` directory."""
    return Domains({"json": JsonBackend(store.publisher, (), **options)}, "json").open(spec)


def harness_text(document):
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def plant(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(document if isinstance(document, str) else harness_text(document))
    return path


def single(version, records, global_value=None, name="notes", table="notes"):
    return {"unit": {"name": name, "version": version}, "global": global_value, "tables": {table: records}}


def snapshot(root):
    return {p: (p.stat().st_mtime_ns, p.is_file() and p.read_bytes()) for p in [root, *root.rglob("*")]}
