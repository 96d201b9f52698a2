"""A typed store over Claude Code's state directory. Keys are in `storagev5.keys`, errors in `.errors`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from storagev5.errors import AlreadyExists, NotFound, PreconditionFailed, StoreError, VersionChanged
    from storagev5.keys import Key, Scope, parse_key
    from storagev5.keys.traits import Discipline
    from storagev5.publish.preconditions import IfAbsent, IfMatch
    from storagev5.publish.witness import IfUnchangedThrough, Witness
    from storagev5.records import Record
    from storagev5.store import Entry, Event, EventKind, Listing, Page, Store, Subscription, Value, open_store
else:
    # The mount daemon imports this package too, and must not pay for what it does not use.
    _HOMES = ("errors", "keys.traits", "publish.preconditions", "records", "publish.witness", "store", "keys")

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := importlib.import_module(f"storagev5.{home}"), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "AlreadyExists",
    "Discipline",
    "Entry",
    "Event",
    "EventKind",
    "IfAbsent",
    "IfMatch",
    "IfUnchangedThrough",
    "Key",
    "Listing",
    "NotFound",
    "Page",
    "PreconditionFailed",
    "Record",
    "Scope",
    "Store",
    "StoreError",
    "Subscription",
    "Value",
    "VersionChanged",
    "Witness",
    "open_store",
    "parse_key",
]
