"""Sets of images, which a network turns into features."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from assay.core import rng
from assay.core.errors import InputError, listing
from assay.data.batch import Batch, regroup
from assay.data.options import Data
from assay.data.sources.base import Source
from assay.generative.backbones import Backbone, Extractor
from assay.generative.features import FeatureSet
from assay.models.network import Digest
from assay.results.report.drawing import picture
from assay.runner.examples import as_image
from assay.runner.job import Stream
from assay.runner.loading import check_same_data, open_loader, probe_samples
from assay.runner.ranks import Ranks
from assay.runner.settings import Settings
from assay.store.parts import Piece, with_notes
from assay.tasks.records import Record, matrix


def as_jpeg(pixels: torch.Tensor) -> bytes:
    """One image, for the report."""
    return picture(as_image(pixels.cpu(), 0, 0.5))


class ExtractedSet(FeatureSet):
    """Images from any source. `open_sets` gives it its `extractor`."""

    extractor: Extractor
    batch_size: int

    @abstractmethod
    def probe_samples(self) -> list[torch.Tensor]:
        """A few images as the loader gives them, each a batch of one."""

    @abstractmethod
    def may_show(self) -> bool:
        """Whether a report may draw its images."""

    def _labelled(self, records: pa.Table) -> pa.Table:
        """The records, with whatever else has to reach other ranks and later starts."""
        return with_notes(records, self.notes)

    def _stream(self, batches: Iterable[Batch]) -> Stream:
        backbone, size = self.extractor.backbone, self.batch_size

        def step(batch: Batch) -> Iterator[Record]:
            yield {"features": self.extractor(batch.pixels)}

        def sink(piece: Piece) -> None:
            usable = np.isfinite(matrix(piece[0], "features")).all(axis=1)
            if len(bad := piece[0]["sample"].to_numpy()[~usable]):
                raise InputError(f"{backbone.network.name} gave NaN or infinite features for {listing(self.ids[bad])}.")
            self.store([self._labelled(piece[0])])

        # Images of mixed sizes arrive a few at a time, and fill batches only once they are resized.
        resized = (Batch(batch.indices, backbone.resized(batch.pixels)) for batch in batches)
        return Stream(batches=regroup(resized, size), step=step, records=1, sink=sink, batch_size=size)


class ImageSet(ExtractedSet):
    """Images that exist already: files, shards, tensors or a Dataset."""

    kind = "images"

    def __init__(self, source: Source, backbone: Backbone, settings: Settings, data: Data) -> None:
        super().__init__(source.shown_name, source.shown_ids, source.keys, settings.device)
        self.notes, self.run_length, self._seed = source.notes, source.run_length, settings.seed
        self.is_private = source.pseudonymise
        self.has_groups = source.groups is not None and len(set(source.groups)) < len(source)
        self.split = "(withheld)" if self.is_private and data.split not in (None, "all") else data.split
        loader = open_loader(source, backbone.reading, settings, skip_unreadable=data.skip_unreadable)
        self.batch_size = open_loader(source, backbone.network.preprocessing, settings).batch_size
        self.loader = replace(loader, batch_size=min(loader.batch_size, self.batch_size))
        self.sums.skipped = loader.reading.skipped

    def digest(self) -> Digest:
        (source := self.loader.source).pin()
        return lambda: source.digest

    def check_unchanged(self) -> None:
        self.loader.source.check_unchanged()

    def check_same(self, ranks: Ranks) -> None:
        check_same_data(self.loader.source, ranks, self.loader)

    def probe_samples(self) -> list[torch.Tensor]:
        return probe_samples(self.loader, self._seed)

    @contextmanager
    def streams(self, group: Sequence[FeatureSet], indices: np.ndarray) -> Iterator[list[Stream]]:
        with self.loader.batches(indices) as batches:
            yield [self._stream(batches)]

    def may_show(self) -> bool:
        source = self.loader.source
        return source.may_show(None) or source.may_show(source.first_scan())

    def pictures(self, samples: np.ndarray) -> dict[int, bytes | None]:
        batches, _ = rng.watched(partial(self.loader.again, samples), self.device)
        may_show = self.loader.source.may_show
        return {
            sample: as_jpeg(batch.pixels[0]) if may_show(batch.scans[0] if batch.scans else None) else None
            for sample, batch in batches.items()
        }
