"""Generated state: one project's notes and transcripts."""

import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

from storagev5.keys.projects import project_key

WORDS = ["the", "of", "value", "file", "mount", "reader", "cache", "kernel", "record", "plan", "test", "fix"]
NOTES_PER_FOLDER = 100
OUTPUT_TOKENS = 20  # of each reply


@dataclass(frozen=True)
class Place:
    """Where one view shows the project's files."""

    notes: Path
    transcripts: Path


@dataclass(frozen=True)
class Root:
    path: Path
    project: Path

    @classmethod
    def create(cls, bench, project=None):
        root = cls(bench.scratch("root"), project or bench.scratch("project"))
        root.disk.notes.mkdir(parents=True)
        (root.path / ".claude.json").write_text(json.dumps({"projects": {str(root.project): {}}}))
        (root.path / ".claude.json").chmod(0o600)
        (root.path / "settings.json").write_text("{}")
        return root

    @property
    def key(self):
        return project_key(str(self.project))

    @property
    def disk(self):
        return self.by_old_paths(self.path)

    def by_old_paths(self, top):
        return Place(top / "projects" / self.key / "memory", top / "projects" / self.key)

    def by_namespaces(self, top):
        return Place(top / "memory" / self.key, top / "transcript" / self.key)


def new_id(rng):
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def prose(rng, size):
    return " ".join(rng.choices(WORDS, k=size // 3))[:size]


def notes(rng, top, count):
    """Relative path to content, for `count` files of 0.2 to 4 KB under `top`."""
    texts = [prose(rng, rng.randrange(200, 4000)).encode() for _ in range(200)]
    return {
        f"{top}/{i // NOTES_PER_FOLDER:04}/{i:x}-{rng.getrandbits(32):08x}.md": rng.choice(texts)
        for i in range(count)
    }


def transcripts(rng, count, size):
    """Yield the name and content of `count` sessions of about `size` bytes: prompts and replies in turn."""
    texts = [prose(rng, rng.randrange(500, 5000)) for _ in range(200)]
    for _ in range(count):
        session, parent, lines, total = new_id(rng), "null", [], 0
        while total < size or len(lines) % 2:
            name, text = f"{session[:24]}{len(lines):012x}", rng.choice(texts)
            body = _reply(name, text) if len(lines) % 2 else _prompt(text)
            lines.append(
                f'{{"parentUuid":{parent},"uuid":"{name}","sessionId":"{session}","version":"2.1.235",'
                f'"timestamp":"2026-01-{1 + len(lines) % 28:02}T12:00:00.000Z",{body}}}\n'
            )
            parent, total = f'"{name}"', total + len(lines[-1])
        yield f"{session}.jsonl", "".join(lines).encode()


def compactable_transcript(rng, size):
    """A conversation in which half of the bytes are titles, of which only the last counts."""
    ((name, conversation),) = transcripts(rng, 1, size // 2)
    title = {
        "type": "custom-title",
        "sessionId": name.removesuffix(".jsonl"),
        "customTitle": prose(rng, 2000),
    }
    line = json.dumps(title).encode() + b"\n"
    return conversation + line * (size // 2 // len(line))


def _prompt(text):
    return f'"type":"user","message":{{"role":"user","content":"{text}"}}'


def _reply(name, text):
    return (
        f'"type":"assistant","requestId":"req_{name}","message":{{"id":"msg_{name}","role":"assistant",'
        f'"model":"claude-sonnet-4-20250514","content":[{{"type":"text","text":"{text}"}}],'
        f'"usage":{{"input_tokens":100,"output_tokens":{OUTPUT_TOKENS}}}}}'
    )


def write_files(directory, files):
    """`files` is pairs of relative path and content."""
    made = set()
    for name, content in files:
        path = f"{directory}/{name}"
        if (folder := os.path.dirname(path)) not in made:
            os.makedirs(folder, exist_ok=True)
            made.add(folder)
        with open(path, "wb", buffering=0) as file:
            file.write(content)
