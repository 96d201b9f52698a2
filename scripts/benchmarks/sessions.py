"""Listing 5,000 sessions of 2 GB: cold, warm, after an append, and against the Agent SDK."""

import json
import os
import random
import sys

from scripts.benchmarks.kit import STATEFS, Table, Target, alternate, check, run_child, trees

SESSION_BYTES = 400_000
PROJECTS = 25
PLACEHOLDER = "00000000-0000-4000-8000-000000000000"

SDK = """
import time
from claude_agent_sdk import list_sessions
start = time.perf_counter()
print(len(list_sessions()), (time.perf_counter() - start) * 1000)
"""
BYTES_READ = """
import sys
import storagev5
from storagev5.domains.sessions import Catalog, list_sessions
from storagev5.volumes.disk.files import DiskFile
sizes, read = [], DiskFile.read
def counted(file, *place):
    data = read(file, *place)
    sizes.append(len(data) * file.path[-1].endswith(".jsonl"))
    return data
DiskFile.read = counted
list_sessions(Catalog(storagev5.open_store(sys.argv[1]).publisher))
print(sum(sizes))
"""


def line(rng, kind, message, **fields):
    envelope = {
        "parentUuid": trees.new_id(rng),
        "isSidechain": False,
        "userType": "external",
        "cwd": "/work/project",
        "sessionId": PLACEHOLDER,
        "version": "2.1.235",
        "gitBranch": "main",
        "type": kind,
        "message": {"role": kind, **message},
        "uuid": trees.new_id(rng),
        "timestamp": f"2026-01-{rng.randrange(1, 29):02}T12:00:00.000Z",
    }
    return json.dumps(envelope | fields, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"


def step(rng):
    """A response in two lines and its tool's result. As in real logs, lines average 3.5 KB."""
    call = trees.new_id(rng)
    usage = {"input_tokens": 4, "cache_read_input_tokens": 31239, "output_tokens": trees.OUTPUT_TOKENS}
    blocks = [
        {"type": "text", "text": trees.prose(rng, 300)},
        {"type": "tool_use", "id": call, "name": "Read", "input": {"file_path": "/work/project/main.py"}},
    ]
    source = "".join(f'{n:6}→    print("{trees.prose(rng, 40)}")\n' for n in range(rng.randrange(5, 110)))
    response = {"id": f"msg_{call}", "model": "claude-opus-4-5", "usage": usage}
    result = {"content": [{"tool_use_id": call, "type": "tool_result", "content": source}]}
    return b"".join(
        [
            *(line(rng, "assistant", response | {"content": [block]}, requestId=call) for block in blocks),
            line(rng, "user", result, toolUseResult={"type": "text", "file": {"content": source}}),
        ]
    )


def populate(root, rng, count):
    """Returns the transcripts' paths, and their output tokens."""
    steps, paths, tokens = [step(rng) for _ in range(400)], [], 0
    for number in range(count):
        chosen, size = [line(rng, "user", {"content": trees.prose(rng, 120)})], 0
        for candidate in rng.sample(steps, 80):
            if size < SESSION_BYTES:
                chosen.append(candidate)
                size, tokens = size + len(candidate), tokens + trees.OUTPUT_TOKENS
        path = root / "projects" / f"-work-{number % PROJECTS}" / f"{trees.new_id(rng)}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(chosen).replace(PLACEHOLDER.encode(), path.stem.encode()))
        paths.append(path)
    return paths, tokens


def run(bench):
    rng, root = random.Random(bench.seed), bench.scratch("root")
    paths, tokens = populate(root, rng, bench.size(5000, 50))
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    os.sync()

    def sessions(*options):
        return run_child([STATEFS, "sessions", "--root", root, *options])

    def warm(*options):
        child = sessions(*options)
        check(child.stdout.count(b"\n") > len(paths), "sessions are missing")
        return child.ms

    def sdk():
        environment = os.environ | {"CLAUDE_CONFIG_DIR": str(root)}
        count, ms = run_child([sys.executable, "-c", SDK], env=environment).stdout.split()
        check(int(count) == len(paths), "the SDK lists other sessions")
        return float(ms)

    cold = sessions("--json")
    check(sum(found["tokens"]["output"] for found in json.loads(cold.stdout)) == tokens, "wrong token total")
    times = alternate({"table": warm, "json": lambda: warm("--json"), "sdk": sdk}, bench.rounds, enough=5000)
    search = sessions("--search", "no such words")

    def append(data):
        with paths[0].open("ab") as file:
            file.write(data)

    append(step(rng) * bench.size(5000, 100))
    sessions()
    append(b'{"type":"custom-title","customTitle":"renamed"}\n')
    appended = sessions()
    check(b"renamed" in appended.stdout, "the append is not shown")
    append(tail := step(rng))
    beyond_tail = int(run_child([sys.executable, "-c", BYTES_READ, root]).stdout) - len(tail)

    slowest = max(times["table"], times["json"])
    yield Table(
        f"`statefs sessions` on {len(paths):,} sessions, {megabytes:,.0f} MB",
        ["Run", "ms"],
        [
            ["no cache yet", cold.ms],
            ["warm", times["table"]],
            ["warm, `--json`", times["json"]],
            [f"after an append to a {paths[0].stat().st_size / 1e6:.0f} MB session", appended.ms],
            ["`--search`, no match", search.ms],
            ["the SDK's `list_sessions`, without its start-up", times["sdk"]],
        ],
        [
            Target("warm listing", slowest, "ms", at_most=1000),
            Target("warm listing against the SDK", slowest / times["sdk"], "x", at_most=0.5),
            Target("cold build", megabytes / cold.ms * 1000, "MB/s", at_least=150),
            Target("cold build, peak memory", cold.peak_mb, "MB", at_most=200),
            Target("read beyond the tail after an append", beyond_tail / 1024, "KiB", at_most=64),
        ],
    )
