"""COCO's evaluation of boxes and masks, with pycocotools' results. It runs on the CPU, on NumPy arrays.

Most detections overlap no truth of their class, and are false alarms at every threshold. So only the others, the
candidates, are matched and sorted; the rest are counted into the gaps between them.
"""

from typing import NamedTuple

import numpy as np

from assay_kernels.cpu import coco as body
from assay_kernels.cpu.threads import spread
from assay_kernels.run_lengths import NO_MASKS, Masks

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0.0, 1.0, 101)
AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]], np.float64)
"""All, small, medium and large; both bounds belong to the range."""


class Truths(NamedTuple):
    """Rows grouped by image. `box_areas` enter the IoU, while `areas` decide the size range.

    With masks, `boxes` must enclose them, and `box_areas` are the masks' own.
    """

    boxes: np.ndarray
    offsets: np.ndarray
    labels: np.ndarray
    box_areas: np.ndarray
    areas: np.ndarray
    crowd: np.ndarray


class Detections(NamedTuple):
    boxes: np.ndarray
    offsets: np.ndarray
    labels: np.ndarray
    box_areas: np.ndarray
    scores: np.ndarray
    areas: np.ndarray


class Ranking(NamedTuple):
    """The `candidates` by class and falling score, where each class `starts`, and the gap that each detection is in.

    Gap ``i + label`` lies before candidate i.
    """

    candidates: np.ndarray
    starts: np.ndarray
    gaps: np.ndarray


class Evaluation(NamedTuple):
    """Values are NaN where a class has no truth in a size range.

    Attributes:
        precision: (classes, areas, thresholds, recalls).
        recall: (classes, areas, thresholds, 3), keeping 1, 10 and `most` detections per image and class.
        hits: For each detection, the settings in which it is right. Bit ``area * thresholds + threshold`` is one.
        ignored: Likewise, those in which it takes a truth that does not count.
        ranks: Its place in its image and class.
        kept: Whether that is within `most`.
        partners: The truth that it takes at the first threshold, or -1.
    """

    precision: np.ndarray
    recall: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray
    ranks: np.ndarray
    kept: np.ndarray
    partners: np.ndarray
    ranking: Ranking

    @property
    def found(self) -> np.ndarray:
        """Which detections are right at the first threshold."""
        return (self.hits & 1) == 1

    @property
    def counted(self) -> np.ndarray:
        """Which are right or false alarms there, rather than left out."""
        return self.kept & ((self.ignored & 1) == 0)


def rank(labels: np.ndarray, scores: np.ndarray, candidates: np.ndarray, classes: int) -> Ranking:
    """`candidates` are rows in rising order."""
    candidates = candidates[np.lexsort((-scores[candidates], labels[candidates]))]
    starts = np.searchsorted(labels[candidates], np.arange(classes + 1))
    gaps, sorted_scores = np.empty(len(scores), np.int32), scores[candidates]
    bounds = np.array([sorted_scores.min(), sorted_scores.max()]) if len(candidates) else np.zeros(2)
    tables = candidates, sorted_scores, starts, bounds, body.bucket_starts(sorted_scores, starts, bounds)
    spread(body.place, len(scores), 15 * len(scores), labels, scores, *tables, gaps)
    return Ranking(candidates, starts, gaps)


class WeightedAp:
    """Each class's AP when every detection and truth counts as often as its unit's weight. Nothing is matched again.

    `outcomes` has a row for each IoU threshold and a column for each candidate: 1 if it is right, 2 if it is a false
    alarm and else 0. `alarms` says which of the other detections are false alarms.
    """

    def __init__(
        self,
        ranking: Ranking,
        outcomes: np.ndarray,
        alarms: np.ndarray,
        units: np.ndarray,
        truth_labels: np.ndarray,
        truth_units: np.ndarray,
    ) -> None:
        (candidates, starts, gaps), rows = ranking, np.flatnonzero(alarms)
        self._classes, self._work = len(starts) - 1, 3 * (outcomes.size + len(rows))
        columns = units[candidates], gaps[rows], units[rows], truth_labels, truth_units
        self._tables = starts, outcomes.astype(np.uint8), *(column.astype(np.uint32) for column in columns), RECALLS

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """(draws, classes) from (draws, units); NaN for a class that has no truths left."""
        out, weights = np.full((len(weights), self._classes), np.nan), np.array(weights, np.float64, order="C")
        spread(body.weighted, len(out), len(out) * self._work, weights, *self._tables, out)
        return out


def nearest(truths: Truths, detections: Detections, skipped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(2, detections) rows and IoUs: of the truth that each overlaps most in its own class, and in any other."""
    rows, ious = np.full((2, count := len(detections.labels)), -1), np.zeros((2, count))
    spread(body.nearest, len(truths.offsets) - 1, 40 * count, *truths[:3], skipped, *detections[:3], rows, ious)
    return rows, ious


def evaluate(
    truths: Truths,
    detections: Detections,
    classes: int,
    most: int,
    thresholds: np.ndarray = THRESHOLDS,
    masks: tuple[Masks, Masks] = (NO_MASKS, NO_MASKS),
) -> Evaluation:
    """Boxes are float64 xyxy and labels int64 below `classes`. Equal scores keep the order of their rows."""
    count, images = len(detections.scores), len(truths.offsets) - 1
    ranks, hits, ignored = np.empty(count, np.int32), np.zeros(count, np.int64), np.zeros(count, np.int64)
    given = *truths, *detections[:5], *masks[0], *masks[1], classes, most, thresholds, AREAS
    spread(body.match, images, 60 * count, *given, ranks, hits, ignored, partners := np.full(count, -1, np.int32))

    kept = ranks < most
    ranking = candidates, starts, gaps = rank(
        detections.labels, detections.scores, np.flatnonzero(hits | ignored), classes
    )
    alarms = body.count_alarms(gaps, kept, hits, ignored, detections.areas, AREAS, len(candidates) + classes)

    inside = (truths.areas >= AREAS[:, :1]) & (truths.areas <= AREAS[:, 1:]) & ~truths.crowd
    totals = np.stack([np.bincount(truths.labels[row], minlength=classes) for row in inside], axis=1)
    shape = classes, len(AREAS), len(thresholds)
    precision, recall = np.full((*shape, len(RECALLS)), np.nan), np.full((*shape, 3), np.nan)
    sorted_columns = (column[candidates] for column in (hits, ignored, ranks, detections.areas))
    spread(
        body.accumulate,
        classes,
        200 * len(candidates),
        starts,
        *sorted_columns,
        alarms,
        totals,
        AREAS,
        RECALLS,
        precision,
        recall,
    )
    return Evaluation(precision, recall, hits, ignored, ranks, kept, partners, ranking)
