"""Inodes, open files, kernel caches and errno. This layer knows no namespace."""
