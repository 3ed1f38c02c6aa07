"""From a single-label classifier's records to its metrics."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.metrics import classification as counting
from assay.metrics import ranking
from assay.metrics.intervals import Rates, Statistic
from assay.metrics.measures import Measures, distinct_names
from assay.metrics.names import USUAL_SPECIFICITIES, split_metric
from assay.metrics.proportions import defined_mean, ratio, wilson
from assay.metrics.reliability import expected_error, reliability
from assay.tasks.classification.figures import ClassFigures, needs_scores, rankings_of
from assay.tasks.outputs import as_logits, as_probability
from assay.tasks.records import matrix

METRICS = ("accuracy", *counting.ALL_RATES, "auc")
_SHARES = {"accuracy": "correct", "agreement": "correct", "top5": "top5"}
"""The metrics that are the mean of one of the records' columns."""
_NO_POSITIVE = "with two named classes, say which is positive: --positive NAME (positive=...)"
_WHY = dict.fromkeys(("recall", "sensitivity"), "no sample is positive") | {
    "precision": "nothing was predicted positive",
    "npv": "nothing was predicted negative",
    "specificity": "no sample is negative",
}


def log_chances(records: pa.Table, probabilities: bool) -> torch.Tensor:
    scores = torch.tensor(matrix(records, "scores"), dtype=torch.float64, device="cpu")
    return as_logits(scores, probabilities).log_softmax(dim=1)


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """The `truth` is the labels, or else the `clean` predictions. `of_class` is the class of the headline `metric`."""

    clean: pa.Table
    truth: np.ndarray
    units: np.ndarray
    is_grouped: bool
    names: Sequence[str]
    probabilities: bool
    positive: int | None
    metric: str
    of_class: int | None

    def _rankings(self, records: pa.Table, classes: Sequence[int]) -> Iterator[ranking.Ranking]:
        scores, failed = matrix(records, "scores"), records["prediction"].to_numpy() < 0
        return rankings_of(scores, failed, self.truth, self.units, self.probabilities, classes)

    def figures(self, records: pa.Table) -> ClassFigures:
        tallies = counting.Tallies.of(self.truth, records["prediction"].to_numpy(), len(self.names), self.units)
        return ClassFigures(tallies=tallies, rankings=partial(self._rankings, records), is_grouped=self.is_grouped)

    def counts(self, records: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return counting.class_counts(self.truth, records["prediction"].to_numpy(), len(self.names))

    def seen(self, records: pa.Table) -> np.ndarray:
        """The classes that occur or are predicted."""
        return np.flatnonzero(np.add(*self.counts(records)[1:]))

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The clean figures of each class, and their curves."""
        probability = partial(as_probability, probabilities=self.probabilities)
        return self.figures(self.clean).tables(self.seen(self.clean), self.names, probability)

    def _classes(self, metric: str, records: pa.Table) -> list[int]:
        """Those that a metric is about."""
        if metric == self.metric and self.of_class is not None:
            return [self.of_class]
        if self.positive is not None and metric != "auc":
            return [self.positive]
        return (np.unique(self.truth) if needs_scores(metric) else self.seen(records)).tolist()

    def _value(self, metric: str, records: pa.Table) -> float:
        return self.figures(records).value(split_metric(metric)[0], self._classes(metric, records))

    def measure(self, records: pa.Table, *, in_full: bool) -> Measures:
        measures, counts = Measures(), self.counts(records)
        measures.add("accuracy", records["correct"].to_numpy().mean())
        if "top5" in records.column_names:
            measures.add("top5", records["top5"].to_numpy().mean())
        for name in counting.ALL_RATES:
            if len(self.names) == 2 and self.positive is None:
                measures.add(name, np.nan, _NO_POSITIVE)
            else:
                value = counting.overall_rate(name, *counts, self.positive)
                measures.add(name, value, _WHY.get(name, "no sample is positive or predicted so"))
        if "scores" in records.column_names:
            area = (
                defined_mean(self.tables["classes"]["auc"].to_numpy())
                if records is self.clean
                else self._value("auc", records)
            )
            measures.add("auc", area, "only one class is present")
        if self.metric not in measures.values:
            measures.add(self.metric, self._value(self.metric, records), "the class, or the rest, has no samples")
        if in_full:
            measures.add("ece", expected_error(self.reliability()))
            measures.add("brier", self._brier())
            self._add_positive_class(measures)
        return measures

    def _add_positive_class(self, measures: Measures) -> None:
        """With two classes, the overall figures are the positive one's, and so have its intervals."""
        classes = self.tables["classes"]
        for row in classes[classes["class"] == self.positive].to_dict("records"):
            for name in (*counting.ALL_RATES, "auc"):
                column = "recall" if name == "sensitivity" else name
                measures.add_interval(name, (row[f"{column}_low"], row[f"{column}_high"]))
            for name in USUAL_SPECIFICITIES:
                measures.add(name, row[name], "only one class is present")

    def reliability(self) -> pd.DataFrame:
        return reliability(self.clean["confidence"].to_numpy().astype(float), self.clean["correct"].to_numpy())

    def _brier(self) -> float:
        """The mean squared distance from the probabilities to the label's corner; halved for two classes."""
        total = 0.0
        for at in range(0, len(self.truth), step := max(1, 2**20 // len(self.names))):
            chances = log_chances(self.clean.slice(at, step), self.probabilities).exp().numpy()
            chances[np.arange(len(chances)), self.truth[at : at + step]] -= 1
            total += np.square(chances).sum()
        return total / len(self.truth) / (2 if len(self.names) == 2 else 1)

    def statistic(self, metric: str, records: pa.Table) -> Statistic:
        if metric in _SHARES:
            return Rates.mean(records[_SHARES[metric]].to_numpy(), self.units)
        return self.figures(records).statistic(split_metric(metric)[0], self._classes(metric, records))

    def exact_interval(self, records: pa.Table) -> tuple[np.ndarray, str] | None:
        if self.metric in _SHARES:
            hits = records[_SHARES[self.metric]].to_numpy().sum()
            return None if self.is_grouped else (wilson(hits, len(records)), "Wilson")
        label = self.positive if self.of_class is None else self.of_class
        return None if label is None else self.figures(records).interval(split_metric(self.metric)[0], label)

    def is_no_better_than_constant(self) -> bool:
        """A constant answer can have a perfect recall or specificity, but never with the other above 0."""
        hits, members, calls = self.counts(self.clean)
        if self.metric in _SHARES:
            commonest = np.sort(members)[-5 if self.metric == "top5" else -1 :]
            return bool(self.clean[_SHARES[self.metric]].to_numpy().sum() <= commonest.sum())
        if needs_scores(self.metric):
            return not self.figures(self.clean).value("auc", self._classes(self.metric, self.clean)) > 0.5
        rates = [counting.class_rate(name, hits, members, calls, members.sum()) for name in ("recall", "specificity")]
        return not defined_mean(np.add(*rates)[self._classes(self.metric, self.clean)]) > 1 + 1e-12

    def recalls(self, records: pa.Table) -> pd.Series | None:
        hits, members, _ = self.counts(records)
        if len(present := np.flatnonzero(members)) > counting.FEW_CLASSES:
            return None
        names = distinct_names([self.names[label] for label in present.tolist()], present)
        return pd.Series(ratio(hits, members)[present], names, name="recall")
