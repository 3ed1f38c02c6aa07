"""One side of an FID: images, features or statistics, each a workload that is summed up as it is run."""

import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import torch

from assay.core.errors import InputError, listing
from assay.core.hashing import deferred, digest
from assay.core.pixels import send
from assay.data.batch import Batch, as_slice, regroup
from assay.data.options import as_data
from assay.data.paths import short_name
from assay.data.sources.array_files import ARRAY_FILES, read_array
from assay.data.sources.registry import open_source
from assay.generative.backbones import Backbone, Extractor, open_backbone
from assay.generative.statistics import Origin, Statistics, as_features, read_statistics
from assay.models.network import Digest
from assay.runner.context import Context
from assay.runner.job import Stream, Workload
from assay.runner.loading import check_same_data, open_loader, probe_samples
from assay.runner.ranks import Ranks
from assay.runner.settings import Settings
from assay.store.parts import Piece, notes_in, with_notes
from assay.tasks.records import Record, matrix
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
    """What samples of a set come to: their moments, the features kept for KID, and the unreadable files."""

    moments: Moments = field(default_factory=Moments)
    kept: dict[int, np.ndarray] = field(default_factory=dict)
    skipped: dict[int, str] = field(default_factory=dict)


def check_count(name: str, count: int) -> None:
    if count < 2:
        raise InputError(f"{name} has {count} usable sample(s). FID compares covariances, which take at least two.")


class FeatureSet(Workload):
    """Samples with their `ids` and `keys`, none for statistics.

    Attributes:
        origin: What made the features; None where that is not known.
        keep: For each sample, whether to keep its features beside the sums.
    """

    kind: str

    def __init__(self, name: str, ids: np.ndarray, keys: np.ndarray, device: torch.device) -> None:
        super().__init__()
        self.name, self.ids, self.keys, self.device = name, ids, keys, device
        self.origin: Origin | None = None
        self.dimensions: int | None = None
        self.notes: list[str] = []
        self.keep, self.sums = np.zeros(len(keys), bool), Sums()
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

    def _sum(self, samples: np.ndarray, features: torch.Tensor) -> None:
        self.sums.moments.add(send(features, self.device))
        if len(rows := np.flatnonzero(self.keep[samples])):
            on_host, kept = features.cpu().numpy(), self.sums.kept
            if self._block is None:
                self._block = np.empty((self.keep.sum(), on_host.shape[1]), on_host.dtype)
            stored = on_host.take(rows, 0, self._block[len(kept) :][: len(rows)], "clip")
            kept |= zip(samples[rows].tolist(), stored, strict=True)

    @contextmanager
    def streams(self, group: Sequence["FeatureSet"], indices: np.ndarray) -> Iterator[list[Stream]]:
        yield []

    def add(self, piece: Piece) -> None:
        self.notes += [note for note in notes_in(piece[0]) if note not in self.notes]
        self._sum(piece[0]["sample"].to_numpy(), torch.from_numpy(matrix(piece[0], "features").copy()))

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


class SavedSet(FeatureSet):
    kind = "statistics"

    def __init__(self, name: str, statistics: Statistics, device: torch.device) -> None:
        super().__init__(name, np.empty(0, np.int64), np.empty(0, np.int64), device)
        self._statistics, self.origin, self.dimensions = statistics, statistics.origin, len(statistics.mean)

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
            self._sum(chunk, rows)
        yield []


class ImageSet(FeatureSet):
    """`open_sets` gives it its `extractor`."""

    kind = "images"
    extractor: Extractor

    def __init__(self, given: Any, backbone_of: Callable[[], Backbone], settings: Settings) -> None:
        source = open_source(data := as_data(given))
        check_count(source.shown_name, len(source))
        super().__init__(source.shown_name, source.shown_ids, source.keys, settings.device)
        self.notes, backbone = source.notes, backbone_of()
        loader = open_loader(source, backbone.reading, settings, skip_unreadable=data.skip_unreadable)
        self._batch_size = open_loader(source, backbone.network.preprocessing, settings).batch_size
        self.loader = replace(loader, batch_size=min(loader.batch_size, self._batch_size))
        self.sums.skipped = loader.reading.skipped

    def digest(self) -> Digest:
        (source := self.loader.source).pin()
        return lambda: source.digest

    def check_unchanged(self) -> None:
        self.loader.source.check_unchanged()

    def check_same(self, ranks: Ranks) -> None:
        check_same_data(self.loader.source, ranks, self.loader)

    @contextmanager
    def streams(self, group: Sequence[FeatureSet], indices: np.ndarray) -> Iterator[list[Stream]]:
        backbone, size = self.extractor.backbone, self._batch_size

        def step(batch: Batch) -> Iterator[Record]:
            yield {"features": self.extractor(batch.pixels)}

        def sink(piece: Piece) -> None:
            usable = np.isfinite(matrix(piece[0], "features")).all(axis=1)
            if len(bad := piece[0]["sample"].to_numpy()[~usable]):
                raise InputError(f"{backbone.network.name} gave NaN or infinite features for {listing(self.ids[bad])}.")
            self.store([with_notes(piece[0], self.notes)])

        with self.loader.batches(indices) as batches:
            # Images of mixed sizes arrive a few at a time, and fill batches only once they are resized.
            resized = (Batch(batch.indices, backbone.resized(batch.pixels)) for batch in batches)
            yield [Stream(batches=regroup(resized, size), step=step, records=1, sink=sink, batch_size=size)]


def _open_set(given: Any, backbone_of: Callable[[], Backbone], settings: Settings) -> FeatureSet:
    name = None
    if isinstance(given, str | os.PathLike) and (path := Path(given).expanduser()).suffix.lower() in ARRAY_FILES:
        name = short_name(path)
        if path.suffix.lower() == ".npy":
            given = array if (array := read_array(path)).ndim <= 2 else given
        elif statistics := read_statistics(path):
            return SavedSet(name, statistics, settings.device)
    if not isinstance(given, np.ndarray | torch.Tensor) or given.ndim > 2:
        return ImageSet(given, backbone_of, settings)
    if given.ndim < 2 or not given.shape[1]:
        raise InputError(f"Features must have the shape (samples, dimensions), not {tuple(given.shape)}.")
    return ArraySet(name or "{:,} x {:,} features".format(*given.shape), given, settings.device)


def open_sets(given: Sequence[Any], extraction: Extraction, context: Context, *, to_save: bool) -> list[FeatureSet]:
    """Open the sets, and the network if any holds images. `to_save` says that their statistics will be saved."""
    settings = context.settings
    backbone_of = cache(partial(extraction.open, settings.device))
    sets = [_open_set(each, backbone_of, settings) for each in given]
    context.ranks.agree({"data": [side.kind for side in sets], "seed": settings.seed, "dtype": settings.precision})
    if images := [side for side in sets if isinstance(side, ImageSet)]:
        backbone, samples = backbone_of(), [probe_samples(side.loader, settings.seed) for side in images]
        # Only saved statistics need this hash, which reads all the weights.
        weights = backbone.lasting_digest() if to_save or any(isinstance(side, SavedSet) for side in sets) else ""
        extractor = Extractor.of(backbone, context, samples[0])
        behaviour = extractor.behaviour if backbone.network.preprocessing.size else None
        origin = Origin(network=backbone.network.name, weights=weights, resize=backbone.describe(), behaviour=behaviour)
        for side in images:
            side.extractor, side.origin = extractor, origin
    for each in sets:
        each.check_same(context.ranks)
    return sets
