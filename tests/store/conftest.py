from tests.support.volumes import disk_store, other, root_location, store  # noqa: F401
