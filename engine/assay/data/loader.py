"""From a source to batches on the device, prepared ahead of the model by one background thread."""

import importlib.util
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from assay.core.pixels import send
from assay.core.threads import side_pool
from assay.data.batch import Batch, regroup
from assay.data.decode.options import ReadOptions
from assay.data.sources.base import Source
from assay_kernels.cpu.threads import usable_cores

Clock = Callable[[str], AbstractContextManager[Any]]
"""Is entered around each stage of the work, with its name."""

_AHEAD = 2
"""Batches prepared while the model works on one."""


def choose_loader(loader: str, device: torch.device) -> str:
    """Resolve ``"auto"``: DALI on a GPU where it is installed, otherwise Pillow."""
    if loader != "auto":
        return loader
    has_dali = device.type == "cuda" and importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    return "dali" if has_dali else "pillow"


def is_crowded(reading: ReadOptions) -> bool:
    """Whether reading beside the model would take its cores. Its threads then wait for each other at every barrier."""
    return reading.device.type == "cpu" and reading.threads > 1 and usable_cores() < 2 * reading.threads


def read_in_turn(
    source: Source, indices: np.ndarray, reading: ReadOptions, size: int, clock: Clock = nullcontext, burst: int = 1
) -> Generator[Batch, None, None]:
    """`load`, without a background thread. After the first batch, `burst` of them are decoded at a time."""
    chunks = np.split(indices, range(size, len(indices), size * burst)) if len(indices) else []
    batches = regroup(source.read(chunks, reading), size)
    while True:
        with clock("decode"):
            batch = next(batches, None)
        if batch is None:
            return
        with clock("transfer"):
            batch = replace(batch, pixels=send(batch.pixels.contiguous(), reading.device))
        yield batch


def load(source: Source, indices: np.ndarray, reading: ReadOptions, size: int) -> Generator[Batch, None, None]:
    """Yield each of `indices` once, in batches of up to `size`. Close the generator to stop early."""
    stream = torch.cuda.current_stream(reading.device) if reading.device.type == "cuda" else None

    def fetch(batches: Iterator[Batch]) -> Batch | None:
        # On the caller's stream, the copies are ordered before the work that reads them.
        with torch.cuda.stream(stream) if stream else nullcontext():
            return next(batches, None)

    with (
        closing(read_in_turn(source, indices, reading, size)) as batches,
        side_pool(1, "load") as thread,
    ):
        ahead = [thread.submit(fetch, batches) for _ in range(_AHEAD)]
        while (batch := ahead.pop(0).result()) is not None:
            ahead.append(thread.submit(fetch, batches))
            yield batch
