"""What a `postgresql://` root says, and the form of it that is safe to show."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from storagev5.errors import InvalidArgument

# As libpq divides it. To urllib a "?" or "#" would end a password early.
_URL = re.compile(r"(\w+://)(?:([^:@/]*)(:[^@/]*)?@)?([^@?]*)(?:\?([^@]*))?")
_STORE_NAME = re.compile(r"[A-Za-z0-9_-]{1,50}")
_SECRET_PARAMETER = re.compile(r"password|secret|scram", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Address:
    conninfo: str = field(repr=False)
    """The URL for libpq, which may hold a password."""
    shown: str
    """The same store, for whoever has the password from elsewhere."""
    schema: str


def malformed_url() -> InvalidArgument:
    """Repeats nothing of the URL: where its password begins and ends is not known."""
    return InvalidArgument(
        "the PostgreSQL URL cannot be read; write postgresql://USER@HOST:PORT/DATABASE?store=NAME, "
        "with libpq's parameters only, and percent-encode any @ / & = % or space inside a part"
    )


def parse_address(url: str) -> Address:
    found = _URL.fullmatch(url)
    if found is None or not url.isprintable():
        raise malformed_url()
    scheme, user, password, place, query = found.groups("")
    parameters = [(*map(unquote, text.partition("=")[::2]), text) for text in query.split("&") if text]
    store = {name: value for name, value, _ in parameters}.get("store")
    if store is not None and not _STORE_NAME.fullmatch(store):
        raise InvalidArgument("store= in the PostgreSQL URL takes 1 to 50 letters, digits, - and _")
    if any("=" not in text or " " in text for *_, text in parameters):
        raise malformed_url()

    def spell(login: str, kept: list[str]) -> str:
        return f"{scheme}{login}{'@' if login else ''}{place}{'?' if kept else ''}{'&'.join(kept)}"

    return Address(
        spell(user + password, [text for name, _, text in parameters if name != "store"]),
        spell(user, [text for name, _, text in parameters if not _SECRET_PARAMETER.search(name)]),
        "statefs" if store is None else f"statefs_{store}",
    )
