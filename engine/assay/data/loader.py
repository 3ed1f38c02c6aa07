"""From a source to batches on the device, prepared ahead of the model by one background thread."""

import importlib.util
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from assay.core.calibration import Calibration
from assay.core.errors import InputError, listing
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


def left_out(ids: Collection[object]) -> list[str]:
    """The note about skipped files, if there are any."""
    return [f"{len(ids):,} unreadable file(s) were left out: {listing(ids)}."] * bool(len(ids))


@dataclass(frozen=True)
class Loader:
    """A source, and how it is read."""

    source: Source
    reading: ReadOptions
    batch_size: int
    pixels: int
    """Of a typical sample."""

    def batches(self, indices: np.ndarray, clock: Clock | None = None) -> closing[Generator[Batch, None, None]]:
        """With a `clock`, nothing is read ahead, so that each stage has its own time."""
        arguments = self.source, indices, self.reading, self.batch_size
        turn = self.source.turn_pixels(self.reading) if is_crowded(self.reading) else None
        if turn is None and not clock:
            return closing(load(*arguments))
        burst = min(max(1, (turn or 0) // (self.pixels * self.batch_size)), 16)
        return closing(read_in_turn(*arguments, clock or nullcontext, burst))

    def calibration(self, batch: Batch) -> Calibration:
        preprocessing = self.reading.preprocessing
        return Calibration(batch.pixels, batch.scans, partial(self.source.resize, preprocessing=preprocessing))

    def keys(self, batch: Batch) -> torch.Tensor:
        return send(torch.from_numpy(self.source.keys[batch.indices]), batch.pixels.device)

    def again(self, indices: np.ndarray) -> dict[int, Batch]:
        """Read a few samples once more, leaving out any that have since become unreadable."""
        reading = replace(self.reading, loader="pillow", skip_unreadable=True, skipped={})
        return {int(batch.indices[0]): batch for batch in load(self.source, np.unique(indices), reading, 1)}

    def skipped(self) -> pd.DataFrame:
        indices = sorted(self.reading.skipped)
        reasons = ["unreadable" if self.source.pseudonymise else self.reading.skipped[at] for at in indices]
        return pd.DataFrame({"id": self.source.shown_ids[indices], "reason": reasons})

    def first_readable(self, indices: np.ndarray) -> Batch | None:
        """The first of these samples that can be read, as a batch of one."""
        options = replace(self.reading, loader="pillow", skip_unreadable=True, skipped={})
        for tried in (indices[:1], indices[1:64], indices[64:]):
            with closing(read_in_turn(self.source, tried, options, 1)) as batches:
                if len(tried) and (batch := next(batches, None)):
                    return batch
        return None

    def probe_samples(self) -> list[torch.Tensor]:
        """The pixels of the first and the last sample that can be read, whatever the batch size and the ranks."""
        everything = np.arange(len(self.source))
        if (first := self.first_readable(everything)) is None:
            with self.batches(everything) as batches:
                next(batches, None)  # Unless files may be skipped, this raises the error that names them.
            raise self.nothing_readable()
        last = self.first_readable(everything[: first.indices[0] : -1])
        return [batch.pixels for batch in (first, last) if batch]

    def nothing_readable(self) -> InputError:
        return InputError(f"None of the files can be read: {listing(self.skipped().agg(': '.join, axis=1), 3)}.")
