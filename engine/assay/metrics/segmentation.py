"""A segmenter's metrics over many cases, from each one's overlaps and surface distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from assay.core.errors import check_choice
from assay.metrics.intervals import Rates
from assay.metrics.names import OVERLAPS, SURFACES
from assay.metrics.proportions import defined_mean, ratio

_GROUPS = {"overlap": OVERLAPS, "surface": SURFACES, "all": (*OVERLAPS, *SURFACES)}


def chosen_metrics(selection: str | Sequence[str] | None, has_background: bool) -> tuple[str, ...]:
    """By default, surfaces are measured only for structures that lie on a background."""
    names = [selection] if isinstance(selection, str) else selection or ["all" if has_background else "overlap"]
    for name in names:
        check_choice("metric", name, (*_GROUPS["all"], *_GROUPS))
    return tuple(metric for metric in _GROUPS["all"] if any(metric in _GROUPS.get(name, (name,)) for name in names))


@dataclass(frozen=True, kw_only=True)
class Cases:
    """One condition's cases.

    Attributes:
        counts: (cases, classes, 4), as `class_overlaps` gives them.
        surfaces: By name, (cases, foreground classes) values, if they were measured.
        failed: The cases whose outputs were not finite.
        first: The first class that is not background.
        in_miou: The first class that mIoU covers. A sigmoid head's background is no class of its own.
        units: Each case's group.
    """

    counts: np.ndarray
    surfaces: dict[str, np.ndarray]
    failed: np.ndarray
    first: int
    in_miou: int = 0
    units: np.ndarray

    @cached_property
    def present(self) -> np.ndarray:
        """Which foreground classes each case counts for: those in its mask or its prediction."""
        present = self.counts[:, self.first :, 1:3].sum(axis=2) > 0
        present[:, 0] |= self.failed & (self.counts[:, self.first :, 1].sum(axis=1) == 0)  # No failure is free.
        return present

    def one_empty(self) -> np.ndarray:
        return self.present & ~self.counts[:, self.first :, 1:3].all(axis=2)

    def by_case(self, name: str) -> np.ndarray:
        """(cases, foreground classes), NaN where a class is not `present`."""
        both, members, calls = np.moveaxis(self.counts[:, self.first :, :3].astype(np.float64), 2, 0)
        if name in SURFACES:
            values = self.surfaces[name]
        else:
            values = both / np.maximum((members + calls) / 2 if name == "dice" else members + calls - both, 0.5)
        return np.where(self.present, values, np.nan)

    def _by_unit(self, values: np.ndarray) -> np.ndarray:
        order = np.argsort(self.units, kind="stable")
        return np.add.reduceat(values[order], np.flatnonzero(np.diff(self.units[order], prepend=-1)), dtype=np.float64)

    def by_class(self, name: str) -> Rates:
        """A rate for each foreground class; for ``miou`` for each class; and for ``pixel_accuracy`` a single one."""
        both, members, calls = np.moveaxis(self.counts[..., :3].astype(np.int64), 2, 0)
        if name == "miou":
            return Rates(self._by_unit(both), self._by_unit(members + calls - both))
        if name == "pixel_accuracy":
            return Rates(*(self._by_unit(own.sum(axis=1, keepdims=True)) for own in (both, members)))
        return Rates(self._by_unit(np.nan_to_num(self.by_case(name))), self._by_unit(self.present))

    def statistic(self, name: str, label: int | None = None) -> Rates:
        """The mean over the classes that have a value; or one class's."""
        rates = self.by_class(name)
        if label is not None:
            return rates.of_classes([label - self.first])
        counted = np.flatnonzero(~np.isnan(rates.values))
        counted = counted[counted >= self.in_miou] if name == "miou" else counted
        return rates.of_classes(counted if len(counted) else [-1])

    def value(self, name: str, label: int | None = None) -> float:
        return float(defined_mean(self.statistic(name, label).values))

    def best_constant(self, name: str) -> float:
        """The most that one class everywhere could score."""
        members = self.counts[..., 1].astype(np.float64)
        pixels, is_there = members.sum(axis=1, keepdims=True), members.sum(axis=0) > 0
        if name in ("miou", "pixel_accuracy"):
            return float(ratio(members.sum(axis=0).max(), pixels.sum() * (is_there.sum() if name == "miou" else 1)))
        overlaps = ratio(members, (members + pixels) / 2 if name == "dice" else pixels)[:, self.first :]
        return float(np.nan_to_num(defined_mean(overlaps)).max() / max(1, is_there[self.first :].sum()))
