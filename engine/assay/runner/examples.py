"""The report's example images. Draws are counter-based, so the few that are shown can be made again afterwards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from PIL import Image

from assay.core import formatting, rng
from assay.core.overlay import Outlines
from assay.core.pixels import to_dtype, to_float
from assay.data.batch import Batch
from assay.data.loader import Loader
from assay.perturb.base import Perturbation
from assay.perturb.draws import Draws
from assay.results.report import drawing
from assay.runner.isolation import isolated
from assay.runner.step import Series
from assay.tasks.analysis import Showcase
from assay.tasks.base import Task


def as_image(pixels: torch.Tensor, through: int, depth: float) -> Image.Image:
    """One image, or a slice of a volume, as RGB."""
    pixels = pixels.select(1 + through, int(depth * pixels.shape[1 + through])) if pixels.ndim == 4 else pixels
    levels = to_dtype(to_float(pixels if len(pixels) == 3 else pixels[:1].expand(3, -1, -1)).clone(), torch.uint8)
    return Image.fromarray(levels.permute(1, 2, 0).numpy())


@dataclass(frozen=True)
class _Picture:
    sample: int
    columns: dict[str, Any]
    perturbation: Perturbation | None = None
    strength: float = 0.0


def _words(
    task: Task, section: str, heading: str, table: pa.Table, row: int, remark: str, strip: int = 0
) -> dict[str, Any]:
    caption, right = task.caption(table, row)
    columns = {"section": section, "heading": heading, "strip": strip, "caption": caption, "right": right}
    return columns | {"remark": remark, "marks": task.marks(table, row)}


class Examples:
    """Chooses pictures while the records are at hand, and draws them when they are wanted. It holds no model."""

    def __init__(self, loader: Loader, seed: int, resize: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._loader = replace(loader, reading=replace(loader.reading, dali=None))  # Its pipeline holds GPU memory.
        self._seed, self._resize = seed, resize
        self._pictures: list[_Picture] = []

    def add_strips(self, task: Task, plan: Sequence[Series], records: Sequence[pa.Table]) -> None:
        samples, source, words = records[0]["sample"].to_numpy(), self._loader.source, partial(_words, task)
        # Strips follow samples that are right when clean, in an order that does not depend on the data's.
        candidates = np.argsort(source.keys[samples], kind="stable")[: task.pictured].tolist()
        candidates.sort(key=lambda row: (not task.caption(records[0], row)[1], task.marks(records[0], row) == []))
        starts = np.cumsum([1, *(len(series.strengths) for series in plan)])
        computed = [
            (distortion, series, start)
            for series, start in zip(plan, starts, strict=False)
            if isinstance(distortion := series.distortion, Perturbation)
        ]
        strips = 2 if len(computed) <= 3 else 1
        for number, (distortion, series, start) in enumerate(computed):
            for row in sorted({candidates[(number * strips + at) % len(candidates)] for at in range(strips)}):
                sample = int(samples[row])
                self._pictures.append(_Picture(sample, words("strips", distortion.name, records[0], row, "clean", row)))
                for table, strength in zip(records[start:], series.strengths, strict=False):
                    columns = words("strips", distortion.name, table, row, formatting.strength(strength), row)
                    self._pictures.append(_Picture(sample, columns, distortion, strength))

    def add_showcases(self, task: Task, clean: pa.Table, showcases: Sequence[Showcase]) -> None:
        samples, ids = clean["sample"].to_numpy(), self._loader.source.shown_ids
        for showcase in showcases:
            for row, remark in zip(showcase.rows, showcase.remarks, strict=True):
                columns = _words(task, "worst", showcase.title, clean, row, f"{remark}\n{ids[samples[row]]}")
                self._pictures.append(_Picture(int(samples[row]), columns))

    def _may_show(self, batch: Batch) -> bool:
        return self._loader.source.may_show(batch.scans[0] if batch.scans else None)

    def notes(self) -> list[str]:
        """Says why there are no pictures, if the first is withheld."""
        if not self._pictures or self._loader.source.may_show(None):
            return []
        first = partial(self._loader.again, np.array([self._pictures[0].sample]))
        if all(map(self._may_show, rng.watched(first, self._loader.reading.device)[0].values())):
            return []
        return [
            "The report leaves out images that may have a patient's name burnt into them. "
            "If these have none, --text-free (assay.Data(text_free=True)) shows them."
        ]

    def draw(self) -> pd.DataFrame:
        rows = []
        with isolated(device := self._loader.reading.device):
            samples = np.array([picture.sample for picture in self._pictures], np.int64)
            batches, _ = rng.watched(partial(self._loader.again, samples), device)
            for picture in self._pictures:
                if (batch := batches.get(picture.sample)) is None or not self._may_show(batch):
                    continue
                pixels, columns = self._resize(batch.pixels), dict(picture.columns)
                calibration, marks = self._loader.calibration(replace(batch, pixels=pixels)), columns.pop("marks")
                if picture.perturbation:
                    draws = Draws.of(self._seed, picture.perturbation.name, self._loader.keys(batch))
                    pixels = picture.perturbation(pixels, picture.strength, draws, calibration)
                image = as_image(
                    pixels[0].cpu(), calibration.through, marks.depth if isinstance(marks, Outlines) else 0.5
                )
                rows.append(columns | {"jpeg": drawing.picture(image, marks)})
        return pd.DataFrame(rows)
