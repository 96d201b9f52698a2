"""Records in the client's shapes."""

import json

MIB = 1 << 20


def line(entry):
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"


def lines(entries):
    return b"".join(entry if isinstance(entry, bytes) else line(entry) for entry in entries)


def message(uuid, parent=None, kind="user", **fields):
    body = {"role": kind, "content": f"text of {uuid}"}
    return {"parentUuid": parent, "type": kind, "uuid": uuid, "message": body, **fields}


def progress(uuid, parent=None, size=0, **fields):
    data = {"type": "bash_progress", "output": "x" * size}
    return {"parentUuid": parent, "type": "progress", "uuid": uuid, "data": data, **fields}


def boundary(uuid="boundary", **fields):
    return {"parentUuid": None, "type": "system", "subtype": "compact_boundary", "uuid": uuid, **fields}


def title(text, **fields):
    return {"type": "custom-title", "customTitle": text, **fields}


def ballast(parent, size=5 * MIB, name="ballast"):
    """A command's progress reports, each the child of the one before."""
    names = [f"{name}-{number}" for number in range(size // 65536 + 1)]
    return [progress(uuid, before, 65536) for uuid, before in zip(names, [parent, *names], strict=False)]


def compactable():
    """Past the threshold, with nearly all of it to drop."""
    return lines([message("first"), *ballast("first"), boundary(), message("summary", "boundary")])


def uuids(data):
    return [json.loads(raw).get("uuid") for raw in data.splitlines()]
