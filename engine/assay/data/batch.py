"""A batch of pixels, and how batches are formed from images of mixed shapes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True)
class Batch:
    """Images of one shape and dtype, with their positions in the source and their labels as the source gives them."""

    indices: np.ndarray
    pixels: torch.Tensor
    labels: Sequence[Any] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: slice) -> "Batch":
        return Batch(self.indices[rows], self.pixels[rows], None if self.labels is None else self.labels[rows])


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to `device`; to a GPU through pinned memory, so that the host does not wait for its queue."""
    if tensor.is_cpu and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _join(pieces: Sequence[Batch]) -> Batch:
    if len(pieces) == 1:
        return pieces[0]
    labels = None if pieces[0].labels is None else [label for piece in pieces for label in piece.labels or ()]
    pixels = torch.cat([piece.pixels for piece in pieces])
    return Batch(np.concatenate([piece.indices for piece in pieces]), pixels, labels)


def regroup(pieces: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Gather pieces into batches of `size`, by shape. Rare shapes wait for company, up to two batches in all."""
    waiting: dict[tuple[Any, ...], list[Batch]] = defaultdict(list)
    counts: dict[tuple[Any, ...], int] = defaultdict(int)
    for piece in pieces:
        kind = (piece.pixels.shape[1:], piece.pixels.dtype, piece.pixels.device)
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
