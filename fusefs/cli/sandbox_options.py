"""The options that describe a sandbox, for `sandbox` and `mount` alike."""

import dataclasses
import os
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from fusefs.cli.output import human_size, print_json, print_table
from fusefs.cli.sizes import parse_size
from fusefs.kernel.options import MountOptions
from storagev5.text import printable
from storagev5.volumes.roots import Root

if TYPE_CHECKING:
    from fusefs.views.sandbox.spec import SandboxSpec

_LARGEST_ID = 2**32 - 2

Project = Annotated[str | None, typer.Option(metavar="DIR", help="The one project whose state is shown.")]
ShownAs = Annotated[
    str | None,
    typer.Option("--as", metavar="PATH", help="The project's path in the container. Default: the same."),
]
ConfigDir = Annotated[
    str | None,
    typer.Option(
        metavar="PATH",
        help="The view's path in the container. Default: a CLAUDE_CONFIG_DIR in the command, else /state.",
    ),
]
Name = Annotated[
    str | None, typer.Option(help="Give this sandbox private files apart from the project's others.")
]
Uid = Annotated[int | None, typer.Option(min=0, max=_LARGEST_ID, metavar="N", help="The owner shown.")]
Gid = Annotated[
    int | None, typer.Option(min=0, max=_LARGEST_ID, metavar="N", help="The group shown. Default: as --uid.")
]
ShareCredentials = Annotated[bool, typer.Option("--share-credentials", help="Share the login, writable.")]
ShareSetting = Annotated[
    list[str] | None,
    typer.Option(metavar="FIELD", help="Keep a secret-bearing field, such as env. May be repeated."),
]
Quota = Annotated[str | None, typer.Option(metavar="SIZE", help="What the sandbox may hold. Default: 10GiB.")]


@dataclasses.dataclass(frozen=True)
class SandboxArguments:
    project: str | None
    shown_as: str | None
    config_dir: str | None
    name: str | None
    uid: int | None
    gid: int | None
    share_credentials: bool
    share_setting: list[str] | None
    quota: str | None

    @property
    def restricts(self) -> bool:
        """Whether an option was given that only a sandbox has. Any view can show another owner."""
        return any(dataclasses.astuple(dataclasses.replace(self, uid=None, gid=None)))

    @property
    def owner(self) -> tuple[int, int] | None:
        if self.uid is None:
            return None if self.gid is None else (os.geteuid(), self.gid)
        return self.uid, self.uid if self.gid is None else self.gid

    def spec(self) -> "SandboxSpec":
        from fusefs.views.sandbox import spec

        project = spec.project_directory("." if self.project is None else self.project)
        return spec.SandboxSpec(
            project=project,
            shown_as=project if self.shown_as is None else spec.container_path("--as", self.shown_as),
            config_dir=spec.container_path("--config-dir", self.config_dir or spec.DEFAULT_CONFIG_DIR),
            name=self.name or "",
            share_credentials=self.share_credentials,
            shared_settings=frozenset(self.share_setting or ()),
            quota=spec.DEFAULT_QUOTA if self.quota is None else parse_size("--quota", self.quota),
        )

    def mount_options(
        self, mountpoint: str, root: Root, *, read_only: bool = False, allow_other: bool = False
    ) -> MountOptions:
        from fusefs.views.sandbox.startup import sandbox_view

        view = partial(sandbox_view, self.spec())
        return MountOptions(
            mountpoint, root, view, "sandbox", read_only, allow_other, self.owner, confined=True
        )

    def print_plan(self, root: Root, as_json: bool) -> None:
        from fusefs.views.sandbox.plan import plan_sandbox

        plan = plan_sandbox(self.spec(), root)
        if as_json:
            return print_json(plan)
        print(printable(f"Project  {plan['project']}, shown as {plan['as']}"))
        print(printable(f"State    {plan['root']}, shown at {plan['configDir']}"))
        print(f"Private  {plan['private']}, within {human_size(plan['quota'])}")
        if plan["settingsLeftOut"]:
            print(printable(f"Left out of settings: {', '.join(plan['settingsLeftOut'])}"))
        print()
        print_table(("PATH", "ACCESS", "WHAT"), (row.values() for row in plan["policy"]))
