"""How well scores separate positives from negatives."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from assay.metrics.intervals import Statistic
from assay.metrics.proportions import Estimates, ratio

_CELLS = 2**20
_CURVE_STEPS = 100


def log_odds(logits: np.ndarray, classes: Sequence[int]) -> Iterator[np.ndarray]:
    """For each of `classes`, every sample's log(p / (1 - p)) in float64. Unlike p, it does not saturate."""
    top = np.empty(len(logits), np.int64)
    rest = np.empty(len(logits))  # The log-sum-exp of each row without its largest logit.
    step = max(1, _CELLS // logits.shape[1])
    for at in range(0, len(logits), step):
        block = logits[at : at + step].astype(np.float64)
        top[at : at + step] = block.argmax(axis=1)  # Of the whole, NumPy would make a copy if it is read-only.
        block[np.arange(len(block)), top[at : at + step]] = -np.inf
        second = block.max(axis=1)
        rest[at : at + step] = second + np.log(np.exp(block - second[:, None]).sum(axis=1))
    total = np.logaddexp(rest, logits[np.arange(len(logits)), top])
    for label in classes:
        own = logits[:, label].astype(np.float64)
        share = np.exp(np.where(top == label, -np.inf, own - total))
        yield np.where(top == label, own - rest, own - total - np.log1p(-share))


def auc(positive: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a positive outscores a negative, ties counting half."""
    negatives, positives = np.sort(scores[~positive]), scores[positive]
    beaten = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
    return float(ratio(beaten / 2, len(negatives) * len(positives)))


def roc(positive: np.ndarray, scores: np.ndarray, most: int) -> dict[str, np.ndarray]:
    """Up to `most` points of the ROC curve after (0, 0), evenly spread over the distinct scores."""
    levels = np.unique(scores)[::-1]
    levels = np.append(np.inf, levels[np.unique(np.linspace(0, len(levels) - 1, most).round().astype(int))])
    false, true = (
        1 - np.searchsorted(own, levels) / len(own) for own in (np.sort(scores[~positive]), np.sort(scores[positive]))
    )
    return {"confidence": levels, "false_positive_rate": false, "true_positive_rate": true}


@dataclass(frozen=True)
class Ranking:
    """One class against the rest: which samples belong to it, how they score, and each one's unit."""

    positive: np.ndarray
    scores: np.ndarray
    units: np.ndarray

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        return np.sort(self.scores[self.positive]), np.sort(self.scores[~self.positive])

    def _below(self, side: int, scores: np.ndarray) -> np.ndarray:
        """The share of the positives (0) or the negatives (1) below each score, with ties counting half."""
        others = self._sorted[side]
        return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / (2 * len(others))

    def auc(self) -> tuple[float, float, float]:
        """A row of `Estimates`. The variance is DeLong's, summed within units as by Obuchowski (1997)."""
        if not all(map(len, self._sorted)):
            return np.nan, np.nan, 0
        shares = self._below(1, self.scores[self.positive]), 1 - self._below(0, self.scores[~self.positive])
        area, influence, counts = shares[0].mean(), np.zeros(self.units.max() + 1), []
        for own, units in zip(shares, (self.units[self.positive], self.units[~self.positive]), strict=True):
            counts.append(count := len(units) ** 2 / np.square(np.bincount(units)).sum())
            influence += (
                np.bincount(units, own - area, len(influence)) * np.sqrt(count / max(count - 1, 0.5)) / len(own)
            )
        return area, float(influence @ influence), min(counts)

    def sensitivity_at(self, specificity: float) -> float:
        """The highest that any threshold with at least that specificity gives."""
        positives, negatives = self._sorted
        if not (len(positives) and len(negatives)):
            return np.nan
        return float(np.mean(positives > negatives[max(0, math.ceil(specificity * len(negatives) - 1e-9) - 1)]))

    def curve(self) -> dict[str, np.ndarray]:
        """The corners of the ROC curve, with their precision. A sample is called positive from the `threshold` up."""
        positives, negatives = self._sorted
        levels = np.unique(positives)
        levels = levels[np.unique(np.linspace(0, len(levels) - 1, _CURVE_STEPS).round().astype(int))]
        above = np.minimum(*(np.append(own, np.inf)[own.searchsorted(levels, "right")] for own in self._sorted))
        levels = np.unique(np.concatenate([levels, above, [-np.inf, np.inf]]))[::-1]
        true, false = (len(own) - own.searchsorted(levels) for own in (positives, negatives))
        rates = {"false_positive_rate": false / len(negatives), "true_positive_rate": true / len(positives)}
        return {"threshold": levels, **rates, "precision": ratio(true, true + false)}


class MeanAuc(Statistic):
    """The mean AUC of the classes that have one. A draw that leaves a class without both kinds keeps its value."""

    def __init__(self, rankings: Iterable[Ranking]) -> None:
        self._orders, rows = [], []
        for own in rankings:
            if not np.isnan((row := own.auc())[0]):
                # Ties count half: the mean of putting their negatives first and of putting them last.
                orders = [np.argsort(own.scores)]
                if (own.scores[orders[0]][1:] == own.scores[orders[0]][:-1]).any():
                    orders = [np.lexsort((kind, own.scores)) for kind in (own.positive, ~own.positive)]
                self._orders.append([(own.units[order].astype(np.int32), own.positive[order]) for order in orders])
                rows.append(row)
        self._estimates = Estimates(*np.reshape(rows, (-1, 3)).T)

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        from assay_kernels.ranked_pairs import ranked_pairs

        by_unit, total = weights.T.astype(np.float32, order="C"), np.zeros(len(weights))
        for orders, area in zip(self._orders, self._estimates.values, strict=True):
            won, pairs = np.sum([ranked_pairs(*order, by_unit) for order in orders], axis=0)
            total += np.nan_to_num(ratio(won, pairs), nan=area)
        return ratio(total, len(self._orders))

    def terms(self, draws: np.ndarray, units: int) -> Estimates:
        return self._estimates


@dataclass(frozen=True)
class SensitivityAt(Statistic):
    """The mean over classes of `Ranking.sensitivity_at`. Each draw finds its own thresholds."""

    rankings: Sequence[Ranking]
    specificity: float

    def _of(self, own: Ranking, weights: np.ndarray) -> np.ndarray:
        order = np.argsort(own.scores[~own.positive])
        levels, units = own.scores[~own.positive][order], own.units[~own.positive][order]
        passed, hits = weights[:, units].cumsum(axis=1), weights[:, own.units[own.positive]]
        thresholds = levels[(passed >= self.specificity * passed[:, -1:] - 1e-9).argmax(axis=1)]
        found = ratio((hits * (own.scores[own.positive] > thresholds[:, None])).sum(axis=1), hits.sum(axis=1))
        return np.where(np.isnan(found) | (passed[:, -1] == 0), own.sensitivity_at(self.specificity), found)

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        usable = [own for own in self.rankings if not np.isnan(own.sensitivity_at(self.specificity))]
        blocks = np.array_split(weights, min(len(weights), 1 + len(weights) * len(self.rankings[0].scores) // 2**22))
        total = sum(np.concatenate([self._of(own, block) for block in blocks]) for own in usable)
        return ratio(total + np.zeros(len(weights)), len(usable))

    def terms(self, draws: np.ndarray, units: int) -> Estimates:
        """The bootstrap understates how much a threshold in the tail of the scores varies."""
        values, variances, _ = super().terms(draws, units)
        return Estimates(values, 1.5 * variances, np.array([min(own.auc()[2] or units for own in self.rankings)]))
