"""Puts one question to many rows: in this process, in worker processes or on a Dask cluster."""
