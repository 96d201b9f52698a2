"""The declarations of the namespaces, by subject."""
