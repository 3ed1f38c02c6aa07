"""Metrics of several yes-or-no answers for each sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from assay.metrics import ranking
from assay.metrics.classification import ALL_RATES, Tallies, class_rate
from assay.metrics.intervals import Rates
from assay.metrics.proportions import defined_mean, ratio

METRICS = ("accuracy", "label_accuracy", *ALL_RATES, "auc")


@dataclass(frozen=True)
class Answers:
    """(samples, classes) `truth` of 1, 0 or -1 for unknown, and `margins`, which are above 0 for a yes."""

    truth: np.ndarray
    margins: np.ndarray
    units: np.ndarray

    @cached_property
    def _outcomes(self) -> Tallies:
        """With a row for each sample."""
        known, members = self.truth >= 0, self.truth == 1
        return Tallies(members & (self.margins > 0), members, known & (self.margins > 0), known)

    @cached_property
    def classes(self) -> np.ndarray:
        """Those that have any label."""
        return np.flatnonzero(self._outcomes.known.any(axis=0))

    def wrong(self) -> np.ndarray:
        """How many of each sample's answers are."""
        return np.count_nonzero(self._outcomes.members != self._outcomes.calls, axis=1)

    def tallies(self) -> Tallies:
        order = np.argsort(self.units, kind="stable")
        starts = np.flatnonzero(np.diff(self.units[order], prepend=-1))
        return Tallies(*(np.add.reduceat(own[order], starts, dtype=np.float64) for own in self._outcomes))

    def rankings(self, classes: Sequence[int]) -> Iterator[ranking.Ranking]:
        for label in classes:
            known = self._outcomes.known[:, label]
            yield ranking.Ranking(self.truth[known, label] == 1, self.margins[known, label], self.units[known])

    def by_class(self, name: str) -> np.ndarray:
        """A rate or the AUC, for each of the `classes`."""
        if name == "auc":
            return np.array([ranking.auc(own.positive, own.scores) for own in self.rankings(self.classes.tolist())])
        return class_rate(name, *(own.sum(axis=0)[self.classes] for own in self._outcomes))

    def shares_right(self, name: str) -> Rates:
        """Of samples with every answer right for ``accuracy``, and of single answers for ``label_accuracy``."""
        if name != "label_accuracy":
            return Rates.mean(self.wrong() == 0, self.units)
        known = self._outcomes.known.sum(axis=1)
        return Rates(*(np.bincount(self.units, own)[:, None] for own in (known - self.wrong(), known)))

    def overall(self) -> dict[str, np.ndarray]:
        """As in scikit-learn, a macro average counts an undefined term as 0."""
        shares = {name: self.shares_right(name).values[0] for name in METRICS[:2]}
        rates = {name: ratio(np.nansum(self.by_class(name)), len(self.classes)) for name in ALL_RATES}
        return shares | rates | {"auc": defined_mean(self.by_class("auc"))}
