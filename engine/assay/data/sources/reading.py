"""Reading files on several threads. The thread that asks for the batches does next to nothing for each file."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from assay.core.calibration import Scan
from assay.core.errors import InputError, out_of_memory
from assay.core.threads import early, side_work
from assay.data.batch import Batch
from assay.data.decode import dali
from assay.data.decode.jpeg_png import EncodedImage
from assay.data.decode.options import ReadOptions
from assay.data.decode.sample import Decoded
from assay.data.headers import Unreadable
from assay.data.sources.base import Chunks

_SEARCH_SECONDS = 3
"""How long to look for more unreadable files after the first, so that one error can name them all."""
_LEAST_SHARE = 8
"""Files that one task takes, where read-ahead keeps every thread busy anyway."""
_MOST_BYTES = 2**28
"""Of pixels that are decoded at a time. A batch's length was chosen by the first file, and others may be far larger."""


class Files(Protocol):
    """What is needed of `assay.data.sources.files.FileSource`."""

    pseudonymise: bool

    @property
    def only_pictures(self) -> bool: ...
    def shown_path(self, index: int) -> str: ...
    def encoded(self, index: int) -> EncodedImage | None: ...
    def decoded(self, index: int) -> Decoded: ...
    def labels_of(self, indices: Iterable[int]) -> list[Any] | None: ...
    def note(self, *notes: str) -> None: ...


class _Sample(NamedTuple):
    place: int
    pixels: np.ndarray
    scan: Scan
    mask: torch.Tensor | None


@dataclass
class _Round:
    """Samples that are decoded together, until their `room` in bytes is used up. The rest are `left` for another."""

    room: int
    shares: list[Future[dict[Any, list[_Sample]]]] = field(default_factory=list)
    stacks: list[Future[Batch | None]] = field(default_factory=list)
    left: list[int] = field(default_factory=list)
    error: Exception | None = None

    def put_off(self, indices: Iterable[int], error: Exception) -> None:
        if not out_of_memory(error):
            raise error
        self.left += indices
        self.room, self.error = 0, error.with_traceback(None)


@dataclass
class _Reader:
    """Each stage starts work on `pool`, and the next stage waits for it. `size` is the most samples in a piece."""

    source: Files
    reading: ReadOptions
    pool: ThreadPoolExecutor
    size: int
    room: int = _MOST_BYTES

    def _shared_out[T](self, work: Callable[[list[int]], T], indices: np.ndarray) -> list[Future[T]]:
        tasks = min(len(indices), 8 * self.reading.threads)
        if self.reading.ahead:
            tasks = min(tasks, max(self.reading.threads, len(indices) // _LEAST_SHARE))
        bounds, every = np.linspace(0, len(indices), tasks + 1).astype(int).tolist(), indices.tolist()
        return [self.pool.submit(work, every[start:stop]) for start, stop in itertools.pairwise(bounds)]

    def _decoded(self, turn: _Round, indices: list[int]) -> dict[Any, list[_Sample]]:
        """One thread's share, sorted into the kinds that can go into one batch."""
        source, reading, kinds = self.source, self.reading, defaultdict(list)
        for index in indices:
            if turn.room <= 0:
                turn.left.append(index)
                continue
            try:
                make = partial(source.decoded, index)
                decoded = reading.shared.get(index, make) if reading.shared else make()
                pixels = decoded.pixels(reading.preprocessing)
            except Unreadable as error:
                reading.skipped[index] = str(error)
                continue
            except (MemoryError, RuntimeError) as error:
                turn.put_off([index], error)
                continue
            turn.room -= pixels.nbytes
            source.note(*decoded.notes)
            scan = decoded.scan
            if scan.hounsfield is not None and not reading.hounsfield:
                scan = replace(scan, hounsfield=None)
            kinds[pixels.shape, pixels.dtype, scan.kind].append(_Sample(index, pixels, scan, decoded.mask))
        return kinds

    def _stacked(self, turn: _Round, samples: Sequence[_Sample]) -> Batch | None:
        """For a GPU, in pinned memory, from which it is uploaded without another copy."""
        indices, planes, scans, masks = zip(*samples, strict=True)
        dtype = torch.uint8 if planes[0].dtype == np.uint8 else torch.float32
        shape, pinned = (len(planes), *planes[0].shape), self.reading.device.type == "cuda"
        try:
            pixels = torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pinned)
        except (MemoryError, RuntimeError) as error:
            turn.put_off(indices, error)
            return None
        np.concatenate(planes, out=pixels.flatten(0, 1).numpy())
        labels = self.source.labels_of(indices) if masks[0] is None else list(masks)
        return Batch(np.array(indices), pixels, labels, None if self.source.only_pictures else list(scans))

    def _decode(self, indices: np.ndarray) -> _Round:
        turn = _Round(self.room)
        turn.shares = self._shared_out(partial(self._decoded, turn), indices)
        return turn

    def _stack(self, turn: _Round) -> _Round:
        kinds = defaultdict[Any, list[_Sample]](list)
        while turn.shares:
            for kind, samples in turn.shares.pop(0).result().items():
                kinds[kind] += samples
        parts = (own[at : at + self.size] for own in kinds.values() for at in range(0, len(own), self.size))
        turn.stacks = [self.pool.submit(self._stacked, turn, part) for part in parts]
        return turn

    def _pieces(self, turn: _Round) -> Iterator[list[Batch]]:
        """Running out of memory halves the room. After a round that gave nothing, one file is tried by itself."""
        waiting, is_alone = list[int](), False
        while True:
            pieces = [piece for stack in turn.stacks if (piece := stack.result())]
            if turn.error and is_alone:
                raise turn.error
            if turn.error:
                self.room = max(1, min(self.room, sum(piece.pixels.nbytes for piece in pieces) or self.room) // 2)
            waiting, is_alone = sorted(waiting + turn.left), bool(turn.error and not pieces)
            turn.stacks = []
            yield pieces
            if not waiting:
                return
            count = 1 if is_alone else len(waiting)
            turn, waiting = self._stack(self._decode(np.array(waiting[:count]))), waiting[count:]

    def with_pillow(self, chunks: Iterable[np.ndarray], ahead: int) -> Iterator[list[Batch]]:
        for turn in early(map(self._stack, early(map(self._decode, chunks), ahead)), ahead):
            yield from self._pieces(turn)

    def _files(self, indices: list[int]) -> list[dali.File]:
        files = (dali.as_file(index, self.source.encoded(index), self.reading.preprocessing) for index in indices)
        return list(filter(None, files))

    def with_dali(self, chunks: Iterable[np.ndarray], ahead: int, decoder: dali.DaliDecoder) -> Iterator[list[Batch]]:
        most = decoder.design.batch_size
        fitting = (chunk[at : at + most] for chunk in chunks for at in range(0, len(chunk), most))
        reading = early(((chunk, self._shared_out(self._files, chunk)) for chunk in fitting), ahead)
        orders = (
            (chunk, decoder.submit([file for own in shares for file in own.result()])) for chunk, shares in reading
        )
        for chunk, order in early(orders, ahead):
            pieces = [Batch(own, pixels, self.source.labels_of(own.tolist())) for own, pixels in decoder.collect(order)]
            yield pieces
            if sum(map(len, pieces)) < len(chunk):
                left = np.setdiff1d(chunk, np.concatenate([chunk[:0], *(piece.indices for piece in pieces)]))
                yield from self.with_pillow([left], 0)


def _unreadable(source: Files, reading: ReadOptions) -> InputError:
    reasons = reading.skipped
    lines = [f"  {source.shown_path(index)}: {reasons[index]}" for index in sorted(reasons)[:20]]
    more = [f"  and {len(reasons) - len(lines):,} more"] * (len(reasons) > len(lines))
    advice = "Mend or remove them, or leave them out with --skip-unreadable (assay.Data(..., skip_unreadable=True))."
    advice += " `assay names DATA` gives each numbered sample's file." * source.pseudonymise
    return InputError("\n".join(["These files cannot be read:", *lines, *more, *[advice] * reading.may_skip]))


def read_files(source: Files, chunks: Chunks, reading: ReadOptions) -> Iterator[Batch]:
    """A chunk's pieces all come before those of the next."""
    deadline, ahead = None, int(reading.ahead)
    with side_work(reading.threads, "decode", reading.device) as pool:
        reader = _Reader(source, reading, pool, max(1, len(chunks[0])) if len(chunks) else 1)
        decoder = reading.dali if source.only_pictures else None
        for pieces in reader.with_dali(chunks, ahead, decoder) if decoder else reader.with_pillow(chunks, ahead):
            if not reading.skipped or reading.skip_unreadable:
                yield from pieces
            elif time.monotonic() > (deadline := deadline or time.monotonic() + _SEARCH_SECONDS):
                break
    if deadline is not None:
        raise _unreadable(source, reading)
