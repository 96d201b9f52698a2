"""The `session_projcache` domain: what has been folded out of each transcript so far."""
