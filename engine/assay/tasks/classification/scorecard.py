"""A classifier's saved outcomes, as figures that can be resampled."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from assay.core.errors import listing
from assay.metrics import ranking
from assay.metrics.classification import Tallies
from assay.metrics.intervals import Rates, Statistic
from assay.metrics.multilabel import Answers
from assay.metrics.names import ALIASES, CLASS_RATES, USUAL_SPECIFICITIES, specificity_in
from assay.metrics.paired import Figure
from assay.tasks.classification.figures import needs_scores, rankings_of
from assay.tasks.scorecard import Scorecard, places_of

_LARGE = 2**21
"""Samples times classes from which resampling every class's ranking would take longer than a few seconds."""


class _Classifier(Scorecard):
    class_figures = (*CLASS_RATES, "auc")

    @property
    def _names(self) -> list[str]:
        return self.about["classes"]

    @property
    def metrics(self) -> Sequence[str]:
        if len(self.units) * len(self._names) > _LARGE:
            return ("accuracy", "label_accuracy", "top5", "recall", "precision", "f1")
        return (
            "accuracy",
            "label_accuracy",
            "top5",
            *CLASS_RATES,
            "auc",
            *USUAL_SPECIFICITIES * (len(self._names) <= 2),
        )

    @abstractmethod
    def _rankings(self, condition: int, classes: Sequence[int]) -> Iterator[ranking.Ranking]: ...

    def _ranked(self, name: str, condition: int, classes: Sequence[int]) -> Figure | None:
        """A class rests on its members or on the rest, whichever are fewer."""
        from scipy import sparse

        statistics, names, members = list[Statistic](), [], []
        for label, own in zip(classes, self._rankings(condition, classes), strict=True):
            if 0 < own.positive.sum() < len(own.positive):
                specificity = specificity_in(name)
                statistics.append(ranking.SensitivityAt([own], specificity) if specificity else ranking.MeanAuc([own]))
                names.append(self._names[label])
                members.append(own.units[own.positive == (own.positive.mean() <= 0.5)])
        if not statistics:
            return None
        places = np.concatenate(members), np.repeat(np.arange(len(names)), list(map(len, members)))

        def by_class(weights: np.ndarray) -> np.ndarray:
            weights = np.asfortranarray(weights, np.float32)  # AUC's kernel then takes them as they are.
            return np.column_stack([statistic(weights) for statistic in statistics])

        sizes = sparse.csc_array((np.ones(len(places[0])), places), (self.units.max() + 1, len(names)))
        return Figure(by_class=by_class, classes=names, sizes=sizes, counted=np.arange(len(names)))


class SingleLabel(_Classifier):
    """`about` has the ``classes``, the ``positive`` one, and whether the scores are ``probabilities``."""

    sample_score = "whether the answer is right"
    COLUMNS = ("prediction", "correct", "top5", "label", "scores")
    _clean_tallies: Tallies | None = None

    @cached_property
    def _truth(self) -> np.ndarray:
        return self._array(0, "label" if self._has(0, "label") else "prediction")

    def _tallies(self, condition: int) -> Tallies:
        """The clean ones serve several metrics."""
        if condition == 0 and self._clean_tallies:
            return self._clean_tallies
        tallies = Tallies.of(self._truth, self._array(condition, "prediction"), len(self._names), self.units)
        self._clean_tallies = self._clean_tallies if condition else tallies
        return tallies

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount(self.units).astype(np.float64)[:, None]

    def _rankings(self, condition: int, classes: Sequence[int]) -> Iterator[ranking.Ranking]:
        scores, failed = self._matrix(condition, "scores"), self._array(condition, "prediction") < 0
        return rankings_of(scores, failed, self._truth, self.units, self.about["probabilities"], classes)

    def _figure(self, name: str, condition: int, of_class: str | None) -> Figure | None:
        positive = self.about["positive"]
        if column := {"accuracy": "correct", "agreement": "correct", "top5": "top5"}.get(name):
            if not self._has(condition, column):
                return None
            return Figure.of_rates(Rates(np.bincount(self.units, self._array(condition, column))[:, None], self._sizes))
        if needs_scores(name):
            classes = np.unique(self._truth) if positive is None or name == "auc" else [positive]
            classes = classes if of_class is None else places_of(of_class, self._names)
            return self._ranked(name, condition, list(classes)) if self._has(condition, "scores") else None
        if ALIASES.get(name, name) not in CLASS_RATES:
            return None
        tallies = self._tallies(condition)
        seen = np.flatnonzero(tallies.members.sum(axis=0) + tallies.calls.sum(axis=0))
        return Figure.of_rates(
            tallies.rates(ALIASES.get(name, name)), self._names, seen if positive is None else [positive]
        )

    def perturbed(self, headlines: Mapping[int, Figure]) -> Figure:
        from scipy import sparse

        kept = sum(map(self.scores, headlines), np.zeros(len(self.units))) / len(headlines)
        shape, places = (self.units.max() + 1, len(self._names)), (self.units, self._truth)
        top, bottom = (sparse.csr_array((own, places), shape) for own in (kept, np.ones(len(self.units))))
        return Figure.of_rates(Rates(top, bottom), self._names)

    def perturbed_metric(self, headline: str) -> str:
        return "agreement" if headline == "agreement" else "recall"

    def scores(self, condition: int) -> np.ndarray:
        return self._array(condition, "correct")

    def answers(self, condition: int, rows: np.ndarray) -> pa.Array:
        return pa.array(["non-finite output", *self._names]).take(self._array(condition, "prediction")[rows] + 1)

    def label(self, row: int) -> str | None:
        return self._names[self._truth[row]] if self._has(0, "label") else None


class ManyLabels(_Classifier):
    """`about` has the ``classes``, and the ``cut`` above which a score is a yes."""

    sample_score = "the share of a sample's labels that are right"
    COLUMNS = ("scores", "failed", "label")

    @cached_property
    def _truth(self) -> np.ndarray:
        return self._matrix(0, "label")

    def _answers(self, condition: int) -> Answers:
        margins = self._matrix(condition, "scores").astype(np.float64) - self.about["cut"]
        worst = np.where(self._truth == 1, -np.inf, np.inf)
        return Answers(self._truth, np.where(self._array(condition, "failed")[:, None], worst, margins), self.units)

    def _rankings(self, condition: int, classes: Sequence[int]) -> Iterator[ranking.Ranking]:
        return self._answers(condition).rankings(classes)

    def _figure(self, name: str, condition: int, of_class: str | None) -> Figure | None:
        answers = self._answers(condition)
        if name in ("accuracy", "agreement", "label_accuracy"):
            return Figure.of_rates(answers.shares_right(name))
        if needs_scores(name):
            classes = answers.classes if of_class is None else places_of(of_class, self._names)
            return self._ranked(name, condition, classes.tolist())
        if ALIASES.get(name, name) not in CLASS_RATES:
            return None
        rates = answers.tallies().rates(ALIASES.get(name, name))
        return replace(Figure.of_rates(rates, self._names, answers.classes), plain=None)

    def scores(self, condition: int) -> np.ndarray:
        return 1 - self._answers(condition).wrong() / np.maximum(np.count_nonzero(self._truth >= 0, axis=1), 1)

    def _listed(self, chosen: np.ndarray) -> str:
        return listing([self._names[at] for at in np.flatnonzero(chosen)], 3) or "no finding"

    def answers(self, condition: int, rows: np.ndarray) -> list[str]:
        return list(map(self._listed, self._matrix(condition, "scores")[rows] > self.about["cut"]))

    def label(self, row: int) -> str:
        return self._listed(self._truth[row] == 1)
