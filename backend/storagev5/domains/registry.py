"""Routes each domain to its backend."""

import threading
from collections.abc import Mapping

from storagev5.domains.backends.protocol import Backend
from storagev5.domains.domain import Domain
from storagev5.domains.errors import AlreadyOpen, BackendNotFound
from storagev5.domains.spec import DomainSpec


class Domains:
    """`routes` maps a domain's name to a backend's name. Changing a route moves no data."""

    def __init__(
        self, backends: Mapping[str, Backend], default: str, routes: Mapping[str, str] | None = None
    ) -> None:
        self._backends = dict(backends)
        self._default = default
        self._routes = dict(routes or {})
        self._open: dict[str, Domain] = {}
        self._lock = threading.Lock()
        for name in (default, *self._routes.values()):
            if name not in backends:
                raise BackendNotFound(f"no backend is called {name!r}; use one of {', '.join(backends)}")

    def open(self, spec: DomainSpec, *, lazy: bool = False) -> Domain:
        """Validates every record now, or with `lazy` each one when it is read."""
        backend = self._backends[self._routes.get(spec.name, self._default)]
        with self._lock:
            if spec.name in self._open and not self._open[spec.name].closed:
                raise AlreadyOpen(f"domain {spec.name} is open already; share that object, or close it")
            domain = Domain(spec, backend.open(spec), read_only=backend.read_only)
            try:
                for table in () if lazy else spec.tables:
                    domain.table(table).entries()
                if spec.global_value is not None:
                    domain.get_global()
            except BaseException:
                domain.close()
                raise
            self._open[spec.name] = domain
            return domain
