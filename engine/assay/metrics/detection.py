"""Every metric of a detector's boxes against the truth. Each part is computed only if a chosen metric needs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from assay.core.boxes import Boxes
from assay.core.errors import InputError, check_choice
from assay.metrics import average_precision, box_quality, ranking
from assay.metrics.classification import agreement
from assay.metrics.measures import Measures
from assay.metrics.proportions import defined_mean, ratio
from assay_kernels import coco, matching

GROUPS = {
    "matching": (
        "truths",
        "predictions",
        "matched",
        "misses",
        "false_alarms",
        "miss_rate",
        "false_alarm_rate",
        "detection_precision",
        "detection_recall",
        "detection_f1",
    ),
    "classes": tuple(
        f"pair_{name}" for name in ("accuracy", "precision", "recall", "f1", "kappa", "hamming", "jaccard")
    ),
    "roc": ("auc",),
    "overlap": box_quality.OVERLAPS,
    "errors": box_quality.ERRORS,
    "coco": average_precision.TWELVE,
    "miss_curve": ("log_average_miss_rate",),
}
METRICS = tuple(name for group in GROUPS.values() for name in group)
_IN_PIXELS = {*box_quality.OVERLAPS[2:], *box_quality.ERRORS, *average_precision.BY_AREA}
_NO_SIZES = "the boxes are normalised and the images' sizes are not known; give --images or --image-size"
_NO_CONFIDENCES = "the predictions have no confidences"


def chosen_metrics(selection: str | Sequence[str] | None) -> tuple[str, ...]:
    """Names of metrics and of groups, as metrics in their usual order."""
    names = [selection] if isinstance(selection, str) else list(selection or ["all"])
    for name in names:
        check_choice("metric", name, (*GROUPS, *METRICS, "all"))
    wanted = {metric for name in names for metric in (METRICS if name == "all" else GROUPS.get(name, (name,)))}
    return tuple(name for name in METRICS if name in wanted)


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The matcher's two IoU thresholds and its least confidence; and AP's most detections per image and class."""

    low: float = 0.3
    high: float = 0.5
    min_confidence: float = 0.25
    max_detections: int = 100

    def __post_init__(self) -> None:
        if not 0 < self.low <= self.high <= 1:
            raise InputError(f"The IoU thresholds need 0 < low <= high <= 1, not low={self.low} and high={self.high}.")
        if not np.isfinite(self.min_confidence):
            raise InputError(f"min_confidence must be a number, not {self.min_confidence}.")
        if not (isinstance(self.max_detections, int) and 0 < self.max_detections < 2**31):
            raise InputError(f"max_detections must be a positive whole number, not {self.max_detections!r}.")


@dataclass
class Comparison:
    """Truth and predictions for the same images, with labels below `classes`. `device` is a GPU to match on."""

    truth: Boxes
    predictions: Boxes
    classes: int
    rules: Rules
    in_pixels: bool = True
    device: Any = None

    @cached_property
    def partners(self) -> np.ndarray:
        """For each prediction, its truth's row or one of `assay_kernels.matching`'s codes."""
        truth, predictions, rules = self.truth, self.predictions, self.rules
        scores = (
            np.full(len(predictions.labels), float(rules.min_confidence))
            if predictions.scores is None
            else predictions.scores
        )
        sides = [
            matching.Side(truth.xyxy, truth.offsets, truth.is_crowd),
            matching.Side(predictions.xyxy, predictions.offsets, scores),
        ]
        if self.device is None:
            return matching.match(sides[0], sides[1], rules.low, rules.high, rules.min_confidence)
        import torch

        sides = [matching.Side(*(torch.tensor(array, device=self.device) for array in side)) for side in sides]
        return matching.match(sides[0], sides[1], rules.low, rules.high, rules.min_confidence).cpu().numpy()

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the matched truths, in order, and of their predictions."""
        rows = np.flatnonzero(self.partners >= 0)
        rows = rows[np.argsort(self.partners[rows])]
        return self.partners[rows], rows

    @cached_property
    def pair_labels(self) -> tuple[np.ndarray, np.ndarray]:
        return self.truth.labels[self.pairs[0]], self.predictions.labels[self.pairs[1]]

    @cached_property
    def missed(self) -> np.ndarray:
        """Which truths are misses."""
        missed = ~self.truth.is_crowd
        missed[self.pairs[0]] = False
        return missed

    @cached_property
    def counted(self) -> np.ndarray:
        """Which predictions are matched or false alarms."""
        return self.partners >= matching.UNMATCHED

    @cached_property
    def correct(self) -> np.ndarray:
        """Which predictions are matched to a truth of their own class."""
        correct = np.zeros(len(self.partners), bool)
        correct[self.pairs[1]] = np.equal(*self.pair_labels)
        return correct

    @cached_property
    def overlaps(self) -> dict[str, np.ndarray]:
        return box_quality.overlaps(self.truth.xyxy[self.pairs[0]], self.predictions.xyxy[self.pairs[1]])

    @cached_property
    def rankings(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each class, whether each of its counted predictions is correct, and its confidence."""
        assert self.predictions.scores is not None
        rows = np.flatnonzero(self.counted)
        labels = self.predictions.labels[rows]
        parts = np.split(rows[np.argsort(labels)], np.cumsum(np.bincount(labels, minlength=self.classes))[:-1])
        return [(self.correct[part], self.predictions.scores[part]) for part in parts[: self.classes]]

    @cached_property
    def class_auc(self) -> np.ndarray:
        return np.array([ranking.auc(*case) for case in self.rankings])

    @cached_property
    def evaluation(self) -> coco.Evaluation:
        return average_precision.evaluate(self.truth, self.predictions, self.classes, self.rules.max_detections)

    @cached_property
    def class_twelve(self) -> dict[str, np.ndarray]:
        return average_precision.per_class(self.evaluation)

    @cached_property
    def miss_curve(self) -> tuple[dict[str, np.ndarray], float]:
        assert self.predictions.scores is not None
        if not (truths := int(np.count_nonzero(~self.truth.is_crowd))):
            return {}, np.nan
        return average_precision.miss_curve(self.evaluation, self.predictions.scores, truths, len(self.truth.counts))

    def _counts(self) -> dict[str, Any]:
        truths, predictions = np.count_nonzero(~self.truth.is_crowd), np.count_nonzero(self.counted)
        matched, correct = len(self.pairs[0]), np.count_nonzero(self.correct)
        misses, alarms = truths - matched, predictions - matched
        rates = ratio(misses, truths), ratio(alarms, predictions), ratio(correct, predictions), ratio(correct, truths)
        f1 = ratio(2 * correct, truths + predictions)
        return dict(zip(GROUPS["matching"], (truths, predictions, matched, misses, alarms, *rates, f1), strict=True))

    def lacks(self, name: str) -> str | None:
        """What the input lacks for a metric, if anything."""
        if self.predictions.scores is None and name in GROUPS["roc"] + GROUPS["coco"] + GROUPS["miss_curve"]:
            return _NO_CONFIDENCES
        return _NO_SIZES if not self.in_pixels and name in _IN_PIXELS else None

    def _why_undefined(self, name: str) -> str:
        if name in ("false_alarm_rate", "detection_precision"):
            return "no prediction reaches min_confidence"
        if name in GROUPS["matching"] + GROUPS["miss_curve"] + GROUPS["coco"]:
            return "there are no truths" + " of that size" * (name in average_precision.BY_AREA)
        if not len(self.pairs[0]):
            return "no boxes were matched"
        return (
            "the pairs have only one class"
            if name == "pair_kappa"
            else "no class has both correct and wrong predictions"
        )

    def measure(self, names: Sequence[str]) -> Measures:
        computations: dict[str, Callable[[], dict[str, Any]]] = {
            "matching": self._counts,
            "classes": lambda: {
                f"pair_{name}": own for name, own in agreement(*self.pair_labels, self.classes).items()
            },
            "roc": lambda: {"auc": defined_mean(self.class_auc)},
            "overlap": lambda: {name: defined_mean(values) for name, values in self.overlaps.items()},
            "errors": lambda: box_quality.errors(self.truth.xyxy[self.pairs[0]], self.predictions.xyxy[self.pairs[1]]),
            "coco": lambda: {name: defined_mean(values) for name, values in self.class_twelve.items()},
            "miss_curve": lambda: {"log_average_miss_rate": self.miss_curve[1]},
        }
        measures, values = Measures(), dict[str, Any]()
        for group, members in GROUPS.items():
            if any(name in names and not self.lacks(name) for name in members):
                values |= computations[group]()
        for name in names:
            value = np.nan if self.lacks(name) else values[name]
            measures.add(name, value, self.lacks(name) or self._why_undefined(name) if np.isnan(value) else "")
        return measures
