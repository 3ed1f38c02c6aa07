"""Spreads a Numba body over threads.

Numba's ``parallel=True`` would change torch's thread count and break forked children, so bodies take a range instead.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

_LEAST_WORK = 200_000
"""Roughly the nanoseconds of work that repay waking a thread."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """torch's setting where torch is in use, else the cores that this process may run on."""
    return torch.get_num_threads() if (torch := sys.modules.get("torch")) else usable_cores()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process id: a forked child inherits none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="assay-kernel")


def spread(body: Callable[..., None], items: int, work: float, *arguments: Any) -> None:
    """Call ``body(start, stop, *arguments)`` on ranges that tile `items`. `work` estimates the whole in nanoseconds."""
    threads = min(thread_count(), items, int(work / _LEAST_WORK))
    if not items:
        return
    if threads <= 1:
        body(0, items, *arguments)
        return
    # Several ranges for each thread, taken as they come: torch's idle threads spin, and may hold a core for a while.
    parts = min(items, 4 * threads, int(work / _LEAST_WORK))
    spans = iter(list(pairwise(items * part // parts for part in range(parts + 1))))

    def take_spans() -> None:
        for span in spans:
            body(*span, *arguments)

    helpers = [_pool(os.getpid()).submit(take_spans) for _ in range(threads - 1)]
    take_spans()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
