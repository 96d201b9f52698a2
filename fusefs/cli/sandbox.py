"""`statefs sandbox`: one command, beside a view of one project's state."""

import dataclasses
import itertools
import re
from typing import Annotated

import typer

from fusefs.cli import sandbox_options as described
from fusefs.cli.options import DryRun, FollowLinks, Json, Root
from fusefs.cli.output import print_error
from fusefs.kernel import supervise
from storagev5.errors import InvalidArgument
from storagev5.volumes.roots import find_root

app = typer.Typer()

_CONFIG_DIR = re.compile(r"(?:--env=|-e)?CLAUDE_CONFIG_DIR=(/.*|\{\})")
_ENGINE = re.compile(r"\b(?:docker|podman)\b")
_ENGINE_FAILED = (125, 126)
"""What docker and podman exit with when they could not start the container."""


@app.command(context_settings={"allow_interspersed_args": False})
def sandbox(
    command: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...", show_default=False)] = None,
    *,
    project: described.Project = ".",
    shown_as: described.ShownAs = None,
    config_dir: described.ConfigDir = None,
    name: described.Name = None,
    uid: described.Uid = None,
    gid: described.Gid = None,
    share_credentials: described.ShareCredentials = False,
    share_setting: described.ShareSetting = None,
    quota: described.Quota = None,
    allow_other: Annotated[
        bool, typer.Option("--allow-other", help="Fail unless other uids, such as Docker's, can be let in.")
    ] = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    root: Root = None,
    follow_links: FollowLinks = None,
) -> None:
    """Run a command with a view of one project's state and nothing else.

    In COMMAND, {} is the view's path, which is also in $STATEFS_MOUNT.
    """
    store = find_root(root, follow_links or ())
    config_dir = config_dir or _config_dir_in(command or [])
    arguments = described.SandboxArguments(
        project, shown_as, config_dir, name, uid, gid, share_credentials, share_setting, quota
    )
    if dry_run:
        return _at(arguments, "/{}").print_plan(store, as_json)
    if not command or not command[0]:
        raise InvalidArgument("sandbox: no command was given; put it after --, or pass --dry-run")
    with supervise.private_mountpoint(uid) as mountpoint:
        options = supervise.behind_gate(
            _at(arguments, mountpoint).mount_options(mountpoint, store), allow_other
        )
        try:
            status, lost_mount = supervise.run_beside_mount(options, command)
        except supervise.CannotRun as error:
            print_error(error)
            status, lost_mount = error.status, False
        finally:
            log = supervise.refusal_log(mountpoint)
    # The client says nothing when it cannot store its transcript.
    if lost_mount:
        print_error("the view ended before the command did, and nothing was stored after that; run it again")
    if log is not None:
        print_error(f"the sandbox refused something; see {log}")
    if status in _ENGINE_FAILED and not options.allow_other and _ENGINE.search(" ".join(command)):
        print_error(
            "if the engine runs as root, it cannot enter the view; add user_allow_other to /etc/fuse.conf"
        )
    raise typer.Exit(status)


def _config_dir_in(command: list[str]) -> str | None:
    """As docker, podman, env and bwrap are told it."""
    for before, argument in itertools.pairwise(command):
        setting = f"{before}={argument}" if before == "CLAUDE_CONFIG_DIR" else argument
        if before != "-c" and (found := _CONFIG_DIR.fullmatch(setting)):
            return found[1]
    return None


def _at(arguments: described.SandboxArguments, mountpoint: str) -> described.SandboxArguments:
    config_dir = arguments.config_dir and arguments.config_dir.replace(supervise.PLACEHOLDER, mountpoint)
    return dataclasses.replace(arguments, config_dir=config_dir)
