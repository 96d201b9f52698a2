"""`mailbox`, `task` and `history`, for scripts. Each imports its consumer only when it runs."""

import os
import sys
from datetime import datetime
from itertools import islice
from typing import Annotated

import typer

from fusefs.cli.options import DryRun, FollowLinks, Json, Root
from fusefs.cli.output import print_error, print_json, print_table
from storagev5.errors import InvalidArgument
from storagev5.store import open_store
from storagev5.text import printable

app = typer.Typer()
mailbox = typer.Typer(no_args_is_help=True, help="Send, read and acknowledge a team's messages.")
task = typer.Typer(no_args_is_help=True, help="Add and list tasks.")
app.add_typer(mailbox, name="mailbox")
app.add_typer(task, name="task")

_EVERYONE = "*"
_SHOWN_CHARACTERS = 200


@mailbox.command()
def send(
    team: str,
    teammate: Annotated[str, typer.Argument(help=f"'{_EVERYONE}' is the whole team.")],
    text: Annotated[str | None, typer.Argument(help="Default: standard input.")] = None,
    sender: Annotated[str, typer.Option("--from", help="Who it is from.")] = "user",
    summary: Annotated[str | None, typer.Option(help="A preview of a few words.")] = None,
    message_id: Annotated[str | None, typer.Option("--id", help="Sending an id again adds nothing.")] = None,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Add a message to an inbox, and print its id."""
    from storagev5.consumers.mailbox import broadcast, new_message, send_to

    if text is None:
        text = sys.stdin.buffer.read().decode("utf-8-sig", "replace").rstrip("\r\n")
    message = new_message(sender, text, message_id=message_id, summary=summary)
    with open_store(root, follow_links=follow_links) as store:
        result = (
            broadcast(store, team, message)
            if teammate == _EVERYONE
            else send_to(store, team, teammate, message)
        )
    if as_json:
        failed = {name: str(error) for name, error in result.failed.items()}
        print_json({"id": message["msg_id"], "reached": result.reached, "failed": failed})
    else:
        print(printable(message["msg_id"]))
        if teammate == _EVERYONE:
            print(printable(f"reached: {', '.join(result.reached) or 'nobody'}"))
    for name, error in result.failed.items():
        print_error(f"{name} was not reached: {error}")
    if result.failed:
        raise typer.Exit(1)


@mailbox.command()
def read(
    team: str,
    teammate: str,
    everything: Annotated[bool, typer.Option("--all", help="Also those that were read.")] = False,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Show the unread messages, oldest first. They stay unread until `ack`."""
    from storagev5.consumers.mailbox import Mailbox

    with open_store(root, follow_links=follow_links) as store:
        messages = Mailbox(store, team, teammate).read(unread_only=not everything)
    if as_json:
        return print_json(messages)
    rows = (
        [message.get(name, "") for name in ("msg_id", "timestamp", "from", "text")] for message in messages
    )
    print_table(("ID", "TIME", "FROM", "TEXT"), rows)


@mailbox.command()
def ack(
    team: str,
    teammate: str,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every message.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Then remove those that are read.")] = False,
    dry_run: DryRun = False,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Mark messages as read."""
    from storagev5.consumers.mailbox import Mailbox

    if not (ids or everything or prune):
        raise InvalidArgument("nothing to acknowledge; give message ids, --all or --prune")
    with open_store(root, follow_links=follow_links) as store:
        inbox = Mailbox(store, team, teammate)
        result = inbox.ack(None if everything else ids or (), prune=prune, dry_run=dry_run)
    if as_json:
        print_json(result._asdict() | {"dryRun": dry_run})
    else:
        print(f"{result.marked} marked as read, {result.pruned} removed{' (dry run)' if dry_run else ''}")
    if result.unknown:
        print_error(f"{inbox.key}: holds no message {', '.join(result.unknown)}; see `statefs mailbox read`")
        raise typer.Exit(4)


@task.command()
def add(
    list_id: Annotated[str, typer.Argument(metavar="LIST", help="A session id, or a team's name.")],
    subject: str,
    description: Annotated[str, typer.Option(help="What needs to be done.")] = "",
    owner: Annotated[str | None, typer.Option(help="The teammate who is to do it.")] = None,
    blocked_by: Annotated[list[str] | None, typer.Option(metavar="ID", help="May be repeated.")] = None,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Add a task, and print its id."""
    from storagev5.consumers.tasks import TaskList

    with open_store(root, follow_links=follow_links) as store:
        added = TaskList(store, list_id).add(subject, description, blocked_by=blocked_by or (), owner=owner)
    if as_json:
        return print_json(added)
    print(added["id"])


@task.command("list")
def list_tasks(
    list_id: Annotated[str | None, typer.Argument(metavar="[LIST]", help="Default: every list.")] = None,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Show tasks in the order of their ids."""
    from storagev5.consumers.tasks import TaskList, list_ids

    with open_store(root, follow_links=follow_links) as store:
        lists = list_ids(store) if list_id is None else [list_id]
        tasks = [one | {"listId": name} for name in lists for one in TaskList(store, name).tasks()]
    if as_json:
        return print_json(tasks)
    rows = ([one.get(name, "") for name in ("listId", "id", "status", "owner", "subject")] for one in tasks)
    print_table(("LIST", "ID", "STATUS", "OWNER", "SUBJECT"), rows)


@app.command()
def history(
    project: Annotated[str | None, typer.Option(metavar="DIR", help="Only this project's.")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Only those that hold TEXT.")] = None,
    limit: Annotated[int, typer.Option(min=0, max=sys.maxsize, help="How many; 0 is all.")] = 50,
    root: Root = None,
    follow_links: FollowLinks = None,
    as_json: Json = False,
) -> None:
    """Show typed prompts, newest first. With --json they are whole, with their pasted text."""
    from storagev5.consumers.history import History

    directory = project and os.path.realpath(project)
    with open_store(root, follow_links=follow_links) as store:
        found = History(store).entries(project=directory, search=search, pastes=as_json)
        entries = list(islice(found, limit or None))
    if as_json:
        return print_json(entries)
    rows = (
        (_local_time(one.get("timestamp")), one.get("project", ""), _cut(one.get("display", "")))
        for one in entries
    )
    print_table(("TIME", "PROJECT", "PROMPT"), rows)


def _local_time(milliseconds: object) -> str:
    if isinstance(milliseconds, int | float) and 0 <= milliseconds < 10**14:
        return f"{datetime.fromtimestamp(milliseconds / 1000):%Y-%m-%d %H:%M}"
    return ""


def _cut(prompt: object) -> str:
    return text if len(text := str(prompt)) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
