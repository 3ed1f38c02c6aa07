"""A segmenter's saved outcomes, as figures that can be resampled. It loads no torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from assay.core.boxes import offsets_of
from assay.core.hashing import digest
from assay.core.overlay import Outlines
from assay.metrics.measures import distinct_names
from assay.metrics.names import CASE_FIGURES, OVERLAPS, SURFACES
from assay.metrics.paired import Figure
from assay.metrics.segmentation import Cases
from assay.store.outcomes import HeldOutcomes
from assay.tasks.scorecard import Scorecard, ragged
from assay.tasks.segmentation.previews import decode_preview
from assay.tasks.segmentation.scoring import MaskScoring, case_scores


class Masks(Scorecard):
    """`about` is what `about_masks` gives."""

    sample_score = "a case's mean Dice"
    class_figures, has_marks = CASE_FIGURES, True
    metrics = (*OVERLAPS, *SURFACES)
    COLUMNS = ("_counts", "failed", *SURFACES)

    def _cases(self, condition: int) -> Cases:
        return Cases(
            counts=self._matrix(condition, "_counts").reshape(len(self.units), -1, 4),
            surfaces={name: self._matrix(condition, name) for name in SURFACES if self._has(condition, name)},
            failed=self._array(condition, "failed"),
            first=self.about["first"],
            in_miou=self.about["in_miou"],
            units=self.units,
        )

    def _figure(self, name: str, condition: int, of_class: str | None) -> Figure | None:
        cases = self._cases(condition)
        if name not in (*OVERLAPS, *cases.surfaces):
            return None
        classes = [""] if name == "pixel_accuracy" else self.about["classes"][0 if name == "miou" else cases.first :]
        figure = Figure.of_rates(cases.by_class(name), classes)
        counted = figure.counted[figure.counted >= (cases.in_miou if name == "miou" else 0)]
        return replace(figure, counted=counted, span=None if name == "hd95" else 1.0, is_smooth=True)

    def scores(self, condition: int) -> np.ndarray:
        return case_scores(self._cases(condition))

    def answers(self, condition: int, rows: np.ndarray) -> list[str]:
        cases = zip(self._array(condition, "failed")[rows], self.scores(condition)[rows], strict=True)
        return ["non-finite output" if failed else f"Dice {dice:.2f}" for failed, dice in cases]

    def marks(self, row: int) -> tuple[Outlines, Sequence[float]] | None:
        if (previews := self.outcomes.column(0, "_preview")) is None:
            return None
        outlines = decode_preview(previews[row].values.flatten().to_numpy().reshape(-1, 3))
        return outlines and (outlines, outlines.truth.shape[::-1])


def about_masks(scoring: MaskScoring) -> dict[str, Any]:
    names, clean = distinct_names(scoring.names, range(len(scoring.names))).tolist(), scoring.clean
    return {"classes": names, "first": clean.first, "in_miou": clean.in_miou}


def saved_mask_outcomes(
    scoring: MaskScoring, ids: Sequence[str], previews: Sequence[np.ndarray] | None, spacing: Any
) -> HeldOutcomes:
    """Of masks that no model made here. Their truth is known by the size of each of its classes in each case."""
    cases = scoring.clean
    columns: dict[str, Any] = {"_counts": list(cases.counts.reshape(len(ids), -1)), "failed": cases.failed}
    columns |= {name: list(own) for name, own in cases.surfaces.items()}
    if previews is not None:
        columns["_preview"] = ragged(offsets_of(np.array(list(map(len, previews)))), np.concatenate(previews))
    sizes = cases.counts[..., 1]
    about = about_masks(scoring) | {
        "conditions": ["clean"],
        "truth": digest([np.stack(sizes.nonzero()).ravel(), sizes[sizes > 0]]),
        "spacing": None if spacing is None else np.ravel(spacing).astype(float).tolist(),
    }
    return HeldOutcomes(
        about, pa.table({"id": ids, "unit": pd.factorize(cases.units)[0]}), [pa.table(columns)], list(columns)
    )
