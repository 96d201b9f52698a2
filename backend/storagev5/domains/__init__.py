"""Versioned domains: tables of validated records that outlive upgrades. Names load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from storagev5.domains.backends.json_files import JsonBackend
    from storagev5.domains.backends.sqlite import SqliteBackend
    from storagev5.domains.domain import Changed, Domain
    from storagev5.domains.registry import Domains
    from storagev5.domains.spec import DomainSpec, GlobalSpec
else:
    _MODULES = {
        "Changed": "domain",
        "Domain": "domain",
        "DomainSpec": "spec",
        "Domains": "registry",
        "GlobalSpec": "spec",
        "JsonBackend": "backends.json_files",
        "SqliteBackend": "backends.sqlite",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = ["Changed", "Domain", "DomainSpec", "Domains", "GlobalSpec", "JsonBackend", "SqliteBackend"]
