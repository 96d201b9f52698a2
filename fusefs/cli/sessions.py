"""`statefs sessions`."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from fusefs.cli import options
from fusefs.cli.output import print_error, print_table
from fusefs.cli.progress import progress_bar

if TYPE_CHECKING:
    from storagev5.domains.sessions import Session
    from storagev5.domains.sessions.catalog import Progress

app = typer.Typer()

_TITLE_CHARACTERS = 70
_PROJECT_CHARACTERS = 24
_QUIET_BYTES = 32 << 20


@app.command()
def sessions(
    project: Annotated[str | None, typer.Option(metavar="DIR", help="Only this project's sessions.")] = None,
    search: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Only those with TEXT in the title, a prompt or a reply."),
    ] = None,
    as_json: options.Json = False,
    root: options.Root = None,
    follow_links: options.FollowLinks = None,
) -> None:
    """List sessions by title, newest first."""
    from storagev5 import open_store
    from storagev5.domains.sessions import Catalog, list_sessions
    from storagev5.domains.sessions.listing import project_directories

    with open_store(root, follow_links=follow_links) as store, _progress() as progress:
        found = list_sessions(Catalog(store.publisher), project=project, search=search, progress=progress)
        directories = {} if as_json else project_directories(store.layout, found)
    if as_json:
        # One session a line: indenting thousands of them would take longer than finding them.
        print("[" + ",".join(f"\n  {json.dumps(_as_json(session))}" for session in found) + "\n]")
    elif found:
        header = ["UPDATED", "ID", "MESSAGES", "OUTPUT TOKENS", "PROJECT", "TITLE", *["MATCH"] * bool(search)]
        print_table(header, (_as_row(session, directories)[: len(header)] for session in found))
    else:
        print("no sessions", file=sys.stderr)
    if damaged := [session.id for session in found if session.summary.bad_lines]:
        others = f" and {len(damaged) - 1} more" if damaged[1:] else ""
        problem = "lines that are no JSON records were passed over; .sessions in the mount marks them"
        print_error(f"session {damaged[0]}{others}: {problem}")


@contextlib.contextmanager
def _progress() -> "Iterator[Progress]":
    """The bar appears only for real work: drawing it would double the time of a warm listing."""
    with contextlib.ExitStack() as stack:
        bar = None

        def report(done: int, total: int) -> None:
            nonlocal bar
            if bar is None and total > _QUIET_BYTES:
                bar = stack.enter_context(progress_bar("Reading transcripts", in_bytes=True))
            if bar is not None:
                bar(done, total)

        yield report


def _as_row(session: "Session", directories: dict[str, str]) -> list[object]:
    summary = session.summary
    untitled = "(only subagents are left)" if session.subagents and not summary.messages else "(untitled)"
    project = os.path.basename(directories.get(session.project) or summary.cwd or "") or session.project
    title = " ".join((summary.title or untitled).split())
    return [
        time.strftime("%Y-%m-%d %H:%M", time.localtime(session.updated // 1000)),
        session.id,
        summary.messages,
        f"{summary.tokens[1]:,}",
        project if len(project) <= _PROJECT_CHARACTERS else "…" + project[1 - _PROJECT_CHARACTERS :],
        title if len(title) <= _TITLE_CHARACTERS else title[: _TITLE_CHARACTERS - 1] + "…",
        session.match,
    ]


def _as_json(session: "Session") -> dict[str, object]:
    summary = session.summary
    return {
        "id": session.id,
        "project": session.project,
        "title": summary.title,
        "first_prompt": summary.first_prompt,
        "cwd": summary.cwd,
        "branch": summary.branch,
        "started": None if summary.started is None else _iso(summary.started),
        "updated": _iso(session.updated),
        "messages": summary.messages,
        "bad_lines": summary.bad_lines,
        "subagents": session.subagents,
        "models": summary.models,
        "tokens": dict(zip(("input", "output", "cache_read", "cache_write"), summary.tokens, strict=True)),
        "forked_from": summary.forked_from,
        **({} if session.match is None else {"match": session.match}),
    }


def _iso(milliseconds: int) -> str:
    return time.strftime(f"%Y-%m-%dT%H:%M:%S.{milliseconds % 1000:03}Z", time.gmtime(milliseconds // 1000))
