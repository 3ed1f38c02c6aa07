"""A detector's saved outcomes, as figures that can be resampled. Boxes alone need no torch."""

import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from assay.core.boxes import Boxes
from assay.core.hashing import digest
from assay.core.instance_masks import Coded
from assay.core.overlay import Mark
from assay.data.annotations.pairing import Paired
from assay.metrics.average_precision import MeanAp
from assay.metrics.detection import GROUPS, METRICS, RANKED, Comparison, PairedMasks, Rules, iou_in
from assay.metrics.intervals import Rates
from assay.metrics.measures import distinct_names
from assay.metrics.paired import Figure
from assay.store.outcomes import HeldOutcomes, Outcomes, about_images
from assay.tasks.detection.analysis import Breakdown
from assay.tasks.scorecard import Scorecard, ragged
from assay_kernels.matching import UNMATCHED
from assay_kernels.run_lengths import Masks

_RATES = ("miss_rate", "false_alarm_rate", "detection_precision", "detection_recall", "detection_f1", "iou")


class DetectedBoxes(Scorecard):
    """`about` is what `about_boxes` gives, and the columns are as in a detector's records."""

    sample_score = "the F1 of an image's boxes"
    class_figures = ("ap", "ap50", "ap75", "ar100", "mask_ap", "mask_ap50", *_RATES)
    metrics, has_marks = class_figures, True
    BOX_COLUMNS = ("detections", "truth", "size")
    COLUMNS = (*BOX_COLUMNS, "masks", "_true_masks")

    def __init__(self, outcomes: Outcomes, units: np.ndarray) -> None:
        super().__init__(outcomes, units)
        self._latest: tuple[int, Breakdown] | None = None

    def _labels(self, side: str, labels: np.ndarray) -> np.ndarray:
        own, places = np.reshape(self.about[side], (-1, 2)).astype(np.int64).T
        return places[np.searchsorted(own, labels)]

    def _masks(self, condition: int, of_truth: int) -> PairedMasks:
        found, true = self.outcomes.column(condition, "masks"), self.outcomes.column(of_truth, "_true_masks")
        if found is None or true is None:
            return "there are no masks"

        def coded(column: pa.ChunkedArray, extents: str) -> Coded:
            if not self._has(0, extents):
                from assay.tasks.detection.masks import from_column

                return from_column(column, self._matrix(0, "size"))
            rows, codes = self._rows(0, extents)[1], [code for text in column.to_pylist() for code in text.split()]
            return Coded(Masks.of(codes), rows[:, 0].copy(), rows[:, 1:].copy())

        return cache(lambda: (coded(true, "true_extents"), coded(found, "extents")))

    def _breakdown(self, condition: int) -> Breakdown:
        """Only the latest is kept. A condition that moves the objects has a truth of its own."""
        if self._latest is None or self._latest[0] != condition:
            of_truth = condition if self._has(condition, "truth") else 0
            (true_offsets, true), (offsets, found) = self._rows(of_truth, "truth"), self._rows(condition, "detections")
            truth = Boxes(
                offsets=true_offsets,
                xyxy=true[:, :4].astype(np.float64, order="C"),
                labels=self._labels("true_labels", true[:, 4]),
                crowd=true[:, 5] != 0,
                areas=true[:, 6].astype(np.float64),
            )
            predictions = Boxes(
                offsets=offsets,
                xyxy=found[:, :4].astype(np.float64, order="C"),
                labels=self._labels("predicted_labels", found[:, 4]),
                scores=None if np.isnan(found[:, 5]).any() else found[:, 5].astype(np.float64),
            )
            names, rules = self.about["classes"], Rules(**self.about["rules"])
            comparison = Comparison(truth, predictions, len(names), rules, masks=self._masks(condition, of_truth))
            self._latest = condition, Breakdown(comparison, names, range(len(self.units)), GROUPS["matching"])
        return self._latest[1]

    def _tally(self, boxes: Boxes, rows: np.ndarray, amounts: Any = 1.0) -> Any:
        """(units, classes) sums over the boxes in those rows, which may be given as flags."""
        from scipy import sparse

        places = self.units[boxes.images[rows]], boxes.labels[rows]
        shape = self.units.max() + 1, len(self.about["classes"])
        return sparse.csc_array((amounts * np.ones(len(places[0])), places), shape)

    def _rate(self, name: str, found: Comparison) -> Figure:
        """A rate for each class, and last the one over all boxes, which is the metric itself."""
        from scipy import sparse

        truth, predictions = found.truth, found.predictions
        truths, calls = self._tally(truth, ~truth.is_crowd), self._tally(predictions, found.counted)
        correct = self._tally(predictions, found.correct)
        if name == "iou":
            sums = self._tally(truth, found.pairs[0], found.overlaps["iou"]), self._tally(truth, found.pairs[0])
        else:
            sums = {
                "miss_rate": (self._tally(truth, found.missed), truths),
                "false_alarm_rate": (self._tally(predictions, found.partners == UNMATCHED), calls),
                "detection_precision": (correct, calls),
                "detection_recall": (correct, truths),
                "detection_f1": (2 * correct, truths + calls),
            }[name]
        top, bottom = (sparse.hstack([own, sparse.csc_array(own.sum(axis=1)[:, None])], "csc") for own in sums)
        figure = Figure.of_rates(Rates(top, bottom), [*self.about["classes"], ""], [found.classes])
        return replace(figure, is_smooth=name == "iou")

    def _figure(self, name: str, condition: int, of_class: str | None) -> Figure | None:
        found, names = self._breakdown(condition).comparison, self.about["classes"]
        if not (name in METRICS or iou_in(name)) or found.lacks(name):
            return None
        if name in _RATES:
            return self._rate(name, found)
        statistic, truths = found.statistic(name, self.units), self._tally(found.truth, ~found.truth.is_crowd)
        if isinstance(statistic, MeanAp):
            counted = np.flatnonzero(~np.isnan(statistic.values))
            return Figure(by_class=statistic.by_class, classes=names, sizes=truths, counted=counted)
        present = [names[at] for at in np.flatnonzero(truths.sum(axis=0))]
        if name in RANKED and isinstance(statistic, Rates) and statistic.top.shape[1] == len(present):
            return Figure.of_rates(statistic, present)
        sizes = np.bincount(self.units)[:, None].astype(np.float64)
        return Figure(by_class=lambda own: statistic(own)[:, None], classes=[""], sizes=sizes, counted=np.arange(1))

    def scores(self, condition: int) -> np.ndarray:
        """An image with no boxes on either side is perfect."""
        counts = self._breakdown(condition).per_image
        boxes = counts["truths"] + counts["matched"] + counts["false_alarms"]
        return np.where(boxes, 2 * (counts["matched"] - counts["confused"]) / np.maximum(boxes, 1), 1)

    def answers(self, condition: int, rows: np.ndarray) -> list[str]:
        return [self._breakdown(condition).summary(row)[0] for row in rows.tolist()]

    def marks(self, row: int) -> tuple[list[Mark], Sequence[float]]:
        breakdown, size = self._breakdown(0), self._matrix(0, "size")[row]
        if np.isnan(size).any():  # The canvas is just large enough for the boxes.
            sides = breakdown.comparison.truth, breakdown.comparison.predictions
            size = 1.05 * np.concatenate([own.of_images(np.array([row])).xyxy[:, 2:] for own in sides]).max(
                0, initial=1
            )
        return breakdown.marks(row, size), size


def about_boxes(names: Sequence[str], true: np.ndarray, predicted: np.ndarray, rules: Rules) -> dict[str, Any]:
    """`true` and `predicted` pair each label of that side, in rising order, with its place among the `names`."""
    return {
        "classes": distinct_names(names, range(len(names))).tolist(),
        "true_labels": true.tolist(),
        "predicted_labels": predicted.tolist(),
        "rules": asdict(rules),
    }


def saved_box_outcomes(
    paired: Paired, masks: PairedMasks, rules: Rules, groups: np.ndarray | None, images: Path | None
) -> HeldOutcomes:
    """Of boxes that no model made here. `images` is the folder that a report may draw from."""
    truth, found = paired.truth, paired.predictions
    scores = np.full(len(found.labels), np.nan) if found.scores is None else found.scores
    true_rows = np.column_stack([truth.xyxy, truth.labels, truth.is_crowd, truth.stated_sizes()])
    columns = {
        "truth": ragged(truth.offsets, true_rows),
        "detections": ragged(found.offsets, np.column_stack([found.xyxy, found.labels, scores])),
        "size": pa.array(paired.sizes.tolist(), pa.list_(pa.float64())),
    }
    sides = ("_true_masks", "true_extents", truth), ("masks", "extents", found)
    for (name, extents, boxes), own in zip(sides, masks() if callable(masks) else (), strict=False):
        codes = own.masks.codes()
        texts = [" ".join(codes[start:stop]) for start, stop in pairwise(boxes.offsets.tolist())]
        columns[name] = pa.array(texts, pa.large_string())
        columns[extents] = ragged(boxes.offsets, np.column_stack([own.areas, own.boxes]))
    units = np.arange(len(paired.images)) if groups is None else pd.factorize(groups)[0]
    rows: dict[str, Any] = {"id": paired.images, "unit": units}
    places = np.arange(len(paired.names)).repeat(2).reshape(-1, 2)
    about = about_boxes(paired.names, places, places, rules) | {
        "conditions": ["clean"],
        "truth": digest([truth.offsets, truth.xyxy.round(4).ravel(), pd.factorize(truth.labels)[0], truth.is_crowd]),
    }
    if images is not None and any(paired.files):
        files = [str(own).removeprefix(f"{images}{os.sep}") if own else None for own in paired.files]
        about |= about_images(images, next(filter(None, files)))
        rows["file"] = pa.array(files, pa.string())
    return HeldOutcomes(about, pa.table(rows), [pa.table(columns)], list(columns))
