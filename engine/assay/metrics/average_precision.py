"""COCO's twelve numbers, and the curves that come from the same matches."""

import numpy as np

from assay.core.boxes import Boxes
from assay.metrics.proportions import defined_mean
from assay_kernels import coco

TWELVE = (
    "ap",
    "ap50",
    "ap75",
    "ap_small",
    "ap_medium",
    "ap_large",
    "ar1",
    "ar10",
    "ar100",
    "ar_small",
    "ar_medium",
    "ar_large",
)
BY_AREA = tuple(name for name in TWELVE if "_" in name)
_CURVE_POINTS = 200


def evaluate(truth: Boxes, predictions: Boxes, classes: int, most: int) -> coco.Evaluation:
    assert predictions.scores is not None
    truths = coco.Truths(truth.xyxy, truth.offsets, truth.labels, truth.sizes(), truth.stated_sizes(), truth.is_crowd)
    detections = coco.Detections(
        predictions.xyxy, predictions.offsets, predictions.labels, predictions.sizes(), predictions.scores
    )
    return coco.evaluate(truths, detections, classes, most)


def per_class(evaluation: coco.Evaluation) -> dict[str, np.ndarray]:
    """Each of the twelve, for each class. COCO's numbers are their means over the classes that have truths."""
    ap, ar = evaluation.precision.mean(axis=3), evaluation.recall.mean(axis=2)
    by_area = ap.mean(axis=2).T
    return dict(
        zip(TWELVE, [by_area[0], ap[:, 0, 0], ap[:, 0, 5], *by_area[1:], *ar[:, 0].T, *ar[:, 1:, 2].T], strict=True)
    )


def mean_precision(evaluation: coco.Evaluation) -> dict[str, np.ndarray]:
    """Interpolated precision against recall, averaged over classes, at IoU 0.5 and 0.75."""
    curves = defined_mean(evaluation.precision[:, 0])
    return {"recall": coco.RECALLS, "precision50": curves[0], "precision75": curves[5]}


def miss_curve(
    evaluation: coco.Evaluation, scores: np.ndarray, truths: int, images: int
) -> tuple[dict[str, np.ndarray], float]:
    """Miss rate against false alarms per image at IoU 0.5, and its log-average over 0.01 to 1 of them."""
    found, alarms = np.sort(scores[evaluation.found]), np.sort(scores[evaluation.counted & ~evaluation.found])[::-1]
    # With k false alarms allowed, the threshold lies just above the next one's score.
    limits = np.append(alarms, -np.inf)
    allowed = np.minimum(np.floor(np.logspace(-2, 0, 9) * images + 1e-9).astype(int), len(alarms))
    missed = 1 - (len(found) - np.searchsorted(found, limits[allowed], "right")) / truths
    picks = np.unique(np.geomspace(1, len(alarms), _CURVE_POINTS).astype(int)) - 1 if len(alarms) else np.empty(0, int)
    thresholds = np.unique(np.concatenate([alarms[picks], found[:: 1 + len(found) // _CURVE_POINTS]]))[::-1]
    curve = {
        "confidence": thresholds,
        "false_alarms_per_image": np.searchsorted(-alarms, -thresholds, "right") / images,
        "miss_rate": 1 - (len(found) - np.searchsorted(found, thresholds)) / truths,
    }
    return curve, float(np.exp(np.log(np.maximum(missed, 1e-10)).mean()))
