"""The PostgreSQL volume: one store for many machines."""

from importlib.util import find_spec

from storagev5.errors import Unavailable
from storagev5.volumes.postgres.address import parse_address
from storagev5.volumes.protocol import Volume


def open_postgres(url: str) -> Volume:
    """Open the store at a `postgresql://` URL, and create it if this is its first use."""
    address = parse_address(url)
    if find_spec("psycopg") is None:
        raise Unavailable(
            f"{address.shown}: PostgreSQL needs psycopg, from the extra statefs[postgres]; "
            "in a clone, run pip install '.[postgres]'"
        )
    from storagev5.volumes.postgres.volume import PostgresVolume

    return PostgresVolume(address)
