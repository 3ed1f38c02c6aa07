"""A job's data, opened for reading on the Engine's device."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from assay.data.batch import Batch, send
from assay.data.loading import choose_loader, load
from assay.data.options import Data
from assay.data.source import Reading, Source
from assay.fingerprint import fingerprint
from assay.hashing import digest
from assay.preprocessing import Preprocessing, Size
from assay.runner.loop import default_batch_size
from assay.runner.settings import Settings


def as_data(data: Any) -> Data:
    return data if isinstance(data, Data) else Data(data)


@dataclass(frozen=True)
class Feed:
    """A source, and how it is read."""

    source: Source
    reading: Reading
    batch_size: int

    @classmethod
    def of(
        cls,
        source: Source,
        options: Data,
        preprocessing: Preprocessing,
        settings: Settings,
        model_size: Size | None = None,
    ) -> "Feed":
        """`model_size` is what a detector will resize to, which decides how many images fit a batch."""
        reading = Reading(
            preprocessing=preprocessing,
            device=settings.device,
            loader=choose_loader(settings.loader, settings.device),
            skip_unreadable=options.skip_unreadable,
        )
        pixels = np.prod(size) if (size := preprocessing.size or model_size) else source.typical_pixels()
        return cls(source, reading, int(settings.batch_size or default_batch_size(int(pixels), settings.device)))

    def batches(self, indices: np.ndarray) -> closing[Generator[Batch, None, None]]:
        return closing(load(self.source, indices, self.reading, self.batch_size))

    def keys(self, batch: Batch) -> torch.Tensor:
        return send(torch.from_numpy(self.source.keys[batch.indices]), batch.pixels.device)

    def again(self, indices: np.ndarray) -> dict[int, Batch]:
        """Read a few samples once more, leaving out any that have since become unreadable."""
        reading = replace(self.reading, loader="pillow", skip_unreadable=True, skipped={})
        return {int(batch.indices[0]): batch for batch in load(self.source, np.unique(indices), reading, 1)}

    def digest(self) -> str | None:
        """A hash of the images with their names, labels and groups."""
        source = self.source
        if (contents := source.content_digest()) is None:
            return None
        labels = str(fingerprint(source.labels)) if source.has_boxes else repr(source.labels)
        names = source.annotations and source.annotations.classes
        groups = None if source.groups is None else source.groups.tolist()
        return digest([contents, source.keys, labels, repr((groups, source.normalised, names))])

    def skipped(self) -> pd.DataFrame:
        indices = sorted(self.reading.skipped)
        return pd.DataFrame({"id": self.source.ids[indices], "reason": [self.reading.skipped[at] for at in indices]})
