"""The host's paths of the root and the project, as the container has them."""

import os
import re
from collections.abc import Iterable, Iterator

from fusefs.views.sandbox.spec import SandboxSpec
from storagev5.errors import unless_unusable
from storagev5.volumes.protocol import Volume

_USUAL_ROOT = "~/.claude"
_IN_PLUGINS = re.compile(r"(/.+)/(plugins/(?:cache/[^/]+/[^/]+|marketplaces)/[^/]+)/?")
_ROOT_IN_SHELL = re.compile(r"(?:~|\$HOME|\$\{HOME\})/\.claude(?=/)")
_RULE_FROM_HOME = re.compile(r"(\w+\()(~/.*)", re.DOTALL)
_RULE_LISTS = ("allow", "ask", "deny")


class PathTranslator:
    """`locations` are where the registries say that plugins lie."""

    def __init__(self, volume: Volume, spec: SandboxSpec, locations: Iterable[object]) -> None:
        self._usual_root = os.path.expanduser(_USUAL_ROOT)
        roots = [volume.name, self._usual_root, *_roots_named(volume, locations)]
        self._moves = {spec.project: spec.shown_as} | dict.fromkeys(roots, spec.config_dir)
        self._moves.pop("/", None)
        homes = "|".join(map(re.escape, sorted(self._moves, key=len, reverse=True)))
        self._host_path = re.compile(rf"(?<![\w.~-])(?:{homes})(?![\w.-])")

    def reaches(self, path: str) -> bool:
        return self._host_path.match(path) is not None

    def translate(self, field: str, text: str) -> str:
        """The container's home is not the host's, so a path from `~` is spelled out first."""
        if field == "command":
            text = _ROOT_IN_SHELL.sub(lambda _: self._usual_root, text)
        elif field in _RULE_LISTS and (rule := _RULE_FROM_HOME.fullmatch(text)):
            path = os.path.expanduser(rule[2])
            text = f"{rule[1]}/{path}" if self.reaches(path) else text
        return self._host_path.sub(lambda found: self._moves[found[0]], text)


def _roots_named(volume: Volume, locations: Iterable[object]) -> Iterator[str]:
    """The client records the path by which it came: a mount, or the directory that the root is a copy of."""
    for location in locations:
        if isinstance(location, str) and (found := _IN_PLUGINS.fullmatch(location)):
            path = tuple(found[2].split("/"))
            with unless_unusable():
                if volume.stat(path) is not None:
                    yield found[1]
