"""From a source to batches on the device, prepared ahead of the model by one background thread."""

import importlib.util
import os
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils._pytree import tree_leaves

from assay.core.calibration import Calibration
from assay.core.devices import marker
from assay.core.errors import InputError, listing
from assay.core.formatting import count
from assay.core.pixels import send
from assay.core.threads import side_work
from assay.data.batch import Batch, regroup
from assay.data.decode.options import ReadOptions
from assay.data.sources.base import Source
from assay_kernels.cpu.threads import usable_cores

Clock = Callable[[str], AbstractContextManager[Any]]
"""Is entered around each stage of the work, with its name."""

_AHEAD = 2
"""Batches prepared while the model works on one."""
_MOST_THREADS = 32
_LOOKED_AT = 32


def choose_loader(loader: str, device: torch.device) -> str:
    """Resolve ``"auto"``: DALI on a GPU where it is installed, otherwise Pillow."""
    if loader != "auto":
        return loader
    has_dali = device.type == "cuda" and importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    return "dali" if has_dali else "pillow"


def is_crowded(reading: ReadOptions) -> bool:
    """Whether reading beside the model would take its cores. Its threads then wait for each other at every barrier."""
    return reading.device.type == "cpu" and reading.threads > 1 and usable_cores() < 2 * reading.threads


def reading_threads(device: torch.device) -> int:
    """Beside a GPU, this rank's share of the cores; torchrun leaves torch itself a single thread."""
    if device.type != "cuda":
        return torch.get_num_threads()
    return int(np.clip(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1, _MOST_THREADS))


def read_in_turn(
    source: Source, indices: np.ndarray, reading: ReadOptions, size: int, clock: Clock = nullcontext, burst: int = 1
) -> Generator[Batch, None, None]:
    """`load`, without a background thread. After the first batch, `burst` of them are decoded at a time."""
    chunks = np.split(indices, range(size, len(indices), size * burst)) if len(indices) else []
    batched = partial(regroup, size=size, most_pixels=reading.most_pixels)

    def on_device() -> Iterator[Batch]:
        # Files come in large, pinned pieces, which are quickest joined on the device.
        pieces = source.read(chunks, reading) if source.from_disk else batched(source.read(chunks, reading))
        while True:
            with clock("decode"):
                piece = next(pieces, None)
            if piece is None:
                return
            with clock("transfer"):
                piece = replace(piece, pixels=send(piece.pixels.contiguous(), reading.device))
            yield piece

    yield from batched(on_device()) if source.from_disk else on_device()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each GPU, since torch keeps apart the memory of each stream."""
    return torch.cuda.Stream(device)


def _tensors(batch: Batch, from_disk: bool) -> list[torch.Tensor]:
    """Those that may be on the GPU. A file's labels never are, unless they are images themselves."""
    if from_disk and batch.pixels.numel():
        return [batch.pixels]
    held = tree_leaves([batch.pixels, batch.labels, [scan.hounsfield for scan in batch.scans or ()]])
    return [leaf for leaf in held if torch.is_tensor(leaf) and leaf.is_cuda]


def load(source: Source, indices: np.ndarray, reading: ReadOptions, size: int) -> Generator[Batch, None, None]:
    """Yield each of `indices` once, in batches of up to `size`. Close the generator to stop early.

    On a GPU, decoding and uploads have a stream of their own, so they wait for no work of the model's.
    """
    device = reading.device
    side = _side_stream(device) if device.type == "cuda" else None
    if side and not source.from_disk:
        side.wait_stream(torch.cuda.current_stream(device))

    def fetch(earlier: torch.cuda.Event | None = None) -> tuple[Batch | None, torch.cuda.Event | None]:
        if earlier:  # The host could run far ahead of the GPU, and fill its memory with batches.
            earlier.synchronize()
        with torch.cuda.stream(side) if side else nullcontext():
            return next(batches, None), marker(device)

    with (
        closing(read_in_turn(source, indices, replace(reading, ahead=True), size)) as batches,
        side_work(1, "load", device) as thread,
    ):
        ahead = deque(thread.submit(fetch) for _ in range(_AHEAD))
        while True:
            batch, ready = ahead.popleft().result()
            if batch is None:
                return
            ahead.append(thread.submit(fetch, marker(device)))
            if ready:
                (stream := torch.cuda.current_stream(device)).wait_event(ready)
                for tensor in _tensors(batch, source.from_disk):
                    tensor.record_stream(stream)
            yield batch


def left_out(ids: Collection[object]) -> list[str]:
    """The note about skipped files, if there are any."""
    return [f"Left out {count(len(ids), 'unreadable file')}: {listing(ids)}."] * bool(len(ids))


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
        reading = replace(self.reading, dali=None, skip_unreadable=True, skipped={})
        return {int(batch.indices[0]): batch for batch in load(self.source, np.unique(indices), reading, 1)}

    def skipped(self) -> pd.DataFrame:
        indices = sorted(self.reading.skipped)
        reasons = ["unreadable" if self.source.pseudonymise else self.reading.skipped[at] for at in indices]
        return pd.DataFrame({"id": self.source.shown_ids[indices], "reason": reasons})

    def first_readable(self, indices: np.ndarray) -> Batch | None:
        """The first of these samples that can be read, as a batch of one."""
        options = replace(self.reading, dali=None, skip_unreadable=True, skipped={})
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
        self.check_depth()
        return [batch.pixels for batch in (first, last) if batch]

    def check_depth(self) -> None:
        """Refuse 16-bit pictures that use only a part of that range, as 12-bit scans and shifted CT values do."""
        if not self.source.has_16_bits:
            return
        spread = self.again(np.linspace(0, len(self.source) - 1, _LOOKED_AT).astype(np.int64)).values()
        ends = [end.item() * 65535 for own in spread if own.pixels.is_floating_point() for end in own.pixels.aminmax()]
        if ends and 0 < max(ends) - min(ends) < 2**14 * 1.1:
            raise InputError(
                f"The images have 16 bits, but their values run only from about {min(ends):,.0f} to {max(ends):,.0f}, "
                "so the model would see them nearly flat. Say how many bits are used with --bits "
                "(assay.Data(bits=...)), such as 12 or 16; or which values are black and white with --window."
            )

    def nothing_readable(self) -> InputError:
        return InputError(f"None of the files can be read: {listing(self.skipped().agg(': '.join, axis=1), 3)}.")
