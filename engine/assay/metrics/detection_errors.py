"""Why a detector loses AP50: six kinds of error, after TIDE (Bolya et al., 2020)."""

from typing import NamedTuple

import numpy as np

from assay.metrics.average_precision import Sides
from assay.metrics.proportions import defined_mean
from assay_kernels import coco

KINDS = ("class", "location", "both", "duplicate", "background", "missed")
CLASS, LOCATION, BOTH, DUPLICATE, BACKGROUND, MISSED, NONE = range(7)
_FOREGROUND, _BACKGROUND = 0.5, 0.1


class Errors(NamedTuple):
    """Each detection's and each truth's kind of error, or `NONE`.

    A truth that no detection takes has the kind of the most confident one that would if it were mended. `menders` are
    those detections, and `mended` their truths.
    """

    of_detections: np.ndarray
    of_truths: np.ndarray
    menders: np.ndarray
    mended: np.ndarray

    @classmethod
    def of(cls, sides: Sides, evaluation: coco.Evaluation) -> "Errors":
        truths, found, _ = sides
        rows, (own, other) = coco.nearest(truths, found, truths.crowd)
        rules = {
            NONE: evaluation.found | ~evaluation.counted,
            LOCATION: (own >= _BACKGROUND) & (own <= _FOREGROUND),
            CLASS: other >= _FOREGROUND,
            DUPLICATE: own >= _FOREGROUND,
            BACKGROUND: np.maximum(own, other) <= _BACKGROUND,
        }
        kinds = np.select(list(rules.values()), np.array(list(rules), np.int8), np.int8(BOTH))
        of_truths = np.where(truths.crowd, NONE, MISSED)
        of_truths[evaluation.partners[evaluation.found]] = NONE
        near = np.flatnonzero(kinds <= LOCATION)
        near = near[of_truths[rows[1 - kinds[near], near]] == MISSED]
        near = near[np.argsort(-found.scores[near], kind="stable")]
        mended, first = np.unique(rows[1 - kinds[near], near], return_index=True)
        of_truths[mended] = kinds[near[first]]
        return cls(kinds, of_truths, near[first], mended)

    def counts(self) -> np.ndarray:
        counts = np.bincount(self.of_detections, minlength=NONE)[:NONE]
        counts[MISSED] = np.count_nonzero(self.of_truths == MISSED)
        return counts

    def gains(self, sides: Sides, evaluation: coco.Evaluation) -> np.ndarray:
        """The AP50 that mending each kind alone would add. Its errors go, and its menders come back as right."""
        (truths, found, _), added = sides, len(self.menders)
        labels = np.append(found.labels, truths.labels[self.mended])
        is_right = np.append(evaluation.found, np.ones(added, bool))
        classes, scores = len(evaluation.precision), np.append(found.scores, found.scores[self.menders])
        ranking = coco.rank(labels, scores, np.flatnonzero(is_right), classes)
        # The kinds serve as units, with two more for the menders.
        units = np.append(self.of_detections, NONE + 1 + self.of_detections[self.menders])
        weights = np.hstack([1 - np.eye(NONE + 1), np.eye(NONE + 1, 2)])
        weights[NONE, NONE] = 1
        truth_units = np.where(self.of_truths == MISSED, MISSED, NONE)[~truths.crowd]
        outcomes = np.ones((1, len(ranking.candidates)))
        by_class = coco.WeightedAp(ranking, outcomes, units < NONE, units, truths.labels[~truths.crowd], truth_units)
        values = defined_mean(by_class(weights).T)
        # If every truth was missed, then mending that leaves nothing to be wrong about.
        return np.maximum(np.nan_to_num(values[:NONE], nan=1) - values[NONE], 0)
