"""Typed keys in; values, streams, preconditions and subscriptions out."""

from storagev5.store.opening import Store, open_store
from storagev5.store.results import Entry, Listing, Page, Value
from storagev5.store.subscriptions import Subscription
from storagev5.store.tracking import Event, EventKind

__all__ = ["Entry", "Event", "EventKind", "Listing", "Page", "Store", "Subscription", "Value", "open_store"]
