"""A typed store over Claude Code's state directory."""
