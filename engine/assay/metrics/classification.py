"""Metrics from true and predicted classes. A prediction of -1 is wrong, and belongs to no class."""

from typing import Any

import numpy as np

from assay.metrics.intervals import Statistic

RATES = ("precision", "recall", "f1")
ALL_RATES = (*RATES, "sensitivity", "specificity")


def ratio(top: Any, bottom: Any) -> np.ndarray:
    """top / bottom, NaN where `bottom` is 0."""
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=np.not_equal(bottom, 0))


def defined_mean(values: np.ndarray) -> np.ndarray:
    """The mean along the first axis of the values that are not NaN."""
    return ratio(np.nansum(values, axis=0), np.count_nonzero(~np.isnan(values), axis=0))


def class_counts(truth: np.ndarray, predicted: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per class: right predictions, true members, and predictions."""
    hits, members, calls = (
        np.bincount(labels, minlength=classes)
        for labels in (truth[truth == predicted], truth, predicted[predicted >= 0])
    )
    return hits, members, calls


def class_rate(name: str, hits: np.ndarray, members: np.ndarray, calls: np.ndarray) -> np.ndarray:
    """Precision, recall or F1 for each class."""
    return ratio(hits, {"precision": calls, "recall": members, "f1": (members + calls) / 2}[name])


def overall_rate(
    name: str, hits: np.ndarray, members: np.ndarray, calls: np.ndarray, positive: int | None
) -> np.ndarray:
    """The positive class's rate; without one, the macro average over the last axis.

    As in scikit-learn, the average covers the classes that occur or are predicted, and counts an undefined term as 0.
    """
    if name == "specificity" and positive is not None:
        return ratio(hits, members)[..., 1 - positive]
    if name == "specificity":
        others = members.sum(axis=-1, keepdims=True) - members
        rates = np.where(members + calls, ratio(others - calls + hits, others), np.nan)
    else:
        rates = class_rate("recall" if name == "sensitivity" else name, hits, members, calls)
    if positive is not None:
        return rates[..., positive]
    return ratio(np.nansum(rates, axis=-1), np.count_nonzero(members + calls, axis=-1))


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


def resampled_rate(
    name: str, truth: np.ndarray, predicted: np.ndarray, classes: int, positive: int | None, units: np.ndarray
) -> Statistic:
    from scipy import sparse

    if positive is None:  # Classes that are never seen count nowhere, and there may be thousands of them.
        seen = np.union1d(truth, predicted[predicted >= 0])
        truth, predicted, classes = (
            seen.searchsorted(truth),
            np.where(predicted < 0, -1, seen.searchsorted(predicted)),
            len(seen),
        )

    def tally(labels: np.ndarray, counted: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((np.ones(counted.sum()), (units[counted], labels[counted])), (units.max() + 1, classes))

    hits, members, calls = tally(truth, truth == predicted), tally(truth, truth >= 0), tally(predicted, predicted >= 0)

    def statistic(weights: np.ndarray) -> np.ndarray:
        blocks = np.array_split(weights, min(len(weights), 1 + len(weights) * classes // 2**20))
        return np.concatenate([overall_rate(name, own @ hits, own @ members, own @ calls, positive) for own in blocks])

    return statistic
