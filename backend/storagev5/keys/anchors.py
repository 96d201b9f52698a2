"""Between volume paths and disk patterns, which write `<config>` and `<project>` for host directories."""

from storagev5.keys.projects import Projects
from storagev5.keys.shapes import CONFIG_HOME, PROJECT, Segments
from storagev5.volumes.protocol import Path, Volume

GLOBAL_CONFIG_NAME = ".claude.json"


class Anchors:
    def __init__(self, volume: Volume) -> None:
        self.config_home = volume.config_home
        self.global_config: Path = (*volume.config_home, GLOBAL_CONFIG_NAME)
        self.projects = Projects(volume, self.global_config)

    def to_volume(self, segments: Segments) -> Path:
        if segments and segments[0] == CONFIG_HOME:
            return self.config_home + segments[1:]
        if segments and segments[0] == PROJECT:
            return self.projects.directory(segments[1]) + segments[2:]
        return segments

    def from_volume(self, path: Path) -> Segments:
        """Empty where no key can be at or under the path."""
        if path == self.global_config:
            return (CONFIG_HOME, GLOBAL_CONFIG_NAME)
        if not path or path[0] in (CONFIG_HOME, PROJECT):
            return ()
        if path[0].startswith("/"):
            directory, below = path[:1], path[1:]
        elif path[0] == ".claude":
            directory, below = (), path
        else:
            return path
        key = self.projects.key_of(directory)
        return () if key is None else (PROJECT, key, *below)
