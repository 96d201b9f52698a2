"""Where bytes live. A volume knows paths, and no keys."""
