"""Which of a model's outputs each numbered label means, and the test of the other usual readings."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from assay.core.errors import InputError, listing
from assay.core.significance import BEYOND_DOUBT, significance
from assay.data.sources.base import Source
from assay.tasks.base import above_constant_answer
from assay.tasks.labels import NUMBERING, Labels, whole_number

Reading = dict[int, int]
"""From each label to an output."""

_WORDS = {
    "0": "counted from 0",
    "1": "counted from 1",
    "text": "in text order (0, 1, 10, 11, 2...), as ImageFolder has them",
}


def _spellings(source: Source, count: int) -> dict[int, Any] | None:
    """Each label that there may be, as the data writes it. None if the labels are names."""
    names = source.class_names or {}
    if names and None not in map(whole_number, names.values()):
        return dict(names)
    if source.labels is None:
        return {number: number for number in names or range(count + 1)}
    numbers = {whole_number(label): label for label in set(source.labels)}
    return None if None in numbers else {number: label for number, label in numbers.items() if number is not None}


def _readings(source: Source, count: int) -> dict[str, Reading]:
    if (spellings := _spellings(source, count)) is None:
        return {}
    numbers = {label: whole_number(text) or 0 for label, text in spellings.items()}
    if len(spellings) == count:
        in_text_order = {label: at for at, label in enumerate(sorted(spellings, key=lambda own: str(spellings[own])))}
    else:  # Some classes have no samples here.
        places = {number: at for at, number in enumerate(sorted(range(count), key=str))}
        in_text_order = {label: places.get(number, -1) for label, number in numbers.items()}
    readings = {"0": numbers, "1": {label: number - 1 for label, number in numbers.items()}, "text": in_text_order}
    return {name: {label: at for label, at in own.items() if 0 <= at < count} for name, own in readings.items()}


def _by_name(names: Mapping[int, str], classes: Labels) -> Reading | None:
    """None if the names that the two share, if any, have the same numbers in both."""
    found = {}
    for label, name in names.items():
        with suppress(InputError):  # ImageNet has two classes called crane.
            if (output := classes.find(name)) is not None:
                found[label] = output
    return found if any(label != output for label, output in found.items()) else None


def outputs_of(source: Source, classes: Labels) -> Reading | None:
    """What the user stated, or else what the data's own class names show."""
    if source.numbering:
        if not (readings := _readings(source, classes.count)):
            raise InputError(
                f"numbering applies to labels that are numbers, not {listing(set(source.labels or ()), 3)}."
            )
        return readings[source.numbering]
    return _by_name(source.class_names, classes) if source.class_names and classes.is_named else None


def has_rivals(source: Source) -> bool:
    """Not if the labels are names, or count from 0 and are too few for their text order to differ."""
    labels: Sequence[Any] | None = source.labels
    if source.numbering or labels is None:
        return not (source.numbering or source.is_stored)
    numbers = list(map(whole_number, set(labels))) if np.isscalar(labels[0]) else [None]
    return None not in numbers and not (0 in numbers and set(numbers) <= set(range(10)))


def check_numbering(
    source: Source, classes: Labels, truth: np.ndarray, predicted: np.ndarray, units: np.ndarray
) -> None:
    """Raise if the predictions plainly fit another reading of the labels. `truth` has them as outputs."""
    readings, right = _readings(source, classes.count), truth == predicted
    spellings = _spellings(source, classes.count) or {}
    as_given = source.labels is not None and source.class_names is None
    own = {label: classes.of_label(text if as_given else label) for label, text in spellings.items()}
    rivals, kept = {}, None
    for name, reading in readings.items():
        table = np.full(classes.count, -1)
        for label, output in own.items():
            if output is not None:
                table[output] = reading.get(label, -1)
        if np.array_equal(other := table[truth], truth):
            kept = kept or name
        elif other.min() >= 0:
            rivals[name] = other == predicted
    if not rivals:
        return
    name = max(rivals, key=lambda name: rivals[name].sum())
    is_useful = rivals[name].mean() >= above_constant_answer(truth)
    if is_useful and significance(rivals[name].astype(float) - right, units) >= BEYOND_DOUBT:
        otherwise = f", or --numbering {kept} to go on as it is" if kept else ""
        raise InputError(
            f"The labels seem to be numbered in another way. On {len(truth):,} clean samples the model scores "
            f"{right.mean():.1%} as they are read, but {rivals[name].mean():.1%} with them {_WORDS[name]}. "
            f"Say which is right: {NUMBERING.format(name)} for the latter{otherwise}."
        )
