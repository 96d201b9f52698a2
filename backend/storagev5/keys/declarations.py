"""The 32 namespaces. Parsing, listing, scopes, traits and the manual's table all derive from here.

The rules keep keys one to one with files: where two patterns overlap on disk, one of them steps back.
"""

from storagev5.keys.declared import configuration, conversations, operations
from storagev5.keys.declared.configuration import GLOBAL_CONFIG

__all__ = ["GLOBAL_CONFIG", "NAMESPACES"]

_DECLARED = (*configuration.DECLARED, *conversations.DECLARED, *operations.DECLARED)
NAMESPACES = {namespace.name: namespace for namespace in sorted(_DECLARED, key=lambda each: each.name)}
