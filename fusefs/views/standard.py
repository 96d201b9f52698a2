"""The two views that `statefs mount --view` chooses between."""

from collections.abc import Callable
from typing import Literal

from fusefs.views.root import root_directory
from fusefs.views.sessions import SessionsView
from fusefs.views.tree import Directory, Reader
from storagev5.publish.publisher import Publisher


def standard_view(
    publisher: Publisher, name: Literal["all", "legacy"], read_only: bool
) -> Callable[[Reader], Directory]:
    extra = {".sessions": SessionsView(publisher, read_only=read_only).directory}
    return lambda reader: root_directory(name, publisher.layout, reader, extra)
