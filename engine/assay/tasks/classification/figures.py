"""Each class against the rest, with intervals and curves. It serves single-label and multi-label models alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from assay.core.errors import InputError, check_choice
from assay.metrics.classification import Tallies
from assay.metrics.intervals import Statistic
from assay.metrics.measures import Measures
from assay.metrics.names import ALIASES, CLASS_FIGURES, CLASS_RATES, USUAL_SPECIFICITIES, specificity_in, split_metric
from assay.metrics.proportions import LEAST_UNITS, Estimates, defined_mean, wilson
from assay.metrics.ranking import MeanAuc, Ranking, SensitivityAt, auc, log_odds

_WHY_UNDEFINED = {"recall": "no sample is of that class", "precision": "that class is never predicted"}


def needs_scores(metric: str) -> bool:
    """Whether it ranks the samples, so that their decisions alone do not give it."""
    name = split_metric(metric)[0]
    return name == "auc" or specificity_in(name) is not None


def check_metric(metric: str, overall: Sequence[str]) -> None:
    name, of_class = split_metric(metric)
    if specificity_in(name) is None:
        check_choice(
            "metric" if of_class is None else "metric of one class",
            name,
            overall if of_class is None else CLASS_FIGURES,
        )
    if of_class == "":
        raise InputError(f"Name a class after the slash, as in {name}/malignant.")


def rankings_of(
    scores: np.ndarray,
    failed: np.ndarray,
    truth: np.ndarray,
    units: np.ndarray,
    probabilities: bool,
    classes: Sequence[int],
) -> Iterator[Ranking]:
    """For each of `classes`, from a single-label model's scores. A sample that `failed` ranks as badly as it can."""
    scores = np.where(failed[:, None], 0, scores) if failed.any() else scores
    scores = (
        np.nan_to_num(scores, neginf=-1e30) if scores.min() == -np.inf else scores
    )  # A model rules a class out by -inf.
    columns: Iterator[np.ndarray]
    if scores.shape[1] == 1:
        columns = (scores[:, 0] if label else probabilities - scores[:, 0].astype(float) for label in classes)
    elif probabilities:
        columns = (scores[:, label] for label in classes)
    else:
        columns = log_odds(scores, classes)
    for label, column in zip(classes, columns, strict=True):
        member = truth == label
        column = np.where(failed, np.where(member, -np.inf, np.inf), column) if failed.any() else column
        yield Ranking(member, column, units)


@dataclass(frozen=True, kw_only=True)
class ClassFigures:
    """One condition's outcomes.

    Attributes:
        rankings: Gives one for each of some classes. They are made one at a time, since there may be thousands.
        is_grouped: Whether the units are groups. If they are single samples, a rate's interval is Wilson's.
    """

    tallies: Tallies
    rankings: Callable[[Sequence[int]], Iterator[Ranking]]
    is_grouped: bool

    def _bounds(self, estimates: Estimates) -> np.ndarray:
        return estimates.bounds() * (1 if len(self.tallies.known) >= LEAST_UNITS else np.nan)

    def _rates(self, name: str, classes: Any) -> np.ndarray:
        rates = self.tallies.rates(ALIASES.get(name, name)).of_classes(classes)
        if self.is_grouped or name == "f1":
            return np.vstack([rates.values, self._bounds(rates.estimates())])
        return np.vstack([rates.values, wilson((rates.values * rates.totals()).round(), rates.totals())])

    def _areas(self, rows: Sequence[tuple[float, float, float]]) -> np.ndarray:
        estimates = Estimates(*np.reshape(rows, (-1, 3)).T)
        return np.vstack([estimates.values, self._bounds(estimates)])

    def value(self, name: str, classes: Sequence[int]) -> float:
        """One class's figure; or for one that ranks, the mean over several."""
        if (specificity := specificity_in(name)) is not None:
            return float(defined_mean(np.array([own.sensitivity_at(specificity) for own in self.rankings(classes)])))
        if name == "auc":
            return float(defined_mean(np.array([auc(own.positive, own.scores) for own in self.rankings(classes)])))
        return float(self.tallies.rates(ALIASES.get(name, name)).of_classes(classes).values[0])

    def interval(self, name: str, label: int) -> tuple[np.ndarray, str] | None:
        """One class's bounds and their method, where a formula gives them."""
        if name == "auc":
            return self._areas([own.auc() for own in self.rankings([label])])[
                1:, 0
            ], "DeLong" + ", by group" * self.is_grouped
        if specificity_in(name) is None:
            return self._rates(name, [label])[1:, 0], "Korn and Graubard, by group" if self.is_grouped else "Wilson"
        return None

    def statistic(self, name: str, classes: Sequence[int]) -> Statistic:
        if (specificity := specificity_in(name)) is not None:
            return SensitivityAt(list(self.rankings(classes)), specificity)
        if name == "auc":
            return MeanAuc(self.rankings(classes))
        return self.tallies.macro(ALIASES.get(name, name), np.asarray(classes))

    def tables(
        self, classes: np.ndarray, names: Sequence[str], probability: Callable[[np.ndarray], np.ndarray]
    ) -> dict[str, pd.DataFrame]:
        """``classes`` has a row for each of those given. `probability` makes one of a ranking's score."""
        members, calls = (np.asarray(own.sum(axis=0))[classes].astype(np.int64) for own in self.tallies[1:3])
        columns = {
            "class": classes,
            "name": [names[label] for label in classes],
            "samples": members,
            "predicted": calls,
        }
        figures = {name: self._rates(name, classes) for name in CLASS_RATES}
        areas, curves = [(np.nan, np.nan, 0.0)] * len(classes), {}
        at_specificity = {name: np.full(len(classes), np.nan) for name in USUAL_SPECIFICITIES}
        for row, own in zip(present := np.flatnonzero(members), self.rankings(classes[present].tolist()), strict=True):
            areas[row] = own.auc()
            if not np.isnan(areas[row][0]):
                curves[names[classes[row]]] = own.curve()
                for name, values in at_specificity.items():
                    values[row] = own.sensitivity_at(specificity_in(name) or 0)
        figures["auc"] = self._areas(areas)
        columns |= {name: own[0] for name, own in figures.items()} | at_specificity
        columns |= {f"{name}_{end}": own[at] for name, own in figures.items() for at, end in ((1, "low"), (2, "high"))}
        if not curves:
            return {"classes": pd.DataFrame(columns)}
        points = {key: np.concatenate([curve[key] for curve in curves.values()]) for key in next(iter(curves.values()))}
        frame = pd.DataFrame(
            {"name": np.repeat(list(curves), [len(own["threshold"]) for own in curves.values()]), **points}
        )
        frame["threshold"] = probability(points["threshold"])
        pr = frame.rename(columns={"true_positive_rate": "recall"})[["name", "threshold", "recall", "precision"]]
        return {
            "classes": pd.DataFrame(columns),
            "roc": frame.drop(columns="precision"),
            "pr": pr.dropna().reset_index(drop=True),
        }


def class_metric_names(classes: Sequence[str]) -> list[str]:
    return [f"{name}/{own}" for name in (*CLASS_FIGURES, *USUAL_SPECIFICITIES) for own in classes]


def class_measures(classes: pd.DataFrame) -> Measures:
    """The figures of a table of classes, under their names as metrics."""
    measures = Measures()
    for name in (*CLASS_FIGURES, *USUAL_SPECIFICITIES):
        column = ALIASES.get(name, name)
        measures.add_by_class(
            name, classes, column, _WHY_UNDEFINED.get(column, "the class, or the rest, has no samples")
        )
    return measures
