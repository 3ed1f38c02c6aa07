"""The differences between runs that can be paired. `diff`, `compare` and the leaderboards all get theirs here."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from assay.metrics import robustness
from assay.metrics.comparison import PARTS, Blend
from assay.metrics.corruption_error import ALEXNET, corruption_error, relative_corruption_error
from assay.metrics.names import ALIASES, lower_is_better, split_metric
from assay.metrics.paired import Drawn, Figure, Figures, change_bounds, dealt, independent_bounds, resample_together
from assay.metrics.proportions import LEAST_UNITS
from assay.pairing.runs import Run
from assay.tasks.scorecard import Scorecard

_AT_ONCE = 4
"""So many runs' figures are held at a time. The others get the same draws, from the seed."""


class Change(NamedTuple):
    """`change` is the candidate's value less the baseline's, and `low` and `high` are its 95% interval."""

    metric: str
    baseline: float
    candidate: float
    change: float
    low: float
    high: float

    @property
    def outcome(self) -> str:
        """``better`` or ``worse`` if the interval leaves out 0, and ``tie`` if not. Without an interval it is empty."""
        if np.isnan(self.low):
            return ""
        if self.low <= 0 <= self.high:
            return "tie"
        return "better" if (self.change < 0) == lower_is_better(self.metric) else "worse"


def _combined(draws: np.ndarray, parts: Sequence[Drawn], span: float | None = None) -> Drawn:
    """A metric that is computed from others. Its value is the one that the run saved."""
    fewest = min(parts, key=lambda part: part.units)
    conditions = tuple(sorted({at for part in parts for at in part.conditions}))
    return fewest._replace(value=np.nan, draws=draws, conditions=conditions, span=span or fewest.span)


@dataclass(eq=False)
class Side:
    """One run under resampling."""

    run: Run
    card: Scorecard
    drawn: dict[str, Drawn] = field(default_factory=dict)
    _scores: dict[int, np.ndarray] = field(default_factory=dict)

    def scores(self, condition: int) -> np.ndarray:
        if condition not in self._scores:
            self._scores[condition] = self.card.scores(condition)
        return self._scores[condition]

    def _figure(self, metric: str, condition: int) -> Figure | None:
        figure = self.card.figure(metric, condition)
        self.scores(condition)  # Now, while a detector's matches for this condition are at hand.
        return figure

    def figures(self, metrics: Iterable[str], by_class: bool) -> Figures:
        """The clean `metrics`, and the headline metric under each condition."""
        run, card, figures = self.run, self.card, dict[str, tuple[Figure, tuple[int, ...]]]()
        for name in dict.fromkeys([run.metric, *metrics]) if run.has_clean_scores or run.is_swept else ():
            if (run.has_clean_scores or name == run.metric) and (figure := self._figure(name, 0)):
                has_classes = by_class and run.has_clean_scores and name in card.class_figures
                figures[name] = replace(figure, each=name) if has_classes else figure, (0,)
        if not run.is_swept:
            return figures
        names, perturbations = (run.conditions[own].tolist() for own in ("metric", "perturbation"))
        under = {at: own for at in range(1, len(run.conditions)) if (own := self._figure(run.metric, at))}
        figures |= {names[at]: (own, (at,)) for at, own in under.items()}
        direct = {at: own for at, own in under.items() if perturbations[at] in run.settings["perturbations"]}
        if by_class and direct and (mean := card.perturbed(direct)):
            figures["perturbed"] = replace(mean, each="perturbed", counted=np.arange(0)), tuple(direct)
        return figures

    def add_totals(self) -> None:
        """A sweep's totals, and a comparison's L, from the draws of what they are made of."""
        run, drawn = self.run, self.drawn
        if "metric_weights" in run.settings and all(name in drawn for name in PARTS):
            blend, parts = Blend.of(run.settings["metric_weights"], run.settings["k"]), [drawn[own] for own in PARTS]
            drawn["L"] = _combined(blend(np.array([part.draws for part in parts]))["L"], parts)
        if not run.is_swept or run.metric not in drawn:
            return
        drawn["clean"] = drawn[run.metric] if run.has_clean_scores else drawn.pop(run.metric)
        if not all(name in drawn for name in run.conditions["metric"]):
            return
        each, names = [drawn[name] for name in run.conditions["metric"]], run.conditions["perturbation"]
        draws, perturbations = np.array([own.draws for own in each]), run.curves["perturbation"]
        curves, totals = robustness.totals(run.curves, names, draws, run.settings["safe_fraction"])
        drawn["mpc"] = _combined(totals["mpc"], each[1:])
        drawn |= {name: _combined(totals[name], each, span=2) for name in ("rpc", "robustness")}
        for at, name in enumerate(perturbations):
            parts = [each[row] for row in np.flatnonzero(names == name)]
            drawn[f"mpc/{name}"] = _combined(curves["mean"][at], parts)
            drawn |= {f"{own}/{name}": _combined(curves[own][at], [each[0], *parts]) for own in ("flatness", "extreme")}
        if "mce" in run.estimates and run.metric == "accuracy":
            self._add_corruption_errors(each)

    def _add_corruption_errors(self, each: Sequence[Drawn]) -> None:
        drawn = self.drawn
        errors = {name: 1 - drawn[f"mpc/{name}"].draws for name in ALEXNET if f"mpc/{name}" in drawn}
        for name, error in errors.items():
            drawn[f"ce/{name}"] = _combined(corruption_error(name, error), [drawn[f"mpc/{name}"]], span=2)
        if len(errors) == len(ALEXNET):
            relative = [relative_corruption_error(name, error, 1 - each[0].draws) for name, error in errors.items()]
            drawn["mce"] = _combined(np.mean([drawn[f"ce/{name}"].draws for name in errors], axis=0), each, span=2)
            drawn["relative_mce"] = _combined(np.mean(relative, axis=0), each, span=8)

    def get(self, metric: str) -> Drawn | None:
        name, of_class = split_metric(metric)
        alias = ALIASES.get(name, name) + ("" if of_class is None else f"/{of_class}")
        return self.drawn.get(metric) or self.drawn.get(alias)


class Pairing:
    """Runs that `Terms` finds no obstacle between, under one set of draws.

    Args:
        metrics: The clean metrics to resample besides the headline, which a sweep also gets under each condition.
        in_full: Add every metric that is quick to resample, and each class's figures.
    """

    def __init__(self, runs: Sequence[Run], metrics: Collection[str] = (), *, in_full: bool = False) -> None:
        self._differs, self._identical = cache(self._units_that_differ), cache(self._are_identical)
        kept = [(run, run.outcomes) for run in runs if run.outcomes]
        self.sides: dict[Run, Side] = {}
        if len(kept) < 2:
            return
        units, seed = kept[0][1].rows["unit"].to_numpy(), min(run.seed for run in runs)
        self._units = dealt(units, seed)
        self._lot = (units.max() + 1) / self.units
        self.sides = {run: Side(run, run.scorecard(self._units)) for run, _ in kept}
        sides = list(self.sides.values())
        for at in range(0, len(sides), _AT_ONCE):
            some = sides[at : at + _AT_ONCE]
            figures = [side.figures([*(side.card.metrics if in_full else ()), *metrics], in_full) for side in some]
            for side, drawn in zip(some, resample_together(figures, self.units, seed), strict=True):
                side.drawn = drawn
                side.add_totals()

    @cached_property
    def units(self) -> int:
        """How many samples, groups or lots are drawn from."""
        return int(self._units.max() + 1)

    def _units_that_differ(self, first: Side, second: Side, conditions: tuple[int, ...], whole: bool) -> np.ndarray:
        """Unless it is wanted `whole`, the search ends once enough have been found."""
        differs = np.zeros(self.units, bool)
        for at in conditions:
            differs[self._units[first.scores(at) != second.scores(at)]] = True
            if not whole and np.count_nonzero(differs) >= LEAST_UNITS:
                break
        return differs

    def _are_identical(self, baseline: Run, candidate: Run) -> bool:
        """Whether the runs have the very same outputs. Only then is a change of 0 certain, on unseen data too."""
        if baseline not in self.sides or candidate not in self.sides:
            return False
        first, second = self.sides[baseline], self.sides[candidate]
        conditions = range(len(first.card.about["conditions"]))
        if self._differs(first, second, tuple(conditions), False).any():
            return False
        return first.card.has_the_outputs_of(second.card)

    def value(self, run: Run, metric: str) -> float:
        """As the run saved it, or else from its outcomes."""
        if metric in run.estimates:
            return run.estimates[metric][0]
        drawn = self.sides[run].get(metric) if run in self.sides else None
        return np.nan if drawn is None else float(drawn.value)

    def _bounds(self, baseline: Run, candidate: Run, metric: str, change: float) -> tuple[float, float]:
        if baseline not in self.sides or candidate not in self.sides:
            unknown = (np.nan,) * 3
            return independent_bounds(*(run.estimates.get(metric, unknown) for run in (baseline, candidate)))
        first, second = self.sides[baseline], self.sides[candidate]
        if (before := first.get(metric)) is None or (after := second.get(metric)) is None:
            return np.nan, np.nan
        if change == 0 and self._identical(baseline, candidate):
            return 0.0, 0.0
        is_whole = before.members is not None or after.members is not None
        return change_bounds(change, before, after, self._differs(first, second, after.conditions, is_whole), self._lot)

    def change(self, baseline: Run, candidate: Run, metric: str) -> Change:
        before, after = self.value(baseline, metric), self.value(candidate, metric)
        return Change(metric, before, after, after - before, *self._bounds(baseline, candidate, metric, after - before))

    def metrics(self, baseline: Run, candidate: Run) -> list[str]:
        """Those that either run has."""
        runs = baseline, candidate
        drawn = [name for run in runs if run in self.sides for name in self.sides[run].drawn]
        saved = dict.fromkeys(name for run in runs for name in run.estimates)
        derived = [name for name in drawn if not all(np.isnan(self.value(run, name)) for run in runs)]
        return list(saved | dict.fromkeys(derived))
