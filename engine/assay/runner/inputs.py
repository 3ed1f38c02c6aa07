"""A job's data, opened for reading on the Engine's device."""

import math
from collections.abc import Collection, Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from assay.core.calibration import Calibration
from assay.core.errors import listing
from assay.core.pixels import send
from assay.core.preprocessing import Preprocessing, Size
from assay.data.batch import Batch
from assay.data.decode.options import ReadOptions
from assay.data.loader import Clock, choose_loader, is_crowded, load, read_in_turn
from assay.data.options import Data
from assay.data.sources.base import Source
from assay.runner.loop import default_batch_size
from assay.runner.settings import Settings


def as_data(data: Any) -> Data:
    return data if isinstance(data, Data) else Data(data)


def left_out(ids: Collection[object]) -> list[str]:
    """The note about skipped files, if there are any."""
    return [f"{len(ids):,} unreadable file(s) were left out: {listing(ids)}."] * bool(len(ids))


@dataclass(frozen=True)
class Loader:
    """A source, and how it is read."""

    source: Source
    reading: ReadOptions
    batch_size: int
    pixels: int
    """Of a typical sample."""

    @classmethod
    def of(
        cls,
        source: Source,
        options: Data,
        preprocessing: Preprocessing,
        settings: Settings,
        model_size: Size | None = None,
        hounsfield: bool = True,
    ) -> "Loader":
        """`model_size` is what a detector will resize to, which decides how many images fit a batch."""
        reading = ReadOptions(
            preprocessing=preprocessing,
            device=settings.device,
            loader=choose_loader(settings.loader, settings.device),
            hounsfield=hounsfield,
            skip_unreadable=options.skip_unreadable,
        )
        size = preprocessing.size or model_size
        whole = not size or source.task == "segmentation"
        own = source.typical_pixels() if whole or (hounsfield and source.has_scans) else 0
        own = own if whole else own // 4  # Hounsfield units keep their size too, but the model never sees them.
        pixels = int(max(own, math.prod(size or ())))
        return cls(source, reading, int(settings.batch_size or default_batch_size(pixels, settings.device)), pixels)

    def batches(self, indices: np.ndarray, clock: Clock | None = None) -> closing[Generator[Batch, None, None]]:
        """With a `clock`, nothing is read ahead, so that each stage has its own time."""
        arguments = self.source, indices, self.reading, self.batch_size
        turn = self.source.turn_pixels(self.reading) if is_crowded(self.reading) else None
        if turn is None and not clock:
            return closing(load(*arguments))
        burst = min(max(1, (turn or 0) // (self.pixels * self.batch_size)), 16)
        return closing(read_in_turn(*arguments, clock or nullcontext, burst))

    def calibration(self, batch: Batch) -> Calibration:
        preprocessing = self.reading.preprocessing
        return Calibration(batch.pixels, batch.scans, partial(self.source.resize, preprocessing=preprocessing))

    def keys(self, batch: Batch) -> torch.Tensor:
        return send(torch.from_numpy(self.source.keys[batch.indices]), batch.pixels.device)

    def again(self, indices: np.ndarray) -> dict[int, Batch]:
        """Read a few samples once more, leaving out any that have since become unreadable."""
        reading = replace(self.reading, loader="pillow", skip_unreadable=True, skipped={})
        return {int(batch.indices[0]): batch for batch in load(self.source, np.unique(indices), reading, 1)}

    def skipped(self) -> pd.DataFrame:
        indices = sorted(self.reading.skipped)
        reasons = ["unreadable" if self.source.pseudonymise else self.reading.skipped[at] for at in indices]
        return pd.DataFrame({"id": self.source.shown_ids[indices], "reason": reasons})
