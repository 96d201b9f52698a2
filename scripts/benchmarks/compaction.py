"""Compaction's speed and memory on 500 MB, and eight processes sending to one inbox."""

import json
import os
import random
import shutil
import subprocess
import sys
import time

from scripts.benchmarks.kit import STATEFS, Table, Target, check, run_child, trees

# Bytes of text in a message and in a progress report, and reports for each message.
SHAPES = {
    "mostly progress": (2500, 1500, 6),
    "mostly conversation": (3000, 300, 1),
    "small records": (300, 100, 1),
}
BOUNDARY = b'{"parentUuid":null,"type":"system","subtype":"compact_boundary","uuid":"boundary"}\n'
SENDER = """
import sys
from storagev5 import open_store
from storagev5.consumers.mailbox import Mailbox, new_message
inbox = Mailbox(open_store(sys.argv[1]), "team", "lead")
for number in range(int(sys.argv[3])):
    inbox.send(new_message(sys.argv[2], str(number)))
"""


def record_template(kind, session, body):
    record = {"parentUuid": "%s", "isSidechain": False, "type": kind, "uuid": "%s", **body}
    record |= {"timestamp": "2026-01-01T12:00:00.000Z", "cwd": "/work/app", "sessionId": session}
    return json.dumps(record | {"version": "2.1.235", "gitBranch": "main"}, separators=(",", ":")).encode()


def message_body(rng, role, size):
    text = trees.prose(rng, rng.randrange(size // 2, size * 3 // 2)).replace(" ", "\n", size // 60)
    message = {"role": role, "content": [{"type": "text", "text": text}]}
    if role == "assistant":
        message |= {"id": "msg", "model": "claude", "usage": {"input_tokens": 100, "output_tokens": 20}}
    return {"message": message}


def write_transcript(path, rng, size, shape):
    """Returns the size that a compaction must leave."""
    text_bytes, report_bytes, reports = shape
    session, roles = path.stem, ("user", "assistant") * 20
    messages = [record_template(role, session, message_body(rng, role, text_bytes)) + b"\n" for role in roles]
    data = {"type": "bash_progress", "output": trees.prose(rng, report_bytes), "elapsedTimeSeconds": 1}
    report = record_template("progress", session, {"data": data}) + b"\n"
    parent, kept, number = b"none", len(BOUNDARY), 0
    with path.open("wb") as file:
        while file.tell() < size:
            name = b"%s%012x" % (session[:24].encode(), number)
            kept += file.write(messages[number % len(messages)] % (parent, name))
            before = parent = name
            for step in range(reports):
                file.write(report % (before, before := b"%x%s" % (step, name[1:-13] + b"+" + name[-12:])))
            number += 1
        file.write(BOUNDARY)
        file.flush()
        os.fsync(file.fileno())
    return kept


def compaction(bench):
    size, rng = bench.size(500, 8) * 10**6, random.Random(bench.seed)
    table = Table(f"`statefs compact` on {size // 10**6} MB", ["Transcript", "MB/s", "Peak MB", "MB left"])
    for name, shape in bench.chosen_loads(SHAPES).items():
        root = bench.scratch("root")
        path = root / "projects" / "-work-app" / f"{trees.new_id(rng)}.jsonl"
        path.parent.mkdir(parents=True)
        kept = write_transcript(path, rng, size, shape)
        child = run_child([STATEFS, "compact", "transcript", "--root", root])
        check(path.stat().st_size == kept, f"{name}: {path.stat().st_size} bytes are left, not {kept}")
        speed = size / 1000 / child.ms
        table.rows.append([name, speed, child.peak_mb, kept / 10**6])
        table.targets.append(Target(f"compaction, {name}", speed, "MB/s", at_least=100))
        table.targets.append(Target(f"compaction's memory, {name}", child.peak_mb, "MB", at_most=150))
        shutil.rmtree(root)
    return table


def mailbox(bench):
    root, count = bench.scratch("root"), bench.size(200, 5)
    start = time.perf_counter()
    senders = [subprocess.Popen([sys.executable, "-c", SENDER, root, str(n), str(count)]) for n in range(8)]
    statuses = [sender.wait() for sender in senders]
    seconds = time.perf_counter() - start
    messages = json.loads((root / "teams/team/inboxes/lead.json").read_bytes())
    distinct = {(message["from"], message["text"]) for message in messages}
    check(not any(statuses) and len(messages) == len(distinct) == 8 * count, "the inbox lost or repeated one")
    row = [len(messages), seconds, len(messages) / seconds]
    return Table("Eight processes sending to one inbox", ["Messages", "Seconds", "Messages/s"], [row])


def run(bench):
    yield compaction(bench)
    yield mailbox(bench)
