"""One test, two sizes: quick in CI, long under scripts/soak."""

import os

SOAKING = os.environ.get("STATEFS_SOAK") == "1"


def sized(quick, long):
    return long if SOAKING else quick


def report(**figures):
    """scripts/soak shows what a test prints."""
    print("\n" + ", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in figures.items()))
