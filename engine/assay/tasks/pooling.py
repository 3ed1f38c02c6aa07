"""Scoring by group: one answer for each patient, from those for the slices."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from assay.core.errors import InputError, listing
from assay.data.sources.base import Source

RULES = ("mean", "max")


def _reduced(operation: np.ufunc, values: np.ndarray, units: np.ndarray) -> np.ndarray:
    order = np.argsort(units, kind="stable")
    with np.errstate(invalid="ignore"):  # A non-finite slice makes its group's answer non-finite.
        return operation.reduceat(values[order], np.flatnonzero(np.diff(units[order], prepend=-1)))


def first_samples(records: pa.Table, units: np.ndarray) -> np.ndarray:
    return _reduced(np.minimum, records["sample"].to_numpy(), units)


def pooled_log_chances(log_chances: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The logarithm of each group's mean probability, for each class."""
    return _reduced(np.logaddexp, log_chances, units) - np.log(np.bincount(units))[:, None]


def pooled_log_odds(log_odds: np.ndarray, units: np.ndarray, rule: str) -> np.ndarray:
    """For yes-or-no answers: the log-odds of each group's mean or greatest probability."""
    if rule == "max":
        return _reduced(np.maximum, log_odds, units)
    with np.errstate(invalid="ignore"):
        yes, no = (pooled_log_chances(-np.logaddexp(0, sign * log_odds), units) for sign in (-1, 1))
    return yes - no


def group_labels(labels: np.ndarray, units: np.ndarray, rule: str, groups: np.ndarray | None = None) -> np.ndarray:
    """Each group's label. Under "max" the labels are yes-or-no, and one yes makes the group's.

    `groups` has each sample's group as a message may name it.
    """
    highest = _reduced(np.maximum, labels, units)
    if rule == "mean" and (mixed := (highest != _reduced(np.minimum, labels, units)).reshape(len(highest), -1)).any():
        names = np.unique((units if groups is None else groups)[mixed.any(axis=1)[units]]).tolist()
        raise InputError(
            f"Samples of one group have different labels, so there is no one label for {listing(names, 4)}. "
            "Where one positive slice makes a patient positive, use --per-group max."
        )
    return highest


def labels_by_group(source: Source, encode: Callable[[Sequence[Any]], np.ndarray]) -> np.ndarray:
    """For each sample, its group's highest label. An attack needs that before the group's other samples have come."""
    if source.labels is None or source.groups is None:
        raise InputError(
            "To attack whole groups, Assay needs their labels beforehand: from a table, a folder or a tensor of labels."
        )
    units = np.unique(source.groups, return_inverse=True)[1]
    return group_labels(encode(source.labels), units, "max")[units]
