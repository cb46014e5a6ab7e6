"""Pools too large to hold: working through them in chunks, here or on a Dask cluster."""
