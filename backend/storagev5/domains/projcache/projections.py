"""What is folded out of a transcript. Raise a projection's version whenever its result changes."""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from storagev5.domains.projcache.events import Event, blocks_of, object_of, text_of, texts_of, time_of

_PROMPT_CHARACTERS = 200
_KEPT_CHARACTERS = 4096
_SDK_WINDOW_BYTES = 64 << 10
_TITLE_FIELDS = {
    "custom-title": "customTitle",
    "ai-title": "aiTitle",
    "last-prompt": "lastPrompt",
    "summary": "summary",
}
_USAGE_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_DIGITS = re.compile(r"[0-9]{1,12}")
_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>")
_NOT_TYPED = re.compile(
    r"<(local-command-stdout|session-start-hook|tick|goal)>|\[Request interrupted by user"
    r"|<(ide_opened_file|ide_selection)>.*</\2>\Z"
)


class Batch:
    """Consecutive events. Folding many at a call is what makes a cold build fast."""

    def __init__(self, lines: list[Event | None]) -> None:
        self.events = events = [event for event in lines if event is not None]
        self.bad_lines = len(lines) - len(events)
        self.users = [event for event in events if event.get("type") == "user"]
        self.assistants = [event for event in events if event.get("type") == "assistant"]
        self.others = [event for event in events if event.get("type") not in ("user", "assistant")]


class Projection(NamedTuple):
    """The state starts as an empty dictionary. How events are cut into batches must not matter to it."""

    version: int
    fold: Callable[[dict[str, Any], Batch], None]


def _kept(text: str) -> str:
    return text[:_KEPT_CHARACTERS].encode(errors="replace").decode()


def _keep_first(state: dict[str, Any], name: str, values: Iterable[str]) -> None:
    if name not in state and (value := next(filter(None, values), None)):
        state[name] = _kept(value)


def _copied_from(event: Event) -> str:
    """`/branch` and the SDK mark every message that they copy; a newer `--fork-session`, the replies."""
    if "forkedFrom" in event:
        return text_of(object_of(event, "forkedFrom"), "sessionId")
    asked_by = text_of(event, "requestSessionId") if "requestSessionId" in event else ""
    return asked_by if asked_by and asked_by != event.get("sessionId") else ""


def _titles(state: dict[str, Any], batch: Batch) -> None:
    for event in batch.others if "begun" in state else batch.events:
        kind = text_of(event, "type")
        if kind in ("user", "assistant"):
            state["begun"] = True
        elif name := _TITLE_FIELDS.get(kind):
            is_leading = name == "summary" and "begun" not in state
            state["leadingSummary" if is_leading else name] = _kept(text_of(event, name))


def _first_prompt(state: dict[str, Any], batch: Batch) -> None:
    for event in () if "text" in state else batch.users:
        is_result = any(
            block.get("type") == "tool_result" for block in blocks_of(object_of(event, "message"))
        )
        if is_result or event.get("isMeta") or event.get("isCompactSummary"):
            continue
        for text in (raw.replace("\n", " ").strip() for raw in texts_of(event)):
            if command := _COMMAND.search(text):
                _keep_first(state, "command", [command[1]])
            elif text and not _NOT_TYPED.match(text):
                cut = text[:_PROMPT_CHARACTERS]
                state["text"] = _kept(text if cut == text else cut.rstrip() + "…")
                return


def _times(state: dict[str, Any], batch: Batch) -> None:
    for name, events in (("first", () if state else batch.events), ("last", reversed(batch.events))):
        if (moment := next((found for found in map(time_of, events) if found is not None), None)) is not None:
            state[name] = moment


def _message_count(state: dict[str, Any], batch: Batch) -> None:
    if count := len(batch.users) + len(batch.assistants):
        state["count"] = state.get("count", 0) + count
    if batch.bad_lines:
        state["badLines"] = state.get("badLines", 0) + batch.bad_lines


def _models(state: dict[str, Any], batch: Batch) -> None:
    for model in {text_of(object_of(event, "message"), "model") for event in batch.assistants}:
        if model and model != "<synthetic>":
            state[_kept(model)] = True


def _tokens(state: dict[str, Any], batch: Batch) -> None:
    """A response spans several lines, not always adjacent, so each one's largest counts are remembered."""
    seen, gains = state.setdefault("responses", {}), [state.get("totals", (0, 0, 0, 0))]
    for response, counts in _usages(_after_the_copies(state, batch)):
        if response:
            key = hashlib.blake2b(response.encode(errors="replace"), digest_size=8).hexdigest()
            if key in seen:
                earlier = list(map(int, seen[key].split()))
                gains.append([-count for count in earlier])
                counts = list(map(max, counts, earlier))  # noqa: PLW2901
            seen[key] = "{} {} {} {}".format(*counts)
        gains.append(counts)
    state["totals"] = list(map(sum, zip(*gains, strict=True)))


def _after_the_copies(state: dict[str, Any], batch: Batch) -> list[Event]:
    """An older client's fork marks nothing, but opens with messages that are older than its first record."""
    if "pastCopies" in state:
        return batch.assistants
    began = state["began"] = state.get("began") or next(filter(None, map(time_of, batch.events)), 0)
    messages = (event for event in batch.events if event.get("type") in ("user", "assistant"))
    own = list(itertools.dropwhile(lambda event: (time_of(event) or began) < began, messages))
    if own:
        del state["began"]
        state["pastCopies"] = True
    return [event for event in own if event["type"] == "assistant"]


def _usages(events: list[Event]) -> Iterator[tuple[str, list[int]]]:
    """Each line's response and counts, but for those that only repeat the line before."""
    previous = None
    for event in events:
        message = object_of(event, "message")
        usage, response = object_of(message, "usage"), text_of(message, "id")
        if usage and not _copied_from(event):
            counts = [_count(usage.get(field)) for field in _USAGE_FIELDS]
            found = response and f"{response} {event.get('requestId')}", counts
            if found != previous or not response:
                yield found
            previous = found


def _count(value: object) -> int:
    if type(value) is int or type(value) is float:
        return int(value) if 0 < value < 1 << 40 else 0
    return int(value) if type(value) is str and _DIGITS.fullmatch(value) else 0


def _branch(state: dict[str, Any], batch: Batch) -> None:
    if name := next(filter(None, (text_of(event, "gitBranch") for event in reversed(batch.events))), None):
        state["name"] = _kept(name)


def _origin(state: dict[str, Any], batch: Batch) -> None:
    _keep_first(state, "cwd", (text_of(event, "cwd") for event in batch.events))
    _keep_first(state, "sessionId", (text_of(event, "sessionId") for event in batch.events))
    if batch.events:
        state.setdefault("isSidechain", batch.events[0].get("isSidechain") is True)


def _fork_parent(state: dict[str, Any], batch: Batch) -> None:
    if batch.users and "firstUuid" not in state:
        state.update(firstUuid=_kept(text_of(batch.users[0], "uuid")), firstAt=time_of(batch.users[0]))
    for parent in filter(None, map(_copied_from, batch.events)):
        state.update(sessionId=_kept(parent), inherited=state.get("inherited", 0) + 1)


PROJECTIONS = {
    "titles": Projection(1, _titles),
    "firstPrompt": Projection(1, _first_prompt),
    "times": Projection(1, _times),
    "messageCount": Projection(1, _message_count),
    "models": Projection(1, _models),
    "tokens": Projection(2, _tokens),
    "branch": Projection(1, _branch),
    "origin": Projection(1, _origin),
    "forkParent": Projection(1, _fork_parent),
}

States = dict[str, dict[str, Any]]


def fold(states: States, lines: list[Event | None]) -> None:
    """None stands for a line that is no JSON object."""
    batch = Batch(lines)
    for name, projection in PROJECTIONS.items():
        projection.fold(states[name], batch)


class Summary(NamedTuple):
    """One transcript. Times are in milliseconds since 1970."""

    title: str | None
    first_prompt: str | None
    started: int | None
    updated: int | None
    messages: int
    bad_lines: int
    models: list[str]
    tokens: list[int]
    """Input, output, read from the prompt cache, and written to it."""
    branch: str | None
    cwd: str | None
    forked_from: str | None
    sidechain_of: str | None
    """The session that a subagent's transcript names."""
    first_uuid: str | None
    """Of the first message, which a fork shares with its parent."""
    first_at: int | None


def summarise(states: States, size: int) -> Summary:
    # A summary above the first message is of an earlier session. The SDK uses it in a short log only.
    titles = [*_TITLE_FIELDS.values(), *(["leadingSummary"] if size <= _SDK_WINDOW_BYTES else [])]
    prompt = states["firstPrompt"].get("text") or states["firstPrompt"].get("command")
    origin = states["origin"]
    return Summary(
        title=next(filter(None, map(states["titles"].get, titles)), prompt),
        first_prompt=prompt,
        started=states["times"].get("first"),
        updated=states["times"].get("last"),
        messages=states["messageCount"].get("count", 0),
        bad_lines=states["messageCount"].get("badLines", 0),
        models=sorted(states["models"]),
        tokens=list(states["tokens"].get("totals", (0, 0, 0, 0))),
        branch=states["branch"].get("name"),
        cwd=origin.get("cwd"),
        forked_from=states["forkParent"].get("sessionId"),
        sidechain_of=origin.get("sessionId") if origin.get("isSidechain") else None,
        first_uuid=states["forkParent"].get("firstUuid"),
        first_at=states["forkParent"].get("firstAt"),
    )
