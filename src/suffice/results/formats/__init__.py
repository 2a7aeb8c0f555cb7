"""Answers as strict JSON, as docs/format.md describes it."""
