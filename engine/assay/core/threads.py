"""Threads that read while the model runs."""

import ctypes
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch


def _without_openmp() -> None:
    """Run this thread's torch operations by itself.

    It would otherwise start an OpenMP team of its own. With more threads than cores, OpenMP then has the model's
    team sleep at every barrier, which costs a small model a fifth of its speed. The setting is the thread's alone.
    """
    torch.get_num_threads()  # torch sets each thread up on its first call, which would undo the next line.
    if sys.platform == "linux" and hasattr(process := ctypes.CDLL(None), "omp_set_num_threads"):
        process.omp_set_num_threads(1)


def _start(device: torch.device | None) -> None:
    _without_openmp()
    if device and device.type == "cuda":  # A new thread is on device 0, and would open a context there.
        torch.cuda.set_device(device)


@contextmanager
def side_work(threads: int, name: str, device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """A `side_pool` that drops the tasks which it has not begun when the block ends."""
    pool = side_pool(threads, name, device)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def side_pool(threads: int, name: str, device: torch.device | None = None) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, f"assay-{name}", _start, (device,))


def early[T](items: Iterable[T], count: int) -> Iterator[T]:
    """Yield the same items, but draw each one `count` places ahead. With futures, that keeps `count` tasks running."""
    made = deque[T]()
    for item in items:
        made.append(item)
        if len(made) > count:
            yield made.popleft()
    yield from made
