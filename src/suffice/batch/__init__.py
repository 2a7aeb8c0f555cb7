"""Explains many rows: in this process, in worker processes or on a Dask cluster."""

from suffice.batch.job import Job
from suffice.batch.stream import explain_rows, stream_answers

__all__ = ["Job", "explain_rows", "stream_answers"]
