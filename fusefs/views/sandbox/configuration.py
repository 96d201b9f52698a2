"""The host's settings, plugin registries and global config, as a sandbox is to have them."""

import logging
import re
from collections.abc import Iterator
from typing import Any

from fusefs.views.sandbox import marketplaces
from fusefs.views.sandbox.marketplaces import objects_in
from fusefs.views.sandbox.paths import PathTranslator
from fusefs.views.sandbox.spec import SandboxSpec
from storagev5.errors import HardeningError, Malformed, StoreError, raise_if_outage, unless_unusable
from storagev5.publish.files import read_if_present
from storagev5.records import dump_json, parse_json
from storagev5.text import printable
from storagev5.volumes.protocol import Path, Volume, show

_INSTALLED: Path = ("plugins", "installed_plugins.json")
_KNOWN: Path = ("plugins", "known_marketplaces.json")
_DECLARED = "extraKnownMarketplaces"

SECRET_FIELDS = frozenset(
    """env headers mcpServers pluginConfigs apiKeyHelper awsAuthRefresh awsCredentialExport gcpAuthRefresh
    otelHeadersHelper proxyAuthHelper""".split()  # noqa: SIM905
)
_SECRET_TEXT_FIELD = re.compile(r"token|secret|passw|api[-_]?key|credential|authorization", re.IGNORECASE)
_URL_LOGIN = re.compile(r"(?<=://)[^/@\s]+(?<!://git)@")
# A long literal with a digit, after a name that announces a key. A path or a $VARIABLE is none.
_INLINE_KEY = re.compile(
    r"""((?:(?:token|secret|password|api[-_]?key|[?&]key)(?:=|["']?: ?)"""
    r"""|(?:--[a-z-]{0,20}(?:token|secret|password|api-key)|bearer) )["']?)"""
    r"(?=[\w+/=.%-]{0,64}[0-9])\w[\w+/=.%-]{15,}",
    re.IGNORECASE,
)
_HARMLESS_FIELDS = """hasCompletedOnboarding lastOnboardingVersion lastReleaseNotesSeen theme editorMode
    verbose autoCompactEnabled preferredNotifChannel""".split()  # noqa: SIM905
_HARMLESS_PROJECT_FIELDS = """allowedTools hasTrustDialogAccepted hasCompletedProjectOnboarding
    projectOnboardingSeenCount enabledMcpjsonServers disabledMcpjsonServers disabledMcpServers
    hasClaudeMdExternalIncludesApproved hasClaudeMdExternalIncludesWarningShown""".split()  # noqa: SIM905


def read_object(path: Path, text: bytes) -> dict[str, Any]:
    try:
        value = parse_json(text) if text.strip() else {}
    except Malformed as error:
        raise Malformed(f"{show(path)}: {error}; repair it, or see `statefs versions`") from None
    if not isinstance(value, dict):
        raise Malformed(f"{show(path)}: is no JSON object; repair it, or see `statefs versions`")
    return value


class Configuration:
    def __init__(self, volume: Volume, spec: SandboxSpec) -> None:
        self._volume = volume
        self._spec = spec
        self._last_good: dict[Path, bytes] = {}
        self._paths = self._translator()

    def _translator(self) -> PathTranslator:
        return PathTranslator(self._volume, self._spec, self._plugin_locations())

    def _plugin_locations(self) -> Iterator[object]:
        with unless_unusable():
            yield from (entry.get("installLocation") for entry in objects_in(self._read(_KNOWN)).values())
        with unless_unusable():
            for installs in objects_in(self._read(_INSTALLED)).get("plugins", {}).values():
                listed = installs if isinstance(installs, list) else [installs]
                yield from (install.get("installPath") for install in listed if isinstance(install, dict))

    def translated(self, path: Path) -> bytes:
        """Settings or a plugin registry. One that breaks later stays as it was, deny rules and all."""
        try:
            self._last_good[path] = self._translate(path)
        except (Malformed, HardeningError) as error:
            if path not in self._last_good:
                raise
            logging.getLogger("statefs").info(
                "%s; the sandbox keeps the last good one", printable(str(error))
            )
        return self._last_good[path]

    def _translate(self, path: Path) -> bytes:
        """A file that needs no change keeps its bytes."""
        with self._volume.open(path) as file:
            text = file.read_all()
        original = read_object(path, text)
        self._paths = self._translator()
        if path == _INSTALLED:
            shown = self._without_other_projects(original)
        elif path == _KNOWN:
            shown = self._with_stand_ins(original)
        else:
            declared = original.get(_DECLARED)
            shown = original | (
                {_DECLARED: self._with_stand_ins(declared)} if isinstance(declared, dict) else {}
            )
        shown = self._clean(shown, "")
        return text if shown == original else dump_json(shown, indent=True) + b"\n"

    def _read(self, path: Path) -> dict[str, Any]:
        return read_object(path, read_if_present(self._volume, path) or b"")

    def _out_of_reach(self) -> dict[str, str]:
        try:
            known = self._read(_KNOWN)
        except StoreError as error:
            raise_if_outage(error)
            return {}
        return marketplaces.out_of_reach(known, self._paths.reaches)

    def _with_stand_ins(self, entries: dict[str, Any]) -> dict[str, Any]:
        shown = dict(entries)
        for name in self._out_of_reach().keys() & objects_in(entries):
            location = f"{self._spec.config_dir}/plugins/cache/{name}"
            shown[name] = entries[name] | {"source": {"source": "directory", "path": location}}
            if "installLocation" in entries[name]:
                shown[name]["installLocation"] = location
        return shown

    def stand_in_manifests(self) -> Iterator[tuple[Path, bytes]]:
        installed = objects_in(self._without_other_projects(self._read(_INSTALLED)))
        for name, directory in self._out_of_reach().items():
            manifest = marketplaces.stand_in(self._volume, name, directory, installed.get("plugins", {}))
            yield ("plugins", "cache", name, *marketplaces.MANIFEST), dump_json(manifest, indent=True)

    def left_out_of_settings(self) -> list[str]:
        settings = self._read(("settings.json",))
        return sorted(settings.keys() - self._clean(settings, "").keys())

    def first_global_config(self, host: dict[str, Any]) -> bytes:
        asked = self._spec.shared_settings
        account = ["oauthAccount"] if self._spec.share_credentials else []
        config = _pick(host, [*_HARMLESS_FIELDS, *account, *sorted(asked - {"projects"})])
        projects = host.get("projects")
        entry = projects.get(self._spec.recorded_project) if isinstance(projects, dict) else None
        if isinstance(entry, dict):
            entry = self._clean(_pick(entry, [*_HARMLESS_PROJECT_FIELDS, *sorted(asked)]), "")
            config["projects"] = {self._spec.shown_as: entry}
        return dump_json(config, indent=True) + b"\n"

    def _without_other_projects(self, registry: dict[str, Any]) -> dict[str, Any]:
        plugins = registry.get("plugins")
        if not isinstance(plugins, dict):
            return registry
        kept = {}
        for name, installs in plugins.items():
            listed = installs if isinstance(installs, list) else [installs]
            if ours := [install for install in listed if self._applies(install)]:
                kept[name] = ours if isinstance(installs, list) else installs
        return registry | {"plugins": kept}

    def _applies(self, install: object) -> bool:
        project = install.get("projectPath") if isinstance(install, dict) else None
        return project is None or self._spec.is_project(project)

    def _clean(self, value: Any, field: str, asked: bool = False) -> Any:
        if isinstance(value, list):
            return [self._clean(item, field, asked) for item in value]
        if isinstance(value, dict):
            wanted = value.keys() if asked else self._spec.shared_settings
            return {
                name: self._clean(item, name, name in wanted)
                for name, item in value.items()
                if name in wanted or not _is_secret(name, item)
            }
        if not isinstance(value, str):
            return value
        value = self._paths.translate(field, value)
        return value if asked else _INLINE_KEY.sub(r"\1withheld", _URL_LOGIN.sub("", value))


def _is_secret(field: str, value: object) -> bool:
    return field in SECRET_FIELDS or (isinstance(value, str) and _SECRET_TEXT_FIELD.search(field) is not None)


def _pick(fields: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: fields[name] for name in names if name in fields}
