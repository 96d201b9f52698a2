"""`.sessions`: transcripts as read-only Markdown. Importing it is cheap, since the daemon always does."""

from fusefs.views.sessions.view import SessionsView

__all__ = ["SessionsView"]
