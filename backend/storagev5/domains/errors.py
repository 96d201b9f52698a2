"""What domains raise, under the codes that deepseek-harness uses."""

from storagev5.errors import InvalidArgument, Malformed, NotFound, StoreError


class InvalidSpec(InvalidArgument):
    """The domain's author declared something that cannot work. No medium was touched."""

    code = "invalid-spec"


class BackendNotFound(InvalidArgument):
    """A route names a backend that was not given."""

    code = "backend-not-found"


class AlreadyOpen(StoreError):
    """The caller has this domain open already."""

    code = "already-open"


class Closed(StoreError):
    """The caller used a domain after closing it."""

    code = "closed"


class VersionMismatch(StoreError):
    """Another release wrote the medium, in a version that this one may not touch. It is unchanged."""

    code = "version-mismatch"


class MalformedMedium(Malformed):
    """The file or database as a whole is not this domain's. It is unchanged."""

    code = "malformed-medium"


class InvalidRecord(Malformed):
    """A stored or offered record fails its schema. For the global, `table` and `key` are empty."""

    code = "invalid-record"

    def __init__(self, domain: str, table: str, key: str, cause: str, remedy: str) -> None:
        super().__init__(f"{describe(domain, table, key)}: {cause}; {remedy}")
        self.table, self.key, self.cause = table, key, cause


class MissingKey(NotFound):
    """The caller updated a record that is not there."""

    code = "missing-key"


def describe(domain: str, table: str, key: str) -> str:
    return f"domain {domain}, table {table}, key {key!r}" if table else f"domain {domain}, global"
