"""Transcripts: appending, compaction and tombstones."""
