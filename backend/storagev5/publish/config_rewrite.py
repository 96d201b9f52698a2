"""The global config's guard, for a rewrite in place: it cannot be refused beforehand, so it is undone."""

from storagev5.errors import Malformed
from storagev5.publish.config_guard import set_aside_corrupted
from storagev5.text import is_json_object
from storagev5.volumes.protocol import OpenFile, Path, Volume, show


class ConfigRewrite:
    def __init__(self, volume: Volume, path: Path, file: OpenFile) -> None:
        self._volume = volume
        self._path = path
        self._file = file
        self._before = file.read_all()

    def undo_if_broken(self) -> None:
        if is_json_object(self._file.read_all()) or not is_json_object(self._before):
            return
        try:
            copy = set_aside_corrupted(self._volume, self._file)
        finally:
            self._file.write(0, self._before)
            self._file.truncate(len(self._before))
            self._file.sync()
        raise Malformed(f"{show(self._path)}: the new text is no JSON object, and was moved to {show(copy)}")
