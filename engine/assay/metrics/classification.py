"""Metrics from true and predicted classes. A prediction of -1 is wrong, and belongs to no class."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from assay.metrics.intervals import Rates
from assay.metrics.proportions import defined_mean, ratio

RATES = ("precision", "recall", "f1")
ALL_RATES = (*RATES, "sensitivity", "specificity", "npv")
FEW_CLASSES = 20
"""With no more classes, one that is never predicted is so by the model's nature, and each is worth a line."""


def class_counts(truth: np.ndarray, predicted: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per class: right predictions, true members, and predictions."""
    hits, members, calls = (
        np.bincount(labels, minlength=classes)
        for labels in (truth[truth == predicted], truth, predicted[predicted >= 0])
    )
    return hits, members, calls


def class_rate(name: str, hits: Any, members: Any, calls: Any, known: Any = None) -> np.ndarray:
    """One of `ALL_RATES` for each class against the rest. `known` counts the samples, for the rates of negatives."""
    if name in ("specificity", "npv"):
        return ratio(known - members - calls + hits, known - (members if name == "specificity" else calls))
    return ratio(hits, {"precision": calls, "f1": (members + calls) / 2}.get(name, members))


def overall_rate(
    name: str, hits: np.ndarray, members: np.ndarray, calls: np.ndarray, positive: int | None
) -> np.ndarray:
    """The positive class's rate; without one, the macro average.

    As in scikit-learn, the average covers the classes that occur or are predicted, and counts an undefined term as 0.
    """
    rates, seen = class_rate(name, hits, members, calls, members.sum()), members + calls > 0
    return ratio(np.nansum(rates[seen]), seen.sum()) if positive is None else rates[positive]


class Tallies(NamedTuple):
    """(units, classes) counts of right predictions, true members and predictions, which may be sparse.

    `known` counts each unit's samples; or for each class, those whose label is known.
    """

    hits: Any
    members: Any
    calls: Any
    known: np.ndarray

    @classmethod
    def of(cls, truth: np.ndarray, predicted: np.ndarray, classes: int, units: np.ndarray) -> "Tallies":
        def tally(labels: np.ndarray, counted: np.ndarray) -> Any:
            shape, places = (units.max() + 1, classes), (units[counted], labels[counted])
            if classes <= 2:
                return np.bincount(np.ravel_multi_index(places, shape), minlength=np.prod(shape)).reshape(shape) * 1.0
            from scipy import sparse

            return sparse.csr_array((np.ones(counted.sum()), places), shape)

        counts = tally(truth, truth == predicted), tally(truth, truth >= 0), tally(predicted, predicted >= 0)
        return cls(*counts, np.bincount(units).astype(np.float64))

    def rates(self, name: str) -> Rates:
        hits, members, calls, known = self
        if name in ("specificity", "npv"):
            given, other = (members, calls) if name == "specificity" else (calls, members)
            if known.ndim == 1:
                return Rates(other - hits, given, known)
            return Rates(known - members - calls + hits, known - given)
        return Rates(hits, {"precision": calls, "f1": (members + calls) / 2}.get(name, members))

    def macro(self, name: str, classes: np.ndarray) -> Rates:
        is_never_given = (self.calls.sum(axis=0) == 0) & (2 < len(classes) <= FEW_CLASSES)
        certain = is_never_given & (name in ("recall", "sensitivity", "f1"))
        return replace(self.rates(name), certain=certain).of_classes(classes)


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Counts with truth in rows and prediction in columns, over the sorted `classes`."""
    cells = np.searchsorted(classes, truth) * len(classes) + np.searchsorted(classes, predicted)
    return np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), len(classes))


def agreement(truth: np.ndarray, predicted: np.ndarray, classes: int) -> dict[str, float]:
    """Accuracy; macro precision, recall, F1 and Jaccard; Cohen's kappa; and the Hamming distance."""
    hits, members, calls = class_counts(truth, predicted, classes)
    accuracy, chance = ratio(hits.sum(), len(truth)), ratio(members @ calls, len(truth) ** 2)
    values = {
        "accuracy": accuracy,
        **{name: overall_rate(name, hits, members, calls, None) for name in RATES},
        "kappa": ratio(accuracy - chance, 1 - chance),
        "hamming": 1 - accuracy,
        "jaccard": defined_mean(ratio(hits, members + calls - hits)),
    }
    return {name: float(value) for name, value in values.items()}
