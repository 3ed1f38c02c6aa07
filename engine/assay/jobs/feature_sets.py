"""One side of an FID: images, features or statistics, each of which can be summed up a share at a time."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from assay.data.batch import Batch, regroup, send
from assay.data.features import Origin, Statistics, as_features, read_array, read_statistics
from assay.data.listing import short_name
from assay.data.opening import open_source
from assay.errors import InputError, listing
from assay.hashing import digest
from assay.jobs.inputs import Feed, as_data
from assay.models.backbones import Backbone
from assay.runner.loop import Loop
from assay.runner.progress import progress_bar
from assay.runner.settings import Settings
from assay.tasks.base import Record
from assay_kernels.frechet import Moments

HOST = torch.device("cpu")
_CHUNK_ROWS = 2560


@dataclass
class Part:
    """What a share of a set comes to, on the host: its moments, the features kept for KID, and its unreadable files."""

    moments: Moments = field(default_factory=Moments)
    kept: dict[int, np.ndarray] = field(default_factory=dict)
    skipped: dict[int, str] = field(default_factory=dict)

    @classmethod
    def merged(cls, parts: Sequence["Part"], device: torch.device) -> "Part":
        if len(parts) == 1:
            return replace(parts[0], moments=parts[0].moments.to(device))
        whole = cls()
        for part in parts:
            whole.moments.merge(part.moments.to(device))
            whole.kept |= part.kept
            whole.skipped |= part.skipped
        return whole


@dataclass(kw_only=True)
class FeatureSet(ABC):
    """Samples with their `ids` and `keys`, none for statistics. `origin` is None where it is not known."""

    name: str
    kind: str
    ids: np.ndarray
    keys: np.ndarray
    origin: Origin | None = None
    dimensions: int | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.keys)

    @abstractmethod
    def digest(self) -> str | None: ...

    def collect(self, indices: np.ndarray, keep: np.ndarray) -> Part:
        """Sum up the samples `indices`, and keep the features of those for which the mask `keep` is set."""
        return Part()


@dataclass(kw_only=True)
class SavedSet(FeatureSet):
    statistics: Statistics

    def digest(self) -> str:
        saved = self.statistics
        return digest([saved.mean, saved.covariance.ravel(), repr((saved.count, saved.origin))])


@dataclass(kw_only=True)
class ArraySet(FeatureSet):
    features: Any
    device: torch.device

    def _chunks(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        for at in range(0, len(indices), _CHUNK_ROWS):
            chunk = indices[at : at + _CHUNK_ROWS]
            rows = slice(chunk[0], chunk[-1] + 1) if (np.diff(chunk) == 1).all() else chunk  # A slice copies nothing.
            yield chunk, as_features(self.features[rows])

    def digest(self) -> str:
        chunks = (rows.cpu().contiguous().numpy() for _, rows in self._chunks(self.keys))
        return digest([str(tuple(self.features.shape)), digest(chunks)])

    def collect(self, indices: np.ndarray, keep: np.ndarray) -> Part:
        moments, kept = Moments(), dict[int, np.ndarray]()
        for chunk, rows in self._chunks(indices):
            on_host = rows.cpu().numpy()
            if not np.isfinite(on_host).all():
                bad = chunk[~np.isfinite(on_host).all(axis=1)]
                raise InputError(f"{self.name}: the features hold NaN or infinite values, in row {listing(bad)}.")
            moments.add(send(rows, self.device))
            kept |= {int(chunk[row]): on_host[row] for row in np.flatnonzero(keep[chunk])}
        return Part(moments.to(HOST), kept)


@dataclass(kw_only=True)
class ImageSet(FeatureSet):
    feed: Feed
    backbone: Backbone
    settings: Settings
    batch_size: int

    def digest(self) -> str | None:
        return self.feed.digest()

    def collect(self, indices: np.ndarray, keep: np.ndarray) -> Part:
        settings, backbone = self.settings, self.backbone
        moments, wanted, stored = Moments(), int(keep[indices].sum()), list[int]()
        store = torch.empty(0)  # One block: many small ones that last would splinter the heap.

        def step(batch: Batch) -> Iterator[Record]:
            nonlocal store
            features, rows = extract(batch.pixels), np.flatnonzero(keep[batch.indices])
            if store.ndim == 1:
                store = features.new_empty((wanted, features.shape[1]))
            store[len(stored) : len(stored) + len(rows)] = features[send(torch.from_numpy(rows), features.device)]
            finite = features.isfinite().all(dim=1)
            moments.add(features)  # Last, so that a batch that runs out of memory and is split counts once.
            stored.extend(batch.indices[rows].tolist())
            yield {"finite": finite}

        def sink(tables: Sequence[pa.Table]) -> None:
            if len(bad := tables[0]["sample"].to_numpy()[~tables[0]["finite"].to_numpy()]):
                raise InputError(f"{backbone.network.name} gave NaN or infinite features for {listing(self.ids[bad])}.")

        with (
            backbone.running(settings.device, getattr(torch, settings.dtype)) as extract,
            self.feed.batches(indices) as batches,
            progress_bar("fid", len(indices), 0, settings.progress) as advance,
        ):
            # Images of mixed sizes arrive a few at a time, and fill batches only once they are resized.
            resized = (Batch(batch.indices, backbone.resized(batch.pixels)) for batch in batches)
            Loop(step, 1, self.batch_size, sink, advance).run(regroup(resized, self.batch_size))
        kept = dict(zip(stored, store.cpu().numpy(), strict=False))
        return Part(moments.to(HOST), kept, dict(self.feed.reading.skipped))


def origin_of(backbone: Backbone) -> Origin:
    return Origin(network=backbone.network.name, weights=backbone.weights or "", resize=backbone.describe())


def _open_images(given: Any, backbone_of: Callable[[], Backbone], settings: Settings) -> ImageSet:
    data = as_data(given)
    source = open_source(data)
    check_count(source.name, len(source))
    backbone = backbone_of()
    feed = Feed.of(source, data, backbone.reading, settings)
    batch_size = Feed.of(source, data, backbone.network.preprocessing, settings).batch_size
    return ImageSet(
        name=source.name,
        kind="images",
        ids=source.ids,
        keys=source.keys,
        origin=origin_of(backbone),
        notes=source.notes,
        feed=replace(feed, batch_size=min(feed.batch_size, batch_size)),
        backbone=backbone,
        settings=settings,
        batch_size=batch_size,
    )


def check_count(name: str, count: int) -> None:
    if count < 2:
        raise InputError(f"{name} has {count} usable sample(s). FID compares covariances, which take at least two.")


def open_set(given: Any, backbone_of: Callable[[], Backbone], settings: Settings) -> FeatureSet:
    """`backbone_of` is called only for images."""
    name, none = None, np.empty(0, np.int64)
    if isinstance(given, str | os.PathLike) and (path := Path(given).expanduser()).suffix.lower() in (".npy", ".npz"):
        name = short_name(path)
        if path.suffix.lower() == ".npz":
            saved = read_statistics(path)
            return SavedSet(
                name=name,
                kind="statistics",
                ids=none,
                keys=none,
                origin=saved.origin,
                dimensions=len(saved.mean),
                statistics=saved,
            )
        given = read_array(path)
    if not isinstance(given, np.ndarray | torch.Tensor) or given.ndim > 2:
        return _open_images(given, backbone_of, settings)
    if given.ndim < 2 or not given.shape[1]:
        raise InputError(f"Features must have the shape (samples, dimensions), not {tuple(given.shape)}.")
    name, rows = name or "{:,} x {:,} features".format(*given.shape), np.arange(len(given))
    check_count(name, len(given))
    return ArraySet(
        name=name,
        kind="features",
        ids=rows,
        keys=rows,
        dimensions=given.shape[1],
        features=given,
        device=settings.device,
    )
