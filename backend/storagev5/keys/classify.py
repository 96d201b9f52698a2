"""Decides the traits of a file from its path alone."""

import re
from functools import lru_cache

from storagev5.keys.declarations import GLOBAL_CONFIG
from storagev5.keys.parsing import SHAPES_BY_TOP, Parsed, from_disk
from storagev5.keys.shapes import Kind, Segments
from storagev5.keys.traits import Discipline, Traits
from storagev5.keys.working import is_transient, is_working_name, served_names

_DOCUMENT_SUFFIXES = frozenset(
    """bash cfg cjs conf css csv env fish htm html ini js json json5 jsonc jsonl jsx markdown md mdc mdx mjs
    pl ps1 py rb rst sh sql svg toml ts tsv tsx txt xml yaml yml zsh""".split()  # noqa: SIM905
)
ROOT_SECRETS = (
    ".credentials.json",
    ".oauth_token",
    ".api_key",
    ".session_ingress_token",
    ".device-keys.json",
)
"""Those that are no keys."""
ENV_STAGE = r"(?!(?:[^/]*\.)?(?:example|sample|template|dist|md)(?:[./]|$))[^/]+"
"""What follows `.env.` in the name of a file that holds real values, such as `local`."""
_LOOSE_SECRETS = "|".join(
    [*map(re.escape, ROOT_SECRETS), r"ide/[^/]+\.lock", r"channels/[^/]+/\.env", rf"\.env\.{ENV_STAGE}"]
)
# What users write that has no namespace: hooks, a status line's script, the notes that CLAUDE.md imports.
# Not all of `hooks/`, where hooks also put their databases and keys.
_LOOSE_KEPT = re.compile(
    r"(?:hooks/.*|[^/]+)\.(?:md|sh|bash|zsh|fish|py|rb|pl|[cm]?js|ts)"
    r"|hooks/(?:hooks\.json|(?:.*/)?(?!id_)[^./]+)|settings\.local\.json",
    re.DOTALL,
)


def is_document(name: str) -> bool:
    _, dot, suffix = name.rpartition(".")
    return bool(dot) and suffix.lower() in _DOCUMENT_SUFFIXES


def _names_secret(segments: Segments) -> bool:
    text = "/".join(segments)
    return bool(re.fullmatch(_LOOSE_SECRETS, text)) or any(
        shape.secret and re.fullmatch(shape.secret, text, re.DOTALL)
        for shape in SHAPES_BY_TOP.get(segments[0], ())
    )


def is_secret(segments: Segments) -> bool:
    """A credential, a working copy of one, or a working copy of that."""
    names = {segments[-1]}
    while names:
        if any(_names_secret((*segments[:-1], name)) for name in names):
            return True
        names = {served for name in names for served in served_names(name)}
    return False


@lru_cache(maxsize=4096)
def traits_of(segments: Segments) -> Traits:
    """`segments` is a path as the disk patterns write it."""
    if parsed := from_disk(segments):
        return _traits_of_key(parsed, segments)
    name = segments[-1]
    working, secret = is_working_name(name), is_secret(segments)
    return Traits(
        namespace=None,
        discipline=Discipline.ATOMIC if is_document(name) and not working else Discipline.IN_PLACE,
        stream=name.endswith(".jsonl"),
        json_lines=name.endswith(".jsonl"),
        working=working,
        secret=secret,
        kept=not (secret or working) and _LOOSE_KEPT.fullmatch("/".join(segments)) is not None,
        checkpoint=segments[0] == "file-history" and not working,
    )


def _traits_of_key(parsed: Parsed, segments: Segments) -> Traits:
    shape, name = parsed.shape, segments[-1]
    has_free_name = shape.mount.parts[-1].text.endswith("}")
    working = has_free_name and is_transient(name)
    secret = is_secret(segments)
    in_place = (
        working
        or (has_free_name and name.endswith(".lock"))
        or (shape.kind is Kind.TREE and not is_document(name))
        or (shape.in_place is not None and re.fullmatch(shape.in_place, "/".join(segments), re.DOTALL))
    )
    return Traits(
        namespace=shape.namespace,
        discipline=Discipline.IN_PLACE if in_place else shape.discipline,
        stream=shape.kind is Kind.STREAM,
        json_lines=name.endswith(".jsonl"),
        working=working,
        secret=secret,
        kept=shape.kept and not working and not secret,
        checkpoint=shape.checkpoint,
        global_config=shape is GLOBAL_CONFIG,
    )
