"""A restricted legacy view: one project's state, and nothing else."""
