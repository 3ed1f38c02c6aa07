"""One side of an FID: images, features or statistics, each of which can be summed up a share at a time."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from assay.core.errors import InputError, import_extra, listing
from assay.core.hashing import digest
from assay.core.pixels import send
from assay.data.batch import Batch, as_slice, regroup
from assay.data.paths import short_name
from assay.data.sources.registry import open_source
from assay.generative.backbones import Backbone, open_backbone
from assay.generative.statistics import Origin, Statistics, as_features, read_array, read_statistics
from assay.runner.inputs import Loader, as_data
from assay.runner.loop import Loop
from assay.runner.progress import progress_bar
from assay.runner.settings import Settings
from assay.tasks.records import Record, matrix
from assay_kernels.frechet import Moments

HOST = torch.device("cpu")
_CHUNK_ROWS = 2560

Save = Callable[[np.ndarray, np.ndarray], None]
"""Keeps some samples' features, which took a network to make, for a restart."""


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """How images become features; see `Engine.fid`."""

    network: Any
    weights: str | Path | None
    resize: str | None

    def opener(self, device: torch.device) -> Callable[[], Backbone]:
        """Opens the network when it is first wanted, and once."""
        if device.type == "cuda":
            import_extra("cupy", "cuda")
        return cache(partial(open_backbone, self.network, self.weights, self.resize, device))


@dataclass
class Part:
    """What a share of a set comes to, on the host: its moments, the features kept for KID, and its unreadable files."""

    moments: Moments = field(default_factory=Moments)
    kept: dict[int, np.ndarray] = field(default_factory=dict)
    skipped: dict[int, str] = field(default_factory=dict)
    _block: np.ndarray | None = field(default=None, init=False)
    """Holds what is kept: many small blocks that last would splinter the heap."""

    def add(self, samples: np.ndarray, features: torch.Tensor, keep: np.ndarray, device: torch.device) -> None:
        self.moments.add(send(features, device))
        if len(rows := np.flatnonzero(keep[samples])):
            on_host = features.cpu().numpy()
            if self._block is None:
                self._block = np.empty((keep.sum(), on_host.shape[1]), on_host.dtype)
            stored = on_host.take(rows, 0, self._block[len(self.kept) :][: len(rows)], "clip")
            self.kept |= zip(samples[rows].tolist(), stored, strict=True)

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

    def collect(self, indices: np.ndarray, keep: np.ndarray, save: Save) -> Part:
        """Sum up the samples `indices`, and keep the features of those for which the mask `keep` is set."""
        return Part()

    def moments(self, whole: Part, device: torch.device) -> tuple[Moments, int | None]:
        """From all that was collected; with the number of samples, if that is known."""
        check_count(self.name, len(whole.moments))
        return whole.moments, len(whole.moments)


@dataclass(kw_only=True)
class SavedSet(FeatureSet):
    statistics: Statistics

    def digest(self) -> str:
        saved = self.statistics
        return digest([saved.mean, saved.covariance.ravel(), repr((saved.count, saved.origin))])

    def moments(self, whole: Part, device: torch.device) -> tuple[Moments, int | None]:
        saved = self.statistics
        return Moments.of_statistics(torch.tensor(saved.mean), torch.tensor(saved.covariance)).to(device), saved.count


@dataclass(kw_only=True)
class ArraySet(FeatureSet):
    features: Any
    device: torch.device

    def _chunks(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        for at in range(0, len(indices), _CHUNK_ROWS):
            chunk = indices[at : at + _CHUNK_ROWS]
            yield chunk, as_features(self.features[as_slice(chunk)])

    def digest(self) -> str:
        chunks = (rows.cpu().contiguous().numpy() for _, rows in self._chunks(self.keys))
        return digest([str(tuple(self.features.shape)), digest(chunks)])

    def collect(self, indices: np.ndarray, keep: np.ndarray, save: Save) -> Part:
        part = Part()
        for chunk, rows in self._chunks(indices):
            if len(bad := chunk[~np.isfinite(rows.cpu().numpy()).all(axis=1)]):
                raise InputError(f"{self.name}: the features hold NaN or infinite values, in row {listing(bad)}.")
            part.add(chunk, rows, keep, self.device)
        return replace(part, moments=part.moments.to(HOST))


@dataclass(kw_only=True)
class ImageSet(FeatureSet):
    loader: Loader
    backbone: Backbone
    settings: Settings
    batch_size: int

    def digest(self) -> str | None:
        return self.loader.source.digest

    def collect(self, indices: np.ndarray, keep: np.ndarray, save: Save) -> Part:
        settings, backbone, part = self.settings, self.backbone, Part()

        def step(batch: Batch) -> Iterator[Record]:
            yield {"features": extract(batch.pixels)}

        def sink(tables: Sequence[pa.Table]) -> None:
            samples, features = tables[0]["sample"].to_numpy(), matrix(tables[0], "features").copy()
            if len(bad := samples[~np.isfinite(features).all(axis=1)]):
                raise InputError(f"{backbone.network.name} gave NaN or infinite features for {listing(self.ids[bad])}.")
            save(samples, features)
            part.add(samples, torch.from_numpy(features), keep, settings.device)

        with (
            backbone.running(settings.device, getattr(torch, settings.dtype)) as extract,
            self.loader.batches(indices) as batches,
            progress_bar("fid", len(indices), 0, settings.progress) as advance,
        ):
            # Images of mixed sizes arrive a few at a time, and fill batches only once they are resized.
            resized = (Batch(batch.indices, backbone.resized(batch.pixels)) for batch in batches)
            Loop(step, 1, self.batch_size, sink, advance).run(regroup(resized, self.batch_size))
        return Part(part.moments.to(HOST), part.kept, dict(self.loader.reading.skipped))


def origin_of(backbone: Backbone) -> Origin:
    return Origin(network=backbone.network.name, weights=backbone.weights or "", resize=backbone.describe())


def _open_images(given: Any, backbone_of: Callable[[], Backbone], settings: Settings) -> ImageSet:
    data = as_data(given)
    source = open_source(data)
    check_count(source.name, len(source))
    backbone = backbone_of()
    loader = Loader.of(source, data, backbone.reading, settings)
    batch_size = Loader.of(source, data, backbone.network.preprocessing, settings).batch_size
    return ImageSet(
        name=source.shown_name,
        kind="images",
        ids=source.shown_ids,
        keys=source.keys,
        origin=origin_of(backbone),
        notes=source.notes,
        loader=replace(loader, batch_size=min(loader.batch_size, batch_size)),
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
