"""Every metric of a detector's boxes against the truth. Each part is computed only if a chosen metric needs it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from assay.core.boxes import Boxes
from assay.core.errors import InputError, check_choice
from assay.core.instance_masks import Coded
from assay.metrics import average_precision, box_quality, ranking
from assay.metrics.average_precision import Sides
from assay.metrics.classification import agreement
from assay.metrics.detection_errors import KINDS, Errors
from assay.metrics.intervals import Recomputed, Statistic
from assay.metrics.measures import Measures
from assay.metrics.operating_points import FROC_RATES, OperatingPoints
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
    "masks": tuple(f"mask_{name}" for name in average_precision.TWELVE),
    "voc": average_precision.VOC,
    "threshold": ("best_f1", "best_confidence"),
    "miss_curve": ("log_average_miss_rate", "froc"),
    "causes": (*(f"{kind}_errors" for kind in KINDS), *(f"{kind}_gain" for kind in KINDS)),
}
RANKED = tuple(name for group in ("coco", "masks") for name in GROUPS[group])
_WITH_CONFIDENCES = {name for group in list(GROUPS)[5:] for name in GROUPS[group]} | {"auc"}
METRICS = tuple(name for group in GROUPS.values() for name in group)
_IN_PIXELS = {*box_quality.OVERLAPS[2:], *box_quality.ERRORS, *average_precision.BY_AREA, *average_precision.VOC}
_NO_SIZES = "the boxes are normalised and the images' sizes are not known; give --images or --image-size"
_NO_CONFIDENCES = "the predictions have no confidences"

PairedMasks = Callable[[], tuple[Coded, Coded]] | str
"""Gives the truth's and the predictions' masks when they are wanted; or else it says why there are none."""


def iou_in(name: str) -> float | None:
    """0.3 for ``ap30``, and None for any metric that has a name of its own."""
    found = re.fullmatch(r"ap([1-9]\d?)", name)
    return int(found[1]) / 100 if found and name not in METRICS else None


def chosen_metrics(selection: str | Sequence[str] | None, has_masks: bool = True) -> tuple[str, ...]:
    """Names of metrics and of groups, as metrics in their usual order. ``all`` has mask AP only if there are masks."""
    names = [selection] if isinstance(selection, str) else list(selection or ["all"])
    for name in names:
        if not iou_in(name):
            check_choice("metric", name, (*GROUPS, *METRICS, "all"))
    groups = GROUPS | {"all": tuple(name for name in METRICS if has_masks or name not in GROUPS["masks"])}
    wanted = {metric for name in names for metric in groups.get(name, (name,))}
    return tuple(name for name in (*METRICS, *sorted(filter(iou_in, wanted))) if name in wanted)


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

    def check_scale(self, scores: np.ndarray | None) -> None:
        """Refuse the default `min_confidence`, which is a probability, for confidences that are on another scale."""
        highest = 0 if scores is None else scores.max(initial=0)
        if highest > 1.01 and self.min_confidence == Rules.min_confidence:
            raise InputError(
                f"The confidences reach {highest:g}, but the default min_confidence of {self.min_confidence} is a "
                "probability. Give a threshold on their own scale, such as --min-confidence 25 (min_confidence=25) "
                "for percentages."
            )


@dataclass
class Comparison:
    """Truth and predictions for the same images, with labels below `classes`. `device` is a GPU to match on."""

    truth: Boxes
    predictions: Boxes
    classes: int
    rules: Rules
    in_pixels: bool = True
    device: Any = None
    masks: PairedMasks = "the predictions have no masks"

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
        return [(self.correct[part], self.predictions.scores[part]) for part in self._by_class(self.counted)]

    def _by_class(self, chosen: np.ndarray) -> list[np.ndarray]:
        """For each class, the rows of its `chosen` predictions."""
        labels = self.predictions.labels[rows := np.flatnonzero(chosen)]
        order = np.argsort(labels.astype(np.min_scalar_type(self.classes)), kind="stable")  # Short keys sort by radix.
        return np.split(rows[order], np.cumsum(np.bincount(labels, minlength=self.classes))[:-1])[: self.classes]

    @cached_property
    def class_auc(self) -> np.ndarray:
        return np.array([ranking.auc(*case) for case in self.rankings])

    @cached_property
    def sides(self) -> Sides:
        return Sides.of_boxes(self.truth, self.predictions)

    @cached_property
    def evaluation(self) -> coco.Evaluation:
        return self.sides.evaluate(self.classes, self.rules.max_detections)

    def _at_iou(self, name: str) -> coco.Evaluation:
        return self.sides.evaluate(self.classes, self.rules.max_detections, np.array([iou_in(name)]))

    @cached_property
    def class_twelve(self) -> dict[str, np.ndarray]:
        return average_precision.per_class(self.evaluation)

    @cached_property
    def _on_masks(self) -> tuple[Sides, coco.Evaluation]:
        assert callable(self.masks)
        sides = Sides.of_masks(self.truth, self.predictions, self.masks())
        return sides, sides.evaluate(self.classes, self.rules.max_detections)

    @cached_property
    def class_masks(self) -> dict[str, np.ndarray]:
        return {f"mask_{name}": own for name, own in average_precision.per_class(self._on_masks[1]).items()}

    @cached_property
    def class_voc(self) -> dict[str, np.ndarray]:
        return average_precision.voc(self.truth, self.predictions, self.classes)

    @cached_property
    def errors(self) -> Errors:
        return Errors.of(self.sides, self.evaluation)

    @cached_property
    def gains(self) -> np.ndarray:
        return self.errors.gains(self.sides, self.evaluation)

    def _points(self, rows: np.ndarray, truths: int) -> OperatingPoints:
        scores, is_right = self.sides.detections.scores[rows], (self.evaluation.hits[rows] & 1) == 1
        return OperatingPoints(np.sort(scores[is_right]), np.sort(scores[~is_right]), truths, len(self.truth.counts))

    @cached_property
    def points(self) -> OperatingPoints:
        return self._points(self.evaluation.counted, int(np.count_nonzero(~self.truth.is_crowd)))

    def class_points(self) -> list[OperatingPoints]:
        truths = np.bincount(self.truth.labels[~self.truth.is_crowd], minlength=self.classes).tolist()
        return list(map(self._points, self._by_class(self.evaluation.counted), truths))

    def of_images(self, images: np.ndarray) -> "Comparison":
        """The same comparison on some of the images, which may repeat."""
        sides, masks = [own.of_images(images) for own in (self.truth, self.predictions)], self.masks
        if callable(whole := self.masks):
            rows = [own.rows_of(images) for own in (self.truth, self.predictions)]
            masks = lambda: (whole()[0].take(rows[0]), whole()[1].take(rows[1]))  # noqa: E731
        return Comparison(sides[0], sides[1], self.classes, self.rules, self.in_pixels, masks=masks)

    def statistic(self, name: str, units: np.ndarray) -> Statistic:
        """A metric under the resampling of `units`, of which each image has one."""
        if name in RANKED and not self.lacks(name):
            evaluated = self._on_masks if name in GROUPS["masks"] else (self.sides, self.evaluation)
            return average_precision.statistic(name.removeprefix("mask_"), *evaluated, units)
        if iou_in(name):
            return average_precision.statistic("ap", self.sides, self._at_iou(name), units)
        order = np.argsort(units, kind="stable")

        def drawn(weights: np.ndarray) -> float:
            return self.of_images(np.repeat(order, weights[units[order]].astype(int))).measure([name]).values[name]

        return Recomputed(lambda weights: np.array(list(map(drawn, weights))))

    def _counts(self) -> dict[str, Any]:
        truths, predictions = np.count_nonzero(~self.truth.is_crowd), np.count_nonzero(self.counted)
        matched, correct = len(self.pairs[0]), np.count_nonzero(self.correct)
        misses, alarms = truths - matched, predictions - matched
        rates = ratio(misses, truths), ratio(alarms, predictions), ratio(correct, predictions), ratio(correct, truths)
        f1 = ratio(2 * correct, truths + predictions)
        return dict(zip(GROUPS["matching"], (truths, predictions, matched, misses, alarms, *rates, f1), strict=True))

    def lacks(self, name: str) -> str | None:
        """What the input lacks for a metric, if anything."""
        if self.predictions.scores is None and (name in _WITH_CONFIDENCES or iou_in(name)):
            return _NO_CONFIDENCES
        if isinstance(self.masks, str) and name in GROUPS["masks"]:
            return self.masks
        return _NO_SIZES if not self.in_pixels and name in _IN_PIXELS else None

    def _why_undefined(self, name: str) -> str:
        if name in ("false_alarm_rate", "detection_precision"):
            return "no prediction reaches min_confidence"
        if name == "best_confidence":
            return "no prediction is right"
        if name != "auc" and (name in (*GROUPS["matching"], *_WITH_CONFIDENCES) or iou_in(name)):
            return "there are no truths" + " of that size" * name.endswith(average_precision.BY_AREA)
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
            "masks": lambda: {name: defined_mean(values) for name, values in self.class_masks.items()},
            "voc": lambda: {name: defined_mean(values) for name, values in self.class_voc.items()},
            "threshold": lambda: dict(zip(GROUPS["threshold"], self.points.best(), strict=True)),
            "miss_curve": lambda: {
                "log_average_miss_rate": self.points.log_average_miss_rate(),
                "froc": self.points.sensitivity(FROC_RATES).mean(),
            },
            "causes": lambda: dict(zip(GROUPS["causes"], (*self.errors.counts(), *self.gains), strict=True)),
        }
        measures, values = Measures(), dict[str, Any]()
        for group, members in GROUPS.items():
            if any(name in names and not self.lacks(name) for name in members):
                values |= computations[group]()
        for name in names:
            if iou_in(name) and not self.lacks(name):
                values[name] = defined_mean(self._at_iou(name).precision[:, 0, 0].mean(axis=1))
            value = np.nan if self.lacks(name) else values[name]
            measures.add(name, value, self.lacks(name) or self._why_undefined(name) if np.isnan(value) else "")
        return measures
