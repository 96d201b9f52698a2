"""A root on disk with its layout, and its views walked without a mount."""

import json

from fusefs.kernel.folders import PlainReader
from fusefs.views.root import root_directory
from fusefs.views.tree import Directory
from storagev5.keys.layout import Layout
from storagev5.keys.projects import project_key
from storagev5.volumes.disk.volume import DiskVolume


def write(path, text="{}"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Site:
    def __init__(self, root, **options):
        self.root = root
        self.volume = DiskVolume(str(root), **options)
        self.layout = Layout(self.volume)
        self.reader = PlainReader(self.volume)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.volume.close()

    def host(self, path):
        return self.root.joinpath(*path)

    def add_projects(self, *directories):
        """Returns the key of the first."""
        for directory in directories:
            directory.mkdir(parents=True, exist_ok=True)
        config = {"projects": {str(directory): {} for directory in directories}}
        write(self.host(self.layout.global_config), json.dumps(config))
        return project_key(directories[0])

    def entry(self, mount_path, view="all"):
        entry = root_directory(view, self.layout, self.reader)
        for name in mount_path.split("/") if mount_path else ():
            if not isinstance(entry, Directory):
                return None
            entry = entry.lookup(name, self.reader)
        return entry

    def names(self, mount_path, view="all"):
        return sorted(self.entry(mount_path, view).entries(self.reader))

    def tree(self, mount_path="", view="all"):
        """Every entry below a directory, by mount path."""
        for name, entry in self.entry(mount_path, view).entries(self.reader).items():
            below = f"{mount_path}/{name}".removeprefix("/")
            yield below, entry
            if isinstance(entry, Directory):
                yield from self.tree(below, view)

    def place(self, mount_path, *, is_directory=False, view="all"):
        above, _, name = mount_path.rpartition("/")
        return self.entry(above, view).place_new(name, is_directory=is_directory)

    def make(self, mount_path, *, is_directory=False, view="all"):
        """What the kernel layer does for `mkdir -p` and a create. Returns the host path."""
        above = mount_path.rpartition("/")[0]
        if self.entry(above, view) is None:
            self.make(above, is_directory=True, view=view)
        place = self.place(mount_path, is_directory=is_directory, view=view)
        path = self.host(place.path)
        if place.make_parents:
            path.parent.mkdir(parents=True, exist_ok=True)
        if is_directory:
            path.mkdir()
        else:
            path.write_text("{}")
        return path
