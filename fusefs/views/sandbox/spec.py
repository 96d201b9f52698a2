"""Which sandbox is meant: its project, where the container sees things, and its limits."""

import hashlib
import os
import posixpath
import unicodedata
from dataclasses import dataclass
from functools import cached_property

from storagev5.errors import InvalidArgument
from storagev5.keys.layout import SANDBOXES
from storagev5.keys.projects import encode_project
from storagev5.volumes.protocol import Path

DEFAULT_CONFIG_DIR = "/state"
DEFAULT_QUOTA = 10 << 30


@dataclass(frozen=True)
class SandboxSpec:
    project: str
    """The project's real path on the host."""
    shown_as: str
    config_dir: str = DEFAULT_CONFIG_DIR
    name: str = ""
    """Tells apart sandboxes of one project that are to have private files of their own."""
    share_credentials: bool = False
    shared_settings: frozenset[str] = frozenset()
    quota: int = DEFAULT_QUOTA

    @cached_property
    def id(self) -> str:
        identity = "\0".join((self.project, self.shown_as, self.name))
        return hashlib.sha256(os.fsencode(identity)).hexdigest()[:16]

    @cached_property
    def host_key(self) -> str:
        return encode_project(self.project)

    @cached_property
    def shown_key(self) -> str:
        return encode_project(self.shown_as)

    def is_project(self, path: object) -> bool:
        """The client writes paths in NFC, whatever the disk has."""
        return path in (self.project, self.recorded_project)

    @cached_property
    def recorded_project(self) -> str:
        return unicodedata.normalize("NFC", self.project)

    @property
    def home(self) -> Path:
        return (*SANDBOXES, self.id)

    @property
    def private_root(self) -> Path:
        return (*self.home, "root")


def project_directory(directory: str) -> str:
    real = os.path.realpath(os.path.expanduser(directory))
    if not directory or not os.path.isdir(real):
        raise InvalidArgument(f"--project {directory}: no such directory; name the project's directory")
    return real


def container_path(option: str, path: str) -> str:
    if not path.startswith("/"):
        raise InvalidArgument(f"{option} {path}: is not absolute; give the path as the container sees it")
    return "/" + posixpath.normpath(path).lstrip("/")
