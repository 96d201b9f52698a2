"""Stated limits. Past one, statefs refuses at once."""

MAX_VALUE_BYTES = 1 << 30
MAX_RECORD_BYTES = 256 << 20
MAX_PATH_SEGMENTS = 64
MAX_SEGMENT_BYTES = 255
