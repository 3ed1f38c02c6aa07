"""From a source to batches on the device, prepared ahead of the model by one background thread."""

import importlib.util
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import replace

import numpy as np
import torch

from assay.data.batch import Batch, regroup, send
from assay.data.source import Reading, Source

_AHEAD = 2
"""Batches prepared while the model works on one."""


def choose_loader(loader: str, device: torch.device) -> str:
    """Resolve ``"auto"``: DALI on a GPU where it is installed, otherwise Pillow."""
    if loader != "auto":
        return loader
    has_dali = device.type == "cuda" and importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    return "dali" if has_dali else "pillow"


def _read(source: Source, indices: np.ndarray, reading: Reading, size: int) -> Generator[Batch, None, None]:
    chunks = [indices[at : at + size] for at in range(0, len(indices), size)]
    for batch in regroup(source.read(chunks, reading), size):
        yield replace(batch, pixels=send(batch.pixels.contiguous(), reading.device))


def load(source: Source, indices: np.ndarray, reading: Reading, size: int) -> Generator[Batch, None, None]:
    """Yield each of `indices` once, in batches of up to `size`. Close the generator to stop early."""
    stream = torch.cuda.current_stream(reading.device) if reading.device.type == "cuda" else None

    def fetch(batches: Iterator[Batch]) -> Batch | None:
        # On the caller's stream, the copies are ordered before the work that reads them.
        with torch.cuda.stream(stream) if stream else nullcontext():
            return next(batches, None)

    with closing(_read(source, indices, reading, size)) as batches, ThreadPoolExecutor(1, "assay-load") as thread:
        ahead = [thread.submit(fetch, batches) for _ in range(_AHEAD)]
        while (batch := ahead.pop(0).result()) is not None:
            ahead.append(thread.submit(fetch, batches))
            yield batch
