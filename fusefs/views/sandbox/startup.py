"""What must hold before a sandbox starts, and what its first start makes."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

from fusefs.views.sandbox.configuration import read_object
from fusefs.views.sandbox.policy import Treatment
from fusefs.views.sandbox.sandbox import Sandbox
from fusefs.views.sandbox.spec import SandboxSpec
from fusefs.views.sandbox.view import root_directory
from fusefs.views.tree import Directory, Reader
from storagev5.errors import IoFailure, Malformed, Refused, SymlinkRefused
from storagev5.keys.anchors import GLOBAL_CONFIG_NAME
from storagev5.keys.projects import AmbiguousProject, encode_project
from storagev5.keys.rules import quote
from storagev5.publish.files import make_directories, read_if_present, write_private
from storagev5.publish.publisher import Publisher
from storagev5.records import dump_json
from storagev5.volumes.protocol import Path, Stat, check_sole, show

# Deeper down lie a skill's or plugin's own packages, whose links are no configuration.
_CHECKED_DEPTH = {"skills": 3, "hooks": 2, "plugins": 5}
_DEFAULT_DEPTH = 8


def sandbox_view(spec: SandboxSpec, publisher: Publisher) -> Callable[[Reader], Directory]:
    sandbox = check_sandbox(spec, publisher)
    volume, config = sandbox.volume, (*spec.private_root, GLOBAL_CONFIG_NAME)
    publisher.layout.also_kept = ("task", "paste")
    make_directories(volume, spec.private_root)
    if volume.stat((*spec.home, "sandbox.json")) is None:
        description = {"project": spec.project, "as": spec.shown_as, "name": spec.name}
        write_private(volume, (*spec.home, "sandbox.json"), dump_json(description, indent=True) + b"\n")
    if volume.stat(config) is None:
        write_private(volume, config, sandbox.configuration.first_global_config(_host_config(publisher)))
    for path, manifest in sandbox.configuration.stand_in_manifests():
        # Its directories are the container's to break, which must not keep the sandbox from starting.
        with contextlib.suppress(IoFailure):
            make_directories(volume, (*spec.private_root, *path[:-1]))
            write_private(volume, (*spec.private_root, *path), manifest, durable=False)
    sandbox.ledger.strike_missing()
    return partial(root_directory, sandbox)


def check_sandbox(spec: SandboxSpec, publisher: Publisher) -> Sandbox:
    """Refuses a sandbox that would silently lack some configuration, or show another project. Only reads."""
    sandbox = Sandbox(publisher, spec)
    projects = _host_config(publisher).get("projects")
    for other in projects if isinstance(projects, dict) else ():
        if encode_project(other) == spec.host_key and not spec.is_project(other):
            raise AmbiguousProject(
                f"{quote(spec.project)} and {quote(other)} share the project key {quote(spec.host_key)}, "
                "so a sandbox would show both; rename one of them"
            )
    _check_configuration(sandbox, ())
    for path in (("projects",), ("projects", spec.host_key)):
        if found := sandbox.volume.stat(path):
            _check_link(sandbox, path, found)
    return sandbox


def _host_config(publisher: Publisher) -> dict[str, Any]:
    path = publisher.layout.global_config
    # It only gives defaults, which a sandbox can do without.
    with contextlib.suppress(Malformed, SymlinkRefused):
        return read_object(path, read_if_present(publisher.volume, path) or b"")
    return {}


def _check_configuration(sandbox: Sandbox, directory: Path) -> None:
    for name, found in sorted(sandbox.volume.scan(directory).items()):
        path = (*directory, name)
        treatment = sandbox.policy.rule_for(show(path)).treatment
        if treatment not in (Treatment.READ_ONLY, Treatment.TRANSLATED) and path != ("plugins",):
            continue
        _check_link(sandbox, path, found)
        depth = 3 if path[:2] == ("plugins", "marketplaces") else _CHECKED_DEPTH.get(path[0], _DEFAULT_DEPTH)
        if not found.is_directory:
            check_sole(path, found.mode, found.links)
        elif len(path) < depth:
            _check_configuration(sandbox, path)
        if treatment is Treatment.TRANSLATED:
            sandbox.configuration.translated(path)


def _check_link(sandbox: Sandbox, path: Path, found: Stat) -> None:
    if found.is_symlink:
        raise SymlinkRefused(
            f"{quote(show(path))} is a symlink to {quote(sandbox.volume.readlink(path))}, so the sandbox "
            "would lack it; allow its target's directory with --follow-links DIR"
        )
    if sandbox.leads_astray(path):
        raise Refused(f"{quote(show(path))} is a symlink to a secret or into another project; remove it")
