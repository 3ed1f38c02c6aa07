"""Threads that read while the model runs."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import torch


def _without_openmp() -> None:
    """Run this thread's torch operations by itself.

    It would otherwise start an OpenMP team of its own. With more threads than cores, OpenMP then has the model's
    team sleep at every barrier, which costs a small model a fifth of its speed. The setting is the thread's alone.
    """
    torch.get_num_threads()  # torch sets each thread up on its first call, which would undo the next line.
    if sys.platform == "linux" and hasattr(process := ctypes.CDLL(None), "omp_set_num_threads"):
        process.omp_set_num_threads(1)


def side_pool(threads: int, name: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, f"assay-{name}", _without_openmp)
