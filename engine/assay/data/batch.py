"""A batch of pixels, and how batches are formed from images of mixed shapes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from assay.core.calibration import Scan
from assay.core.pixels import send


@dataclass(frozen=True)
class Batch:
    """Images of one shape and dtype, with their positions in the source and their labels as the source gives them."""

    indices: np.ndarray
    pixels: torch.Tensor
    labels: Sequence[Any] | None = None
    scans: Sequence[Scan] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(
            self.indices[rows], self.pixels[rows], self.labels and self.labels[rows], self.scans and self.scans[rows]
        )

    def take(self, rows: np.ndarray) -> "Batch":
        labels, scans = (own and [own[row] for row in rows] for own in (self.labels, self.scans))
        pixels = self.pixels[send(torch.from_numpy(rows), self.pixels.device)]
        return Batch(self.indices[rows], pixels, labels, scans)


def as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Rows that follow one another as a slice, which copies nothing."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def _join(pieces: Sequence[Batch]) -> Batch:
    if len(pieces) == 1:
        return pieces[0]
    labels = None if pieces[0].labels is None else [label for piece in pieces for label in piece.labels or ()]
    scans = [scan for piece in pieces for scan in piece.scans or ()] or None
    pixels = torch.cat([piece.pixels for piece in pieces])
    return Batch(np.concatenate([piece.indices for piece in pieces]), pixels, labels, scans)


def regroup(pieces: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Gather pieces into batches of `size`, by shape. Rare shapes wait for company, up to two batches in all."""
    waiting: dict[tuple[Any, ...], list[Batch]] = defaultdict(list)
    counts: dict[tuple[Any, ...], int] = defaultdict(int)
    for piece in pieces:
        kind = (piece.pixels.shape[1:], piece.pixels.dtype, piece.pixels.device, piece.scans and piece.scans[0].kind)
        waiting[kind].append(piece)
        counts[kind] += len(piece)
        while counts.get(kind, 0) >= size or sum(counts.values()) > 2 * size:
            fullest = max(counts, key=counts.__getitem__)
            joined = _join(waiting.pop(fullest))
            del counts[fullest]
            if len(joined) > size:
                waiting[fullest], counts[fullest] = [joined[size:]], len(joined) - size
            yield joined[:size]
    yield from map(_join, waiting.values())
