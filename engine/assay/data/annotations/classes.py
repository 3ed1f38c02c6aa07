"""One numbering of classes for both sides: by name where both have names, and never by a guess at their order."""

from dataclasses import dataclass

import numpy as np

from assay.core.errors import InputError, listing
from assay.core.names import plain_name, respelt

_DENSE = 2**20


@dataclass(frozen=True, kw_only=True)
class ClassSide:
    """One side's labels, with `Annotations`' fields of the same names. `option` is what gives it class names."""

    name: str
    labels: np.ndarray
    classes: dict[int, str] | None
    numbered: bool = True
    from_zero: bool = False
    """Whether its numbers are places in a list, as YOLO's are, and so cannot be COCO's ids with their gaps."""
    option: str

    def used(self) -> list[int]:
        if len(self.labels) and self.labels.min() >= 0 and self.labels.max() < _DENSE:
            return np.flatnonzero(np.bincount(self.labels)).tolist()
        return np.unique(self.labels).tolist()


@dataclass(frozen=True)
class Classes:
    """Both sides' labels as places in `names`. `by_name` says that the sides were matched by their names."""

    names: list[str]
    truth: np.ndarray
    predictions: np.ndarray
    by_name: bool
    notes: list[str]


def _renumbered(labels: np.ndarray, places: dict[int, int]) -> np.ndarray:
    if not len(labels):
        return labels
    old, new = np.array(sorted(places.items())).T
    if old[0] < 0 or old[-1] >= _DENSE:
        return new[np.searchsorted(old, labels)]
    table = np.zeros(old[-1] + 1, np.int64)
    table[old] = new
    return table.take(labels)


def _check_listed(side: ClassSide, used: list[int]) -> None:
    if side.classes and (unlisted := [label for label in used if label not in side.classes]):
        raise InputError(
            f"{side.name} uses class {listing(unlisted)}, which its list of {len(side.classes)} classes lacks. "
            f"Give the right list with {side.option}."
        )


def _check_numbers_agree(truth: ClassSide, predictions: ClassSide, used: list[int]) -> None:
    """Where the sides are to be matched by number, refuse what shows that their numbers differ."""
    for named, other in ((truth, predictions), (predictions, truth)):
        if not named.numbered and len(named.labels) and len(other.labels):
            raise InputError(
                f"{named.name} names its classes, but {other.name} numbers them. Give its names with {other.option}."
            )
    ids = sorted(truth.classes or ())
    if truth.from_zero and not predictions.from_zero and ids and (beyond := sorted(set(used) - set(ids))):
        raise InputError(
            f"{predictions.name} uses class {listing(beyond, 3)}, but {truth.name} has only {len(ids)} classes, so "
            f"their numbers differ. Give a name for each of its numbers, from 0, with {predictions.option}."
        )
    if not used or ids == list(range(len(ids))):
        return
    if predictions.from_zero or (set(used) - set(ids) and used[0] >= 0 and used[-1] < len(ids)):
        raise InputError(
            f"{truth.name} has {len(ids)} classes with ids from {ids[0]} to {ids[-1]}, and {predictions.name} "
            f"may count its own from 0. Give its class names, in order, with {predictions.option}."
        )


def unite(truth: ClassSide, predictions: ClassSide, wary: bool = True) -> Classes:
    """Without `wary`, two numberings are known to agree already."""
    in_truth, predicted = truth.used(), predictions.used()
    _check_listed(truth, in_truth)
    _check_listed(predictions, predicted)
    by_name = bool(truth.classes and predictions.classes)
    if wary and not by_name:
        _check_numbers_agree(truth, predictions, predicted)
    names: list[str] = []
    places: dict[object, int] = {}
    spellings = respelt((predictions.classes or {}).values(), (truth.classes or {}).values())

    def key(name: str) -> str:
        return spellings.get(plain_name(name), plain_name(name))

    def number(side: ClassSide, labels: list[int]) -> dict[int, int]:
        known = side.classes or truth.classes or predictions.classes or {}
        for label in labels:
            if places.setdefault(key(known[label]) if by_name else label, len(names)) == len(names):
                names.append(known.get(label, str(label)))
        return {label: places[key(known[label]) if by_name else label] for label in labels}

    truth_places = number(truth, sorted(truth.classes or in_truth))
    shared = len(names)
    predicted_places, notes = number(predictions, predicted), []
    if (
        by_name
        and predicted
        and not set(map(key, (predictions.classes or {}).values())) & set(map(key, names[:shared]))
    ):
        raise InputError(
            f"{truth.name} and {predictions.name} have no class name in common: {listing(names[:shared], 4)} against "
            f"{listing(names[shared:], 4)}. Give matching names with {predictions.option}."
        )
    if truth.classes and (extra := names[shared:]):
        notes.append(f"Predicted classes that the truth does not have can only be wrong: {listing(extra)}.")
    return Classes(
        names,
        _renumbered(truth.labels, truth_places),
        _renumbered(predictions.labels, predicted_places),
        by_name,
        notes,
    )
