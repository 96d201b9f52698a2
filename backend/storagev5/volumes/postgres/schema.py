"""Creates a store's tables on first use, and refuses those of a later statefs."""

from importlib.resources import files

from storagev5.errors import Refused
from storagev5.volumes.postgres.address import Address
from storagev5.volumes.postgres.connection import Connection, lock_key

VERSION = 1

_TABLES = """
    SELECT relname::text FROM pg_namespace AS n LEFT JOIN pg_class ON relnamespace = n.oid AND relkind = 'r'
    WHERE nspname = $1
"""


def open_schema(connection: Connection, address: Address) -> str:
    """Returns the store's notification channel."""
    if ("store",) not in connection.rows(_TABLES, address.schema):
        _create(connection, address)
    if (version := connection.rows("SELECT version FROM store")[0][0]) > VERSION:
        raise Refused(
            f"{address.shown}: the store has schema version {version}, and this statefs knows {VERSION}; "
            "upgrade statefs"
        )
    return str(connection.rows("SELECT channel FROM store")[0][0])


def _create(connection: Connection, address: Address) -> None:
    # The lock is taken outside the transaction, which would otherwise keep its view of the catalogue.
    key = lock_key(address.schema)
    connection.rows("SELECT pg_advisory_lock($1)", key)
    tables = {name for (name,) in connection.rows(_TABLES, address.schema)}
    if "store" not in tables:
        if tables - {None}:
            raise Refused(
                f"{address.shown}: schema {address.schema} holds other tables; name another with store="
            )
        create = "" if tables else f'CREATE SCHEMA "{address.schema}";'
        connection.script(create + files(__package__).joinpath("schema.sql").read_text())
    connection.rows("SELECT pg_advisory_unlock($1)", key)
