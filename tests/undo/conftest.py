from tests.support.publishing import open_publisher, publisher  # noqa: F401
