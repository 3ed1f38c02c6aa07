"""What every data source provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from assay.data.annotations.base import Annotations
from assay.data.batch import Batch
from assay.pixels import Normalisation
from assay.preprocessing import Preprocessing

Chunks = Sequence[np.ndarray]
"""Sample indices, in the portions to read at a time."""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read. A source that skips a file puts the reason in `skipped`, under the sample's index."""

    preprocessing: Preprocessing
    device: torch.device
    loader: str = "pillow"
    skip_unreadable: bool = False
    skipped: dict[int, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class Source(ABC):
    """Samples in a fixed order.

    Attributes:
        name: What to call it in a report.
        ids: Each sample's relative path, or its index.
        keys: Each sample's int64 key for random draws.
        labels: Each sample's label as the user gave it; None if there are none, or if they come with the images.
        groups: Each sample's group, if any.
        attack_targets: The class that a targeted attack should make of each sample, if the user chose them.
        normalised: How the user's floats were normalised, if they were.
        annotations: The label files that the boxes in `labels` came from.
        notes: What the user should know about how it was read.
    """

    name: str
    ids: np.ndarray
    keys: np.ndarray
    labels: Sequence[Any] | None = None
    groups: np.ndarray | None = None
    attack_targets: Sequence[Any] | None = None
    normalised: Normalisation | None = None
    annotations: Annotations | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def has_boxes(self) -> bool:
        return bool(self.labels) and isinstance((self.labels or [])[0], Mapping)

    @abstractmethod
    def read(self, chunks: Chunks, reading: Reading) -> Iterator[Batch]:
        """Decode, resize and crop each sample once. The pieces may be of any length, and on any device."""

    @abstractmethod
    def content_digest(self) -> str | None:
        """A hash of the images, or None if only reading them all could tell."""

    def typical_pixels(self) -> int:
        """Pixels per image, to size batches by; a guess where only reading could tell."""
        return 224 * 224

    def decoder(self, reading: Reading) -> str:
        """What turns this source into pixels."""
        return "tensors"
