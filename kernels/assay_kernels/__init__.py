"""Assay's kernels: arrays in, arrays out.

Each operation has one entry point here, which picks a body from the tensor's device at call time:
``cpu/`` holds the Numba bodies and ``gpu/`` the GPU ones, under the same module and function names.
"""
