"""Metrics of several yes-or-no answers for each sample."""

from dataclasses import dataclass

import numpy as np

from assay.metrics import ranking
from assay.metrics.classification import RATES, class_rate, defined_mean, ratio
from assay.metrics.intervals import Mean, Statistic

METRICS = ("accuracy", "label_accuracy", *RATES, "sensitivity", "specificity", "auc")


def _rates(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From true positives, false negatives, false positives and true negatives along the first axis."""
    hits, misses, alarms, rejections = counts
    rates = {name: class_rate(name, hits, hits + misses, hits + alarms) for name in RATES}
    return rates | {"sensitivity": rates["recall"], "specificity": ratio(rejections, rejections + alarms)}


def _overall(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Means over the classes that have any label, on the last axis. As in scikit-learn, an undefined term is 0."""
    classes = np.count_nonzero(counts.sum(axis=0), axis=-1)
    means = {name: ratio(np.nansum(rates, axis=-1), classes) for name, rates in _rates(counts).items()}
    return means | {"label_accuracy": ratio((counts[0] + counts[3]).sum(axis=-1), counts.sum(axis=(0, -1)))}


@dataclass(frozen=True)
class Answers:
    """(samples, classes) `truth` of 1, 0 or -1 for unknown, and `margins`, which are above 0 for a yes."""

    truth: np.ndarray
    margins: np.ndarray

    def _outcomes(self) -> np.ndarray:
        return np.array(
            [(self.truth == fact) & ((self.margins > 0) == call) for fact in (1, 0) for call in (True, False)]
        )

    def _right(self) -> np.ndarray:
        return np.asarray(~self._outcomes()[1:3].any(axis=(0, 2)))

    def _cases(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        columns = zip(self.truth.T, self.margins.T, self.truth.T >= 0, strict=True)
        return [(truth[known] == 1, margins[known], known) for truth, margins, known in columns]

    def by_class(self) -> dict[str, np.ndarray]:
        counts = self._outcomes().sum(axis=1)
        rates = {name: values for name, values in _rates(counts).items() if name != "sensitivity"}
        areas = np.array([ranking.auc(positive, margins) for positive, margins, _ in self._cases()])
        return {"samples": counts[0] + counts[1], "predicted": counts[0] + counts[2], **rates, "auc": areas}

    def overall(self) -> dict[str, np.ndarray]:
        values = _overall(self._outcomes().sum(axis=1))
        return values | {"accuracy": self._right().mean(), "auc": defined_mean(self.by_class()["auc"])}

    def resampled(self, metric: str, units: np.ndarray) -> Statistic:
        if metric == "accuracy":
            return Mean(self._right(), units)
        if metric == "auc":
            return ranking.resampled_auc(
                (positive, margins, units[known]) for positive, margins, known in self._cases()
            )
        counts = np.zeros((4, units.max() + 1, self.truth.shape[1]))
        np.add.at(counts.swapaxes(0, 1), units, self._outcomes().swapaxes(0, 1))
        return lambda weights: _overall(weights @ counts)[metric]
