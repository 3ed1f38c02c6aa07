"""Intervals for the difference between two runs on the same samples.

One draw of samples or groups serves every run. The interval is Student's, from the spread of the differences over the
draws. The bootstrap is blind in two places, and both are made up for: where few units differ between the runs, and
where a mean over classes has classes that lie in a few units.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from assay.core.hashing import key_of
from assay.metrics.intervals import DRAWS, Rates, drawn_weights, evaluator
from assay.metrics.proportions import LEAST_UNITS, ratio, student

MOST_UNITS = 2048
"""More samples or groups are dealt at random into this many lots, which are drawn whole. The lots are as independent as
what is in them, and that many tell the spread more exactly than the draws do."""
_UNSEEN_UNITS = 2
"""Where the runs differ on no unit, the spread is taken as if they did on this many, as by Bonett and Price (2012)."""


def dealt(units: np.ndarray, seed: int) -> np.ndarray:
    """Each sample's unit as it is drawn: its own, or its lot."""
    if (count := units.max() + 1) <= MOST_UNITS:
        return units
    return np.random.default_rng(seed % 2**64).permutation(count)[units] % MOST_UNITS


@lru_cache(maxsize=2**12)
def _critical(units: float) -> float:
    return float(student(units))


def _effective_units(sizes: Any) -> np.ndarray:
    """Kish's, for each column of (units, columns) sizes."""
    return np.nan_to_num(ratio(sizes.sum(axis=0) ** 2, (sizes * sizes).sum(axis=0)))


@dataclass(frozen=True, kw_only=True)
class Figure:
    """One metric of one run: the mean of a term for each class, as a function of how often each unit was drawn.

    Attributes:
        by_class: Gives (draws, classes) from (draws, units) counts, with NaN where a draw lacks the class.
        sizes: How much of each class each unit holds, which may be sparse; one column if that is the same for all.
        counted: The classes that the mean covers. One that is undefined counts as 0.
        each: What the classes' own figures are called, as ``recall`` in ``recall/cat``, if they are wanted.
        span: The most by which the metric can change; None if there is no limit.
        is_smooth: Whether each unit gives a measurement, such as Dice, rather than a count of right answers.
        plain: The same figure as one dense ratio, if it is one. Those of all conditions share a matrix product.
    """

    by_class: Callable[[np.ndarray], np.ndarray]
    classes: Sequence[str]
    sizes: Any
    counted: np.ndarray
    each: str | None = None
    span: float | None = 1.0
    is_smooth: bool = False
    plain: Rates | None = None
    _latest: list[np.ndarray] = field(default_factory=list, init=False)

    @classmethod
    def of_rates(cls, rates: Rates, classes: Sequence[str] = ("",), counted: Any = None) -> "Figure":
        """By default, the mean covers the classes that have a value."""
        if not isinstance(rates.top, np.ndarray) and np.prod(rates.top.shape) < 20 * rates.bottom.nnz:
            rates = replace(rates, top=rates.top.toarray(), bottom=rates.bottom.toarray())  # BLAS is then the faster.
        is_plain = rates.sizes is None and isinstance(rates.top, np.ndarray) and len(classes) == 1
        return cls(
            by_class=rates.by_class,
            classes=classes,
            sizes=rates.bottom if rates.sizes is None else rates.sizes[:, None],
            counted=np.flatnonzero(rates.totals() > 0) if counted is None else np.asarray(counted, np.int64),
            plain=rates if is_plain else None,
        )

    @cached_property
    def values(self) -> np.ndarray:
        return self.by_class(np.ones((1, self.sizes.shape[0])))[0]

    def filled(self, weights: np.ndarray) -> np.ndarray:
        """`by_class`, where a class that a draw lacks keeps its value. The latest is kept, since means ask again."""
        if not self._latest or self._latest[0] is not weights:
            terms = self.by_class(weights)
            self._latest[:] = weights, np.where(np.isnan(terms), self.values, terms)
        return self._latest[1]

    @cached_property
    def units(self) -> np.ndarray:
        """How many independent units each class rests on."""
        return np.broadcast_to(_effective_units(self.sizes), len(self.classes))


class Drawn(NamedTuple):
    """One metric of one run over the draws.

    Attributes:
        units: How many independent units it rests on.
        members: Those units, unless they are all.
        conditions: The conditions that it is computed from.
    """

    value: float
    draws: np.ndarray
    units: float
    members: np.ndarray | None
    conditions: tuple[int, ...]
    span: float | None
    is_smooth: bool


Figures = Mapping[str, tuple[Figure, tuple[int, ...]]]
"""By a metric's name: its figure, and the conditions that it is computed from."""


@lru_cache(maxsize=2**12)
def _noise(name: str) -> np.ndarray:
    return np.random.default_rng(key_of(name) % 2**64).standard_normal(DRAWS)


def _unseen_spread(figure: Figure) -> np.ndarray | float:
    """Noise for the mean's rare classes, which the draws leave nearly constant.

    Such a class is taken to vary by as much as it lies from the mean. Every run gives it the same noise, so what is
    left in a difference is how unevenly those classes changed.
    """
    count, units = len(figure.counted), np.maximum(figure.units[figure.counted], 1)
    if count < 2 or not (is_rare := units < 2 * LEAST_UNITS).any():
        return 0.0
    values = np.nan_to_num(figure.values[figure.counted])
    scales = (values - values.mean())[is_rare] / np.sqrt(units[is_rare] * count * (count - 1))
    return scales @ np.array([_noise(figure.classes[at]) for at in figure.counted[is_rare]])


def _members(sizes: Any) -> list[np.ndarray]:
    """For each column, the units that have any of it."""
    columns, units = (sizes.T if isinstance(sizes, np.ndarray) else sizes.T.tocsr()).nonzero()
    return np.split(units, np.searchsorted(columns, np.arange(1, sizes.shape[1])))


def _described(
    name: str, figure: Figure, conditions: tuple[int, ...], draws: np.ndarray
) -> Iterator[tuple[str, Drawn]]:
    """`draws` has the mean in its first row, and any classes below."""
    sizes, kind = figure.sizes, (conditions, figure.span, figure.is_smooth)
    is_shared = sizes.shape[1] == 1
    if len(figure.counted):
        counted = sizes if is_shared else sizes[:, figure.counted]
        weights = counted @ np.nan_to_num(ratio(1.0, counted.sum(axis=0)))
        members = None if weights.all() else np.flatnonzero(weights)
        values = figure.values[figure.counted]
        value = np.nan if np.isnan(values).all() else np.nan_to_num(values).mean()
        yield (
            name,
            Drawn(value, draws[0] + _unseen_spread(figure), _effective_units(weights[:, None])[0], members, *kind),
        )
    if figure.each:
        of_classes = [None] * len(figure.classes) if is_shared else _members(sizes)
        for at in np.flatnonzero(~np.isnan(figure.values)).tolist():
            if figure.classes[at]:
                own = Drawn(figure.values[at], draws[1 + at], figure.units[at], of_classes[at], *kind)
                yield f"{figure.each}/{figure.classes[at]}", own


def _evaluated(figure: Figure, weights: np.ndarray) -> np.ndarray:
    terms = np.nan_to_num(figure.filled(weights))
    mean = ratio(terms[:, figure.counted].sum(axis=1), len(figure.counted))
    return np.vstack([mean, terms.T]) if figure.each else mean[None]


def resample_together(runs: Sequence[Figures], units: int, seed: int) -> list[dict[str, Drawn]]:
    """Each run's metrics under the same draws, which depend only on the seed and the number of `units`."""
    figures = {(number, name): own for number, run in enumerate(runs) for name, (own, _) in run.items()}
    if not figures:
        return [{} for _ in runs]
    plain = {key: own.plain for key, own in figures.items() if own.plain and not own.each}
    of_plain, parts = evaluator(list(plain.values())) if plain else None, {key: list[np.ndarray]() for key in figures}
    for weights in drawn_weights(units, np.random.default_rng(seed % 2**64)):
        for key, row in zip(plain, of_plain(weights) if of_plain else (), strict=True):
            parts[key].append(row[None])
        by_unit = np.asfortranarray(weights) if len(plain) < len(figures) else weights  # As sparse products want it.
        for key in [key for key in figures if key not in plain]:
            parts[key].append(_evaluated(figures[key], by_unit))
    drawn: list[dict[str, Drawn]] = [{} for _ in runs]
    for number, name in figures:
        draws = np.hstack(parts.pop((number, name))) * (1 if units >= LEAST_UNITS else np.nan)
        drawn[number].update(_described(name, *runs[number][name], draws))
    return drawn


def change_bounds(
    change: float, before: Drawn, after: Drawn, differs: np.ndarray, lot: float = 1
) -> tuple[float, float]:
    """The 95% interval of `change`. `differs` says on which units the two runs' outcomes differ.

    `lot` is how many samples or groups were dealt into each unit.
    """
    units, differences, span = min(before.units, after.units), after.draws - before.draws, after.span
    differences = differences[~np.isnan(differences)]
    if np.isnan(change) or not len(differences) or units < (LEAST_UNITS if span is None else 1 - 1e-9):
        return np.nan, np.nan
    variance = differences.var() * units / max(units - 1, 0.5)
    if span is not None:
        seen = max(
            np.count_nonzero(differs if own.members is None else differs[own.members]) for own in (before, after)
        )
        evidence = 0 if variance < 1e-24 else units if after.is_smooth else min(int(seen), units)
        unseen = _UNSEEN_UNITS * max(0.0, 1 - evidence / LEAST_UNITS)
        count = units * lot if before.members is None and after.members is None else units
        variance += unseen * (span / (count + _UNSEEN_UNITS)) ** 2
    reach, limit = _critical(units) * float(np.sqrt(variance)), np.inf if span is None else max(span, abs(change))
    return max(change - reach, -limit), min(change + reach, limit)


def independent_bounds(before: Sequence[float], after: Sequence[float]) -> tuple[float, float]:
    """For two values that share no draws, each with its own lower and upper bound, after Zou and Donner (2008)."""
    (first, first_low, first_high), (second, second_low, second_high) = before, after
    return (
        second - first - float(np.hypot(second - second_low, first_high - first)),
        second - first + float(np.hypot(second_high - second, first - first_low)),
    )
