"""COCO's box evaluation, with pycocotools' results. It runs on the CPU, on NumPy arrays.

Most detections overlap no truth of their class, and are false alarms at every threshold. So only the others, the
candidates, are matched and sorted; the rest are counted into the gaps between them.
"""

from typing import NamedTuple

import numpy as np

from assay_kernels.cpu import coco as body
from assay_kernels.cpu.threads import spread

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0.0, 1.0, 101)
AREAS = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]], np.float64)
"""All, small, medium and large; both bounds belong to the range."""


class Truths(NamedTuple):
    """Rows grouped by image. `box_areas` enter the IoU, while `areas` decide the size range."""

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


class Evaluation(NamedTuple):
    """Values are NaN where a class has no truth in a size range.

    Attributes:
        precision: (classes, areas, thresholds, recalls).
        recall: (classes, areas, thresholds, 3), keeping 1, 10 and `most` detections per image and class.
        found: For each detection, whether it is right at IoU 0.5.
        counted: For each detection, whether it is right or a false alarm at IoU 0.5, rather than left out.
        cut: How many detections `most` left out.
    """

    precision: np.ndarray
    recall: np.ndarray
    found: np.ndarray
    counted: np.ndarray
    cut: int


def evaluate(truths: Truths, detections: Detections, classes: int, most: int) -> Evaluation:
    """Boxes are float64 xyxy and labels int64 below `classes`. Equal scores keep the order of their rows."""
    count, images = len(detections.scores), len(truths.offsets) - 1
    ranks, hits, ignored = np.empty(count, np.int32), np.zeros(count, np.int64), np.zeros(count, np.int64)
    spread(body.match, images, 60 * count, *truths, *detections, classes, most, THRESHOLDS, AREAS, ranks, hits, ignored)

    kept = ranks < most
    candidates = np.flatnonzero(hits | ignored)
    candidates = candidates[np.lexsort((-detections.scores[candidates], detections.labels[candidates]))]
    starts = np.searchsorted(detections.labels[candidates], np.arange(classes + 1))
    gaps, sorted_scores = np.empty(count, np.int32), detections.scores[candidates]
    bounds = np.array([sorted_scores.min(), sorted_scores.max()]) if len(candidates) else np.zeros(2)
    tables = candidates, sorted_scores, starts, bounds, body.bucket_starts(sorted_scores, starts, bounds)
    spread(body.place, count, 15 * count, detections.labels, detections.scores, *tables, gaps)
    alarms = body.count_alarms(gaps, kept, hits, ignored, detections.box_areas, AREAS, len(candidates) + classes)

    inside = (truths.areas >= AREAS[:, :1]) & (truths.areas <= AREAS[:, 1:]) & ~truths.crowd
    totals = np.stack([np.bincount(truths.labels[row], minlength=classes) for row in inside], axis=1)
    shape = classes, len(AREAS), len(THRESHOLDS)
    precision, recall = np.full((*shape, len(RECALLS)), np.nan), np.full((*shape, 3), np.nan)
    sorted_columns = (column[candidates] for column in (hits, ignored, ranks, detections.box_areas))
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
    return Evaluation(
        precision, recall, (hits & 1) == 1, kept & ((ignored & 1) == 0), count - int(np.count_nonzero(kept))
    )
