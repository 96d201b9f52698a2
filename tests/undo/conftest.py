from tests.support.publishing import open_publisher, publisher  # noqa: F401
from tests.support.volumes import other, root_location, store  # noqa: F401
