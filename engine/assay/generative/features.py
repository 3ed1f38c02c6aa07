"""One side of an FID: a workload whose features are summed up as it is run. Here are those that need no network."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import torch

from assay.core.errors import InputError, listing
from assay.core.formatting import count
from assay.core.hashing import deferred, digest
from assay.core.pixels import send
from assay.data.batch import as_slice
from assay.generative.backbones import Backbone, open_backbone
from assay.generative.statistics import Origin, Statistics, as_features
from assay.models.network import Digest
from assay.runner.job import Stream, Workload
from assay.runner.ranks import Ranks
from assay.store.parts import Piece, notes_in
from assay.tasks.records import matrix
from assay_kernels.frechet import Moments

HOST = torch.device("cpu")
_CHUNK_ROWS = 2560


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """How images become features; see `Engine.fid`."""

    network: Any
    weights: str | Path | None
    resize: str | None

    def open(self, device: torch.device) -> Backbone:
        return open_backbone(self.network, self.weights, self.resize, device)


@dataclass
class Sums:
    """What some samples of a set come to.

    Attributes:
        kept: By sample, the features that KID or the search for neighbours needs.
        skipped: By sample, why its file could not be read.
        pictures: By sample, a small JPEG of an image that a function made.
        calls: By a hash of its images, the number of each call of that function.
    """

    moments: Moments = field(default_factory=Moments)
    kept: dict[int, np.ndarray] = field(default_factory=dict)
    skipped: dict[int, str] = field(default_factory=dict)
    pictures: dict[int, bytes] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=dict)


def check_count(name: str, samples: int) -> None:
    if samples < 2:
        raise InputError(f"{name} has {count(samples, 'usable sample')}. FID compares covariances, which take two.")


class FeatureSet(Workload):
    """Samples with their `ids` and `keys`, none for statistics.

    Attributes:
        origin: What made the features; None where that is not known.
        keep: For each sample, whether to keep its features beside the sums.
        pictured: For each sample, whether the report could come to show it.
        has_groups: Whether several samples come from one patient or other group.
    """

    kind: str
    split: str | None = None
    is_private = has_groups = False

    def __init__(self, name: str, ids: np.ndarray, keys: np.ndarray, device: torch.device) -> None:
        super().__init__()
        self.name, self.ids, self.keys, self.device = name, ids, keys, device
        self.origin: Origin | None = None
        self.dimensions: int | None = None
        self.notes: list[str] = []
        self.keep, self.pictured, self.sums = np.zeros(len(keys), bool), np.zeros(len(keys), bool), Sums()
        self._block: np.ndarray | None = None
        """Holds what is kept: many small blocks that last would splinter the heap."""

    def __len__(self) -> int:
        return len(self.keys)

    @abstractmethod
    def digest(self) -> Digest:
        """Gives a hash of the set as it is now."""

    def check_same(self, ranks: Ranks) -> None:
        if ranks.size > 1:
            ranks.agree({"data": self.digest()()})

    @contextmanager
    def streams(self, group: Sequence["FeatureSet"], indices: np.ndarray) -> Iterator[list[Stream]]:
        yield []

    def add(self, piece: Piece) -> None:
        self.notes += [note for note in notes_in(piece[0]) if note not in self.notes]
        samples, features, kept = piece[0]["sample"].to_numpy(), matrix(piece[0], "features").copy(), self.sums.kept
        self.sums.moments.add(send(torch.from_numpy(features), self.device))
        if len(rows := np.flatnonzero(self.keep[samples])):
            if self._block is None:
                self._block = np.empty((self.keep.sum(), features.shape[1]), features.dtype)
            stored = features.take(rows, 0, self._block[len(kept) :][: len(rows)], "clip")
            kept |= zip(samples[rows].tolist(), stored, strict=True)

    def hand_over(self) -> list[Sums]:
        own, self.sums, self._block = self.sums, Sums(), None
        return [replace(own, moments=own.moments.to(HOST))]

    def merge(self, item: Sums) -> None:
        self.sums.moments.merge(item.moments.to(self.device))
        self.sums.kept |= item.kept
        self.sums.skipped |= item.skipped

    def moments(self) -> tuple[Moments, int | None]:
        """Of the whole set, with the number of its samples if that is known."""
        check_count(self.name, len(self.sums.moments))
        return self.sums.moments, len(self.sums.moments)

    def kept(self) -> np.ndarray:
        """The samples whose features are at hand, in rising order."""
        return np.array(sorted(self.sums.kept), np.int64)

    def rows(self, samples: np.ndarray) -> Sequence[np.ndarray]:
        """The features of those of these samples that are at hand."""
        return [self.sums.kept[sample] for sample in samples.tolist() if sample in self.sums.kept]

    def take_kept(self) -> torch.Tensor:
        """The features of all that are `kept`. The set lets go of them, so that they are not held twice."""
        features, self.sums.kept, self._block = np.stack(self.rows(self.kept())), {}, None
        return torch.from_numpy(features)

    def pictures(self, samples: np.ndarray) -> dict[int, bytes | None]:
        """A JPEG for each of these samples that has an image, or None if that is withheld."""
        return {}


def check_dimensions(sets: Sequence[FeatureSet], dimensions: Sequence[int | None]) -> None:
    if None not in dimensions and dimensions[0] != dimensions[1]:
        raise InputError(
            f"{sets[0].name} has features of {dimensions[0]:,} dimensions and {sets[1].name} of {dimensions[1]:,}. "
            "Both must come from the same network."
        )


def check_alike(first: FeatureSet, second: FeatureSet) -> None:
    check_dimensions((first, second), (first.dimensions, second.dimensions))
    if first.origin and second.origin and (option := first.origin.differs(second.origin)):
        one, other = (
            origin.resize if option == "resize" else f"{origin.network}, weights {origin.weights[:8] or 'unknown'}"
            for origin in (first.origin, second.origin)
        )
        raise InputError(
            f"The sets differ in their {option}: {first.name} has ({one}) and {second.name} has ({other}). "
            f"Give the same with --{option}, or make the statistics again."
        )


class SavedSet(FeatureSet):
    kind = "statistics"

    def __init__(self, name: str, statistics: Statistics, device: torch.device) -> None:
        super().__init__(name, np.empty(0, np.int64), np.empty(0, np.int64), device)
        self._statistics, self.origin, self.dimensions = statistics, statistics.origin, len(statistics.mean)
        self.count = statistics.count

    def digest(self) -> Digest:
        saved = self._statistics
        return lambda: digest([saved.mean, saved.covariance.ravel(), repr((saved.count, saved.origin))])

    def moments(self) -> tuple[Moments, int | None]:
        saved = self._statistics
        moments = Moments.of_statistics(torch.tensor(saved.mean), torch.tensor(saved.covariance))
        return moments.to(self.device), saved.count


def _chunks(features: Any, indices: np.ndarray) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
    for at in range(0, len(indices), _CHUNK_ROWS):
        chunk = indices[at : at + _CHUNK_ROWS]
        yield chunk, as_features(features[as_slice(chunk)])


class ArraySet(FeatureSet):
    kind = "features"

    def __init__(self, name: str, features: Any, device: torch.device) -> None:
        check_count(name, len(features))
        super().__init__(name, np.arange(len(features)), np.arange(len(features)), device)
        self._features, self.dimensions = features, features.shape[1]

    def digest(self) -> Digest:
        features, keys = self._features, self.keys

        def contents() -> Iterator[np.ndarray]:
            return (rows.cpu().contiguous().numpy() for _, rows in _chunks(features, keys))

        return deferred(
            lambda: digest([str(tuple(features.shape)), digest(contents())]),
            lambda: [imagecodecs.deflate_crc32(rows) for rows in contents()],
        )

    @contextmanager
    def streams(self, group: Sequence[FeatureSet], indices: np.ndarray) -> Iterator[list[Stream]]:
        """No model is run, so the features are summed up here and now. That is quicker to do again than to save."""
        for chunk, rows in _chunks(self._features, indices):
            if len(bad := chunk[~np.isfinite(rows.cpu().numpy()).all(axis=1)]):
                raise InputError(f"{self.name}: the features hold NaN or infinite values, in row {listing(bad)}.")
            self.sums.moments.add(send(rows, self.device))
        yield []

    def kept(self) -> np.ndarray:
        return np.flatnonzero(self.keep)

    def rows(self, samples: np.ndarray) -> Sequence[np.ndarray]:
        return list(as_features(self._features[samples]).cpu().numpy())

    def take_kept(self) -> torch.Tensor:
        """The user's own array where possible, since a copy would double the memory."""
        return as_features(self._features[as_slice(self.kept())])
