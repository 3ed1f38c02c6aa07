"""COCO's twelve numbers, their resampling, and VOC's AP."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from assay.core.boxes import Boxes
from assay.core.instance_masks import Coded
from assay.metrics.intervals import Rates, Statistic
from assay.metrics.proportions import defined_mean
from assay_kernels import coco
from assay_kernels.run_lengths import NO_MASKS, Masks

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
VOC = ("voc_ap", "voc07_ap")
_INCLUSIVE = np.array([0, 0, 1, 1])


class Sides(NamedTuple):
    """Truths and detections as the kernels take them, with their masks if it is those that are compared."""

    truths: coco.Truths
    detections: coco.Detections
    masks: tuple[Masks, Masks] = NO_MASKS, NO_MASKS

    @classmethod
    def of_boxes(cls, truth: Boxes, found: Boxes) -> "Sides":
        assert found.scores is not None
        return cls(
            coco.Truths(truth.xyxy, truth.offsets, truth.labels, truth.sizes(), truth.stated_sizes(), truth.is_crowd),
            coco.Detections(found.xyxy, found.offsets, found.labels, found.sizes(), found.scores, found.stated_sizes()),
        )

    @classmethod
    def of_masks(cls, truth: Boxes, found: Boxes, masks: tuple[Coded, Coded]) -> "Sides":
        """An object's size is what its file states, as for pycocotools, and else its mask's area."""
        (truths, detections, _), (first, second) = cls.of_boxes(truth, found), masks
        return cls(
            truths._replace(
                boxes=first.boxes, box_areas=first.areas, areas=first.areas if truth.areas is None else truth.areas
            ),
            detections._replace(
                boxes=second.boxes, box_areas=second.areas, areas=second.areas if found.areas is None else found.areas
            ),
            (first.masks, second.masks),
        )

    def evaluate(self, classes: int, most: int, thresholds: np.ndarray = coco.THRESHOLDS) -> coco.Evaluation:
        return coco.evaluate(self.truths, self.detections, classes, most, thresholds, self.masks)


@dataclass(frozen=True)
class MeanAp(Statistic):
    """Every draw has the same classes: one that a draw lacks keeps its value."""

    by_class: coco.WeightedAp
    values: np.ndarray

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        drawn = self.by_class(weights)
        return defined_mean(np.where(np.isnan(drawn), self.values, drawn).T)

    def optimism(self, draws: np.ndarray) -> float:
        """AP runs high where a class has few objects. In simulations, the draws show about a third of that."""
        return max(0.0, 2.5 * float(np.nanmean(draws) - defined_mean(self.values)))


def statistic(name: str, sides: Sides, evaluation: coco.Evaluation, units: np.ndarray) -> Statistic:
    """One of the twelve under resampling, by weighting the matches that are there. `units` has each image's.

    For an evaluation at a single IoU, the name is ``ap``.
    """
    (truths, found, _), (classes, _, levels, _) = sides, evaluation.precision.shape
    size = ("", "small", "medium", "large").index(name.partition("_")[2])
    bits = size * levels + np.array({"ap50": [0], "ap75": [5]}.get(name, range(levels)))[:, None]
    (least, most), candidates = coco.AREAS[size], evaluation.ranking.candidates
    counts = ~truths.crowd & (truths.areas >= least) & (truths.areas <= most)
    truth_units, own_units = (np.repeat(units, np.diff(side.offsets)) for side in (truths, found))
    hits, ignored = ((column[candidates] >> bits) & 1 for column in (evaluation.hits, evaluation.ignored))
    if name.startswith("ar"):
        from scipy import sparse

        shares = hits.mean(axis=0) * (evaluation.ranks[candidates] < {"ar1": 1, "ar10": 10}.get(name, np.inf))
        sums = (shares, (own_units[candidates], found.labels[candidates])), (1.0 * counts, (truth_units, truths.labels))
        top, bottom = (sparse.csc_array(own, (units.max() + 1, classes)) for own in sums)
        return Rates(top, bottom).of_classes(np.unique(truths.labels[counts]) if counts.any() else [0])
    alarms = evaluation.kept & (found.areas >= least) & (found.areas <= most)
    outcomes = hits + 2 * (alarms[candidates] & (hits + ignored == 0))
    alarms[candidates] = False
    by_class = coco.WeightedAp(
        evaluation.ranking, outcomes, alarms, own_units, truths.labels[counts], truth_units[counts]
    )
    return MeanAp(by_class, by_class(np.ones((1, units.max() + 1)))[0])


def voc(truth: Boxes, found: Boxes, classes: int) -> dict[str, np.ndarray]:
    """Each class's AP as VOC's own code takes it: under the whole curve, and at 2007's eleven points.

    A box covers both of its corners' pixels. A detection whose nearest truth is taken already is a false alarm.
    """
    truths, detections, _ = Sides.of_boxes(*(replace(own, xyxy=own.xyxy + _INCLUSIVE) for own in (truth, found)))
    (nearest, _), (ious, _) = coco.nearest(truths, detections, np.zeros_like(truths.crowd))
    candidates, starts, gaps = coco.rank(detections.labels, detections.scores, np.flatnonzero(ious >= 0.5), classes)
    counts, is_right = ~truths.crowd[nearest[candidates]], np.zeros(len(candidates), bool)
    is_right[np.unique(nearest[candidates], return_index=True)[1]] = True
    alarms = np.bincount(gaps[ious < 0.5], minlength=len(candidates) + classes)
    totals, values = np.bincount(truths.labels[~truths.crowd], minlength=classes), np.full((2, classes), np.nan)
    for label in np.flatnonzero(totals).tolist():
        own = slice(*starts[label : label + 2])
        calls = np.cumsum(alarms[label:][own] + counts[own])[(is_right & counts)[own]]
        rights = np.arange(1, len(calls) + 1)
        envelope = np.append(np.maximum.accumulate((rights / calls)[::-1])[::-1], 0)
        eleven = envelope[np.searchsorted(10 * rights, np.arange(11) * totals[label])]
        values[:, label] = envelope.sum() / totals[label], eleven.mean()
    return dict(zip(VOC, values, strict=True))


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
