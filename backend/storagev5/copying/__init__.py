"""Copies one root into another, whichever volumes they are on."""

from storagev5.copying.report import CopyReport, Note
from storagev5.copying.run import copy_root

__all__ = ["CopyReport", "Note", "copy_root"]
