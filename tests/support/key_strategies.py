"""Paths built from few names, chosen so that namespaces and working files collide often."""

from hypothesis import strategies as st

from storagev5.keys.declarations import NAMESPACES
from tests.support.namespace_samples import SAMPLES

SHAPES = [shape for namespace in NAMESPACES.values() for shape in namespace.shapes]
ROOT_SHAPES = [shape for shape in SHAPES if not shape.disk_text.startswith("<project>")]

_SEEN = sorted({name for sample in SAMPLES for path in sample for name in path.split("/")})
_AWKWARD = ["a", "1", "a.b", ".meta", "con", "..", " ", "é", "x" * 250, "x" * 255, "1p_failed_events.a.b"]
NAMES = sorted({*_SEEN, *(name.rpartition(".")[0] or name for name in _SEEN), *_AWKWARD})
DECORATIONS = ["{}.lock", "{}~", ".{}.swp", "{}.bak", "{}.7", "{}.tmp.1.0123456789ab", ".{}.Ab12Cd", "#{}#"]

names = st.sampled_from(NAMES)
_FITTING = {
    "stamp": ["1", "1700000000000"],
    "year": ["2026"],
    "month": ["02"],
    "day": ["28", "30"],
    "draft_key": ["0a1b2c3d"],
    "backup_file_name": ["0123456789abcdef@v2"],
}


@st.composite
def filled_shapes(draw):
    shape = draw(st.sampled_from(ROOT_SHAPES))
    values = {}
    for part in shape.mount.parts:
        for field in part.fields:
            value = st.sampled_from(_FITTING.get(field, ["a", "-p", "s1"])) | names
            values[field] = (
                tuple(draw(st.lists(value, min_size=1, max_size=3))) if part.repeats else draw(value)
            )
    return shape, values


@st.composite
def mutated(draw, paths):
    """A sample's path with some segments replaced, added, dropped or turned into working names."""
    segments = draw(st.sampled_from(paths)).split("/")
    for _ in range(draw(st.integers(0, 2))):
        at = draw(st.integers(0, len(segments) - 1))
        decorated = draw(st.sampled_from(DECORATIONS)).format(segments[at])
        name = draw(names)
        segments[at : at + 1] = draw(st.sampled_from([[name], [segments[at], name], [decorated], []])) or (
            [] if len(segments) > 1 else [name]
        )
    return tuple(segments)


disk_paths = mutated([sample.disk for sample in SAMPLES])
mount_paths = mutated([sample.mount for sample in SAMPLES]).map("/".join)
