"""Lists, restores and purges the earlier versions that `publish` keeps."""

from storagev5.publish.retention import Retention
from storagev5.publish.version_names import Reason, Version
from storagev5.undo.fields import restore_fields
from storagev5.undo.listing import Earlier, list_versions, read_version
from storagev5.undo.purging import purge
from storagev5.undo.restoring import Restoration, restore

__all__ = [
    "Earlier",
    "Reason",
    "Restoration",
    "Retention",
    "Version",
    "list_versions",
    "purge",
    "read_version",
    "restore",
    "restore_fields",
]
