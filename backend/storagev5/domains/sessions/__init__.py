"""A root's sessions, found by title and text. Only a changed transcript makes this load pydantic."""

from storagev5.domains.sessions.catalog import Catalog
from storagev5.domains.sessions.listing import Session, list_sessions

__all__ = ["Catalog", "Session", "list_sessions"]
