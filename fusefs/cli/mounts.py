"""`statefs mount`, `unmount` and `status`."""

import contextlib
import functools
import os
import shutil
import tempfile
import time
from typing import Annotated, Any, Literal

import typer

from fusefs.cli import options, sandbox_options
from fusefs.cli.output import human_size, print_json, print_table
from fusefs.kernel import launch
from fusefs.kernel.checks import clear_dead_mount
from fusefs.kernel.options import MountOptions
from fusefs.kernel.reports import describe_mounts
from fusefs.kernel.unmount import unmount as unmount_at
from storagev5.errors import InvalidArgument
from storagev5.text import printable
from storagev5.volumes.roots import find_root

app = typer.Typer()

Mountpoint = Annotated[str, typer.Argument(metavar="MOUNTPOINT")]


@app.command()
def mount(
    mountpoint: Mountpoint,
    root: options.Root = None,
    view: Annotated[
        Literal["all", "legacy"],
        typer.Option(help="legacy: the old paths alone, which may also be mounted over the root itself."),
    ] = "all",
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    foreground: Annotated[
        bool, typer.Option("--foreground", help="Stay, and log to standard error.")
    ] = False,
    follow_links: options.FollowLinks = None,
    allow_other: Annotated[
        bool, typer.Option("--allow-other", help="Let other users in, as far as file modes allow.")
    ] = False,
    demo: Annotated[
        bool, typer.Option("--demo", help="Mount a generated sample, deleted at unmount.")
    ] = False,
    project: sandbox_options.Project = None,
    shown_as: sandbox_options.ShownAs = None,
    config_dir: sandbox_options.ConfigDir = None,
    name: sandbox_options.Name = None,
    uid: sandbox_options.Uid = None,
    gid: sandbox_options.Gid = None,
    share_credentials: sandbox_options.ShareCredentials = False,
    share_setting: sandbox_options.ShareSetting = None,
    quota: sandbox_options.Quota = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Mount a store. Returns once the mount answers.

    With --project, mount that project's sandbox: see `statefs sandbox`.
    """
    from fusefs.views.standard import standard_view

    sandbox = sandbox_options.SandboxArguments(
        project, shown_as, config_dir, name, uid, gid, share_credentials, share_setting, quota
    )
    if project is None and (dry_run or sandbox.restricts):
        raise InvalidArgument("these options describe a sandbox; name its project with --project DIR")
    if dry_run:
        return sandbox.print_plan(find_root(root, follow_links or ()), as_json)
    with contextlib.ExitStack() as sample:
        if demo:
            root = _write_sample(root, sample)
        clear_dead_mount(mountpoint)
        chosen = MountOptions(
            mountpoint,
            find_root(root, follow_links or ()),
            functools.partial(standard_view, name=view, read_only=read_only),
            view,
            read_only,
            allow_other,
            sandbox.owner,
        )
        if project is not None:
            chosen = sandbox.mount_options(
                mountpoint, chosen.root, read_only=read_only, allow_other=allow_other
            )
        if foreground:
            return launch.serve(chosen)
        launch.mount_in_background(chosen, at_exit=sample.close)
        sample.pop_all()


def _write_sample(root: str | None, cleanup: contextlib.ExitStack) -> str:
    from fusefs.views.demo import write_demo

    if root is not None:
        raise InvalidArgument("--demo makes its own root; leave out --root")
    directory = tempfile.mkdtemp(prefix="statefs-demo-")
    cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
    return write_demo(directory)


@app.command()
def unmount(
    mountpoint: Mountpoint,
    lazy: Annotated[bool, typer.Option("--lazy", help="Detach now, even if files are open.")] = False,
) -> None:
    """End a mount."""
    unmount_at(mountpoint, lazy=lazy)


@app.command()
def status(
    root: options.Root = None, follow_links: options.FollowLinks = None, as_json: options.Json = False
) -> None:
    """Show the mounts with their recent refusals, and the size of their roots by namespace."""
    from storagev5.store.usage import describe_roots

    mounts = describe_mounts()
    behind = {mounted["root"]: mounted["mountpoint"] for mounted in mounts if "root" in mounted}
    roots = list(
        describe_roots(
            root or os.environ.get("STATEFS_ROOT") or None, list(behind.values()), follow_links or ()
        )
    )
    if as_json:
        return print_json({"mounts": mounts, "roots": roots})
    if not mounts:
        print("No mounts.")
    for mounted in mounts:
        _print_mount(mounted)
    for described in roots:
        _print_root(described)


def _print_mount(mounted: dict[str, Any]) -> None:
    where = printable(mounted["mountpoint"])
    if not mounted["answers"]:
        return print(
            f"{where}: dead, stopped or another user's; `statefs mount` or `unmount` clears a dead one"
        )
    details = [f"view {mounted['view']}", f"pid {mounted['pid']}"]
    details += ["read-only"] * mounted["readOnly"]
    details += [f"{label} {printable(mounted[label])}" for label in ("root", "log") if mounted.get(label)]
    print(f"{where}: {', '.join(details)}")
    for refusal in mounted.get("refusals", ()):
        moment = time.strftime("%H:%M:%S", time.localtime(refusal["time"]))
        print(f"  {moment} refused {refusal['operation']}: {printable(refusal['reason'])}")


def _print_root(described: dict[str, Any]) -> None:
    print(f"\n{printable(described['root'])}")
    if "error" in described:
        return print(f"cannot be read: {printable(described['error'])}")
    sizes = described["namespaces"].items()
    print_table(
        ["NAMESPACE", "FILES", "SIZE"], [(name, s["files"], human_size(s["bytes"])) for name, s in sizes]
    )
    undo = described["undo"]
    bounds = (
        f"kept up to {undo['maxDays']:g} days and {human_size(undo['maxBytes'])}"
        if undo["enabled"]
        else "off"
    )
    print(f"Earlier versions: {undo['versions']}, {human_size(undo['bytes'])} ({bounds})")
