"""Images of changed samples from data that the user gives again. It loads torch."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from assay.core.errors import InputError
from assay.core.preprocessing import Preprocessing
from assay.data.options import as_data
from assay.data.sources.registry import open_source
from assay.pairing.runs import Run
from assay.runner.examples import as_image
from assay.runner.loading import open_loader
from assay.runner.settings import Settings


class GivenImages:
    """If `is_private`, an image is shown only where a pseudonymised run would show it."""

    def __init__(self, data: Any, run: Run, rows: pa.Table, is_private: bool, settings: Settings) -> None:
        if run.kind != "model" or run.settings["per_group"]:
            raise InputError(
                "data (--data) draws the samples of a model's run, and these runs' rows are not such samples."
            )
        source = open_source(as_data(data))
        if len(source) != run.settings["samples_in_data"] or source.digest != run.identity["data"]:
            raise InputError(
                "data (--data) is not the data of these runs: its images, labels or groups differ. "
                "Give it with the options that the runs had."
            )
        source.pseudonymise |= is_private
        self._samples = rows["sample"].to_numpy()
        self._loader = open_loader(source, Preprocessing(), replace(settings, wanted_device="cpu", loader="pillow"))

    def __call__(self, row: int, depth: float) -> Image.Image | None:
        batch = next(iter(self._loader.again(np.array([self._samples[row]])).values()), None)
        if batch is None or not self._loader.source.may_show(batch.scans[0] if batch.scans else None):
            return None
        return as_image(batch.pixels[0].cpu(), self._loader.calibration(batch).through, depth)
