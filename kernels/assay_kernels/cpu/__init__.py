"""Numba bodies. They release the GIL and run on a thread pool, never on Numba's own threading layer."""
