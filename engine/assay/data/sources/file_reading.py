"""The threaded loader for files. What DALI or the decoder of small pictures does not take is read one by one."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from assay.core.errors import InputError
from assay.core.threads import side_pool
from assay.data.batch import Batch
from assay.data.decode.dali import DaliDecoder
from assay.data.decode.jpeg_png import EncodedImage
from assay.data.decode.options import ReadOptions
from assay.data.decode.stacked import StackDecoder, is_small
from assay.data.headers import Unreadable
from assay.data.sources.base import Chunks

if TYPE_CHECKING:
    from assay.data.sources.files import FileSource

_QUICK_SECONDS = 25e-6
_SEARCH_SECONDS = 3
"""How long to look for more unreadable files after the first, so that one error can name them all."""


def _opened(
    open_file: Callable[[int], EncodedImage | None], indices: list[int], pool: Executor
) -> list[EncodedImage | None]:
    """By this thread while that is quick: several would spend longer passing the GIL around than reading the cache."""
    files, start = list[EncodedImage | None](), time.perf_counter()
    while len(files) < len(indices) and time.perf_counter() - start < _QUICK_SECONDS * (len(files) + 50):
        files.append(open_file(indices[len(files)]))
    return [*files, *pool.map(open_file, indices[len(files) :])]


def _one_by_one(source: "FileSource", reading: ReadOptions, indices: np.ndarray) -> list[Batch]:
    """One thread's share, as a piece for each shape."""
    kinds = defaultdict(list)
    for index in indices.tolist():
        try:
            make = partial(source.decoded, index)
            decoded = reading.shared.get(index, make) if reading.shared else make()
            pixels = decoded.pixels(reading.preprocessing)
        except Unreadable as error:
            reading.skipped[index] = str(error)
            continue
        source.note(*decoded.notes)
        scan = decoded.scan
        if scan.hounsfield is not None and not reading.hounsfield:
            scan = replace(scan, hounsfield=None)
        kinds[pixels.shape, pixels.dtype, scan.kind].append((index, pixels, scan, decoded.mask))
    return [
        Batch(
            np.array(own),
            torch.from_numpy(np.array(planes)),
            source.labels_of(own) if source.masks is None else list(masks),
            None if source.only_pictures else list(scans),
        )
        for own, planes, scans, masks in (zip(*samples, strict=True) for samples in kinds.values())
    ]


def _batch_decoder(
    source: "FileSource", chunks: Chunks, reading: ReadOptions, pool: Executor
) -> DaliDecoder | StackDecoder | None:
    if source.decoder(reading) == "dali":
        return DaliDecoder(reading, max(map(len, chunks), default=1))
    small = source.only_pictures and not reading.shared and is_small(source.encoded(0, StackDecoder.most_bytes))
    return StackDecoder(reading, pool) if small else None


def _unreadable(source: "FileSource", reading: ReadOptions) -> InputError:
    reasons = reading.skipped
    lines = [f"  {source.path(index)}: {reasons[index]}" for index in sorted(reasons)[:20]]
    more = [f"  and {len(reasons) - len(lines):,} more"] * (len(reasons) > len(lines))
    advice = "Mend or remove them, or leave them out with --skip-unreadable (assay.Data(..., skip_unreadable=True))."
    return InputError("\n".join(["These files cannot be read:", *lines, *more, *[advice] * reading.may_skip]))


def read_files(source: "FileSource", chunks: Chunks, reading: ReadOptions) -> Iterator[Batch]:
    deadline = None
    with side_pool(reading.threads, "decode") as pool:
        decoder = _batch_decoder(source, chunks, reading, pool)
        for chunk in chunks:
            pieces, left = [], np.ones(len(chunk), bool)
            if decoder:
                files = _opened(partial(source.encoded, most=decoder.most_bytes), chunk.tolist(), pool)
                for rows, pixels in decoder.decode(files):
                    pieces.append(Batch(chunk[rows], pixels, source.labels_of(chunk[rows].tolist())))
                    left[rows] = False
            shares = np.array_split(chunk[left], min(left.sum(), 8 * reading.threads)) if left.any() else ()
            pieces += [piece for own in pool.map(partial(_one_by_one, source, reading), shares) for piece in own]
            if not reading.skipped or reading.skip_unreadable:
                yield from pieces
            elif time.monotonic() > (deadline := deadline or time.monotonic() + _SEARCH_SECONDS):
                break
    if deadline is not None:
        raise _unreadable(source, reading)
