"""Threads, Dask, the scan of the matrix, and memory checks."""
