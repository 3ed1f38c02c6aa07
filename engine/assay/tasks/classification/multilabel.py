"""Multi-label classification: each class is there or not, whatever the others are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch.nn import functional

from assay.attacks.objective import Objective, Verdict
from assay.core.errors import InputError, listing, unknown
from assay.core.formatting import count
from assay.core.names import plain_name
from assay.core.pixels import send
from assay.data.batch import Batch
from assay.data.sources.base import Source
from assay.metrics import multilabel
from assay.metrics.classification import FEW_CLASSES
from assay.metrics.intervals import Statistic
from assay.metrics.measures import Measures
from assay.metrics.names import split_metric
from assay.metrics.proportions import defined_mean
from assay.metrics.reliability import expected_error, reliability
from assay.models.network import Network
from assay.models.outputs import MASKED
from assay.perturb.draws import Draws
from assay.tasks.analysis import Analysis, Showcase
from assay.tasks.base import Task, TaskOptions, above_constant_answer
from assay.tasks.classification.figures import (
    ClassFigures,
    check_metric,
    class_measures,
    class_metric_names,
    needs_scores,
)
from assay.tasks.classification.scorecard import ManyLabels
from assay.tasks.labels import Labels
from assay.tasks.outputs import as_probability, as_scores, check_kind
from assay.tasks.pooling import first_samples, group_labels, labels_by_group, pooled_log_odds
from assay.tasks.records import Record, as_table, matrix

_NOTHING = ("no finding", "no findings", "none", "normal")
"""What a list of findings may say to mean that it is empty, unless the model has a class of that name."""
_SHOWN = 6


@dataclass(frozen=True)
class _Objective:
    """To make every answer wrong; or, with `erase`, to hide every finding."""

    task: "Multilabel"
    labels: torch.Tensor
    erase: bool

    def __call__(self, outputs: Any, rows: torch.Tensor) -> Verdict:
        labels = self.labels[rows]
        record, margins = (
            self.task.record(outputs, labels, clean=False),
            self.task.margins(as_scores(outputs, len(rows))),
        )
        gains = -margins if self.erase else torch.where(labels == 1, -margins, margins)
        loss, done = (functional.logsigmoid(gains) * (labels >= 0)).sum(dim=1), record["failed"]
        if self.erase:
            record["target_hit"] = ((margins <= 0) | (labels < 0)).all(dim=1)
        return Verdict(loss, done.int(), done, record)


class Multilabel(Task):
    """Records hold the raw ``scores``, ``correct`` (every class right) and ``failed``; clean ones add the ``label``.

    A label is 1, 0, or -1 where it is not known. Without labels, the clean decisions are the truth.
    """

    is_classifier = True

    def __init__(self, network: Network, source: Source, options: TaskOptions) -> None:
        super().__init__(network, source, options)
        options.refuse(
            "a multi-label model",
            "positive",
            "targets",
            "metrics",
            "rules",
            "surface_tolerance",
            "ap_intervals",
            "perturb_at",
        )
        if source.attack_targets is not None:
            raise InputError("A targeted attack on a multi-label model hides every finding; it takes no targets.")
        self.metric = options.metric or "auc"
        check_metric(self.metric, multilabel.METRICS)
        self._classes: Labels | None = None
        self._of_class: int | None = None
        self._kind_checked = False

    def _bind(self, width: int, labelled: bool) -> Labels:
        if self._classes is None:
            findings = self._source.label_columns
            if findings and not self._network.classes and len(findings) != width:
                raise InputError(
                    f"The model has {width} outputs for {len(findings)} label columns. Name them with --classes."
                )
            self._classes = Labels(width, self._network.classes or (findings and [(name,) for name in findings]))
            self._labelled = labelled
            self.metric = self.metric if labelled else "agreement"
            if (of_class := split_metric(self.metric)[1]) is not None:
                self._of_class = self._classes.named(of_class)
                self.metric = f"{split_metric(self.metric)[0]}/{self._classes.distinct[self._of_class]}"
        return self._classes

    def _places(self, names: Sequence[str], classes: Labels) -> list[int]:
        places = [classes.find(name) for name in names]
        if lost := [name for name, place in zip(names, places, strict=True) if place is None]:
            hint = "" if classes.is_named else " Name the model's classes with --classes (assay.Model(classes=[...]))."
            raise InputError(f"{unknown('class', lost[0], classes.names)}{hint}")
        return [place for place in places if place is not None]

    def _encoded(self, labels: Sequence[Any], classes: Labels) -> np.ndarray:
        encoded = np.zeros((len(labels), classes.count), np.int8)
        if findings := self._source.label_columns:
            encoded[:] = -1
            encoded[:, self._places(findings, classes)] = labels
        elif isinstance(labels[0], str):
            for row, text in zip(encoded, labels, strict=True):
                names = [name.strip() for name in re.split("[|;]", text) if name.strip()]
                names = [name for name in names if plain_name(name) not in _NOTHING or classes.find(name) is not None]
                row[self._places(names, classes)] = 1
        elif np.size(labels) != encoded.size or not np.isin(labels, (-1, 0, 1)).all():
            raise InputError(f"Each sample needs {classes.count} labels of 1, 0 or -1 (unknown), not {labels[0]!r}.")
        else:
            encoded[:] = np.reshape(labels, encoded.shape)
        return encoded

    def _log_odds(self, scores: torch.Tensor) -> torch.Tensor:
        if self._network.outputs != "probabilities":
            return scores.clamp_min(MASKED)
        tiny = torch.finfo(torch.float32).tiny
        return scores.clamp(min=tiny).log() - (1 - scores).clamp(min=tiny).log()

    def margins(self, scores: torch.Tensor) -> torch.Tensor:
        """Above 0 where a class is called."""
        return self._log_odds(scores) - self._options.threshold_odds

    def targets(self, batch: Batch, outputs: Any) -> torch.Tensor:
        scores = as_scores(outputs, len(batch))
        classes = self._bind(scores.shape[1], batch.labels is not None)
        if batch.labels is None:
            return (self.margins(scores) > 0).to(torch.int8)
        return send(torch.from_numpy(self._encoded(batch.labels, classes)), scores.device)

    def record(self, outputs: Any, targets: torch.Tensor, *, clean: bool) -> Record:
        scores = as_scores(outputs, len(targets)).detach()
        failed = ~(scores.amax(dim=1) < torch.inf)
        right = (((self.margins(scores) > 0) == targets) | (targets < 0)).all(dim=1)
        record = {"scores": scores.clone(), "correct": right & ~failed, "failed": failed}
        return record | {"label": targets, "labelled": torch.full_like(failed, self._labelled)} if clean else record

    @cached_property
    def _labels_of_groups(self) -> np.ndarray:
        assert self._classes is not None
        return labels_by_group(self._source, partial(self._encoded, classes=self._classes))

    def objective(self, batch: Batch, outputs: Any, targets: torch.Tensor, aim: Draws | None) -> Objective:
        if self._options.per_group and not (self._options.per_group == "mean" and self._labelled):
            targets = send(torch.from_numpy(self._labels_of_groups[batch.indices]), targets.device)
        return _Objective(self, targets, erase=aim is not None)

    def check(self, clean: pa.Table) -> None:
        self._refuse_failures(clean, clean["failed"].to_numpy())

    def per_group(self, conditions: Sequence[pa.Table], units: np.ndarray) -> list[pa.Table]:
        rule, clean, tables = str(self._options.per_group), conditions[0], list[pa.Table]()
        self.begin_scoring(clean)
        odds = (pooled_log_odds(self._margins(each) + self._options.threshold_odds, units, rule) for each in conditions)
        labels = None
        for pooled in map(torch.from_numpy, odds):
            if labels is None:
                own = (
                    group_labels(self._truth, units, rule, self._groups(clean))
                    if self._labelled
                    else pooled > self._options.threshold_odds
                )
                labels = torch.as_tensor(own, dtype=torch.int8)
            scores = pooled.sigmoid() if self._network.outputs == "probabilities" else pooled
            tables.append(as_table(first_samples(clean, units), [self.record(scores, labels, clean=not tables)]))
        return tables

    def sample_scores(self, clean: pa.Table) -> np.ndarray:
        return clean["correct"].to_numpy().astype(float)

    def _outcomes(self, records: pa.Table) -> np.ndarray:
        return -self._answers(records).wrong()

    def least_useful_score(self, clean: pa.Table) -> float:
        return above_constant_answer(matrix(clean, "label"))

    def begin_scoring(self, clean: pa.Table) -> None:
        self._clean, self._truth, self._clean_units = clean, matrix(clean, "label"), self._units(clean)
        self._names = self._bind(self._truth.shape[1], clean["labelled"][0].as_py()).names
        if not self._kind_checked:
            check_kind(matrix(clean, "scores").reshape(-1, 1), self._network.outputs, complete=True)
            self._kind_checked = True

    def _margins(self, records: pa.Table) -> np.ndarray:
        return self.margins(torch.tensor(matrix(records, "scores"), dtype=torch.float64, device="cpu")).numpy()

    def _answers(self, records: pa.Table) -> multilabel.Answers:
        worst = np.where(self._truth == 1, -np.inf, np.inf)
        failed = records["failed"].to_numpy()[:, None]
        return multilabel.Answers(self._truth, np.where(failed, worst, self._margins(records)), self._clean_units)

    def _figures(self, answers: multilabel.Answers) -> ClassFigures:
        return ClassFigures(
            tallies=answers.tallies(), rankings=answers.rankings, is_grouped=self._source.groups is not None
        )

    def _about(self, metric: str, answers: multilabel.Answers) -> tuple[str, list[int]]:
        """A metric's name, and the classes that it is about."""
        name, of_class = split_metric(metric)
        return name, answers.classes.tolist() if of_class is None or self._of_class is None else [self._of_class]

    def _reliability(self) -> tuple[pd.DataFrame, float]:
        """The reliability table over every known label, and Brier's score."""
        known = self._truth >= 0
        chances = self._probability(self._margins(self._clean))[known]
        return reliability(chances, self._truth[known]), float(np.mean((chances - self._truth[known]) ** 2))

    def measure(self, records: pa.Table) -> Measures:
        measures, values = Measures(), (answers := self._answers(records)).overall()
        for name in multilabel.METRICS:
            why = "no class has both kinds of sample" if self._labelled else "the data has no labels"
            measures.add(name, values[name] if self._labelled else np.nan, why)
        if self._labelled and self.metric not in values:
            measures.add(self.metric, self._figures(answers).value(*self._about(self.metric, answers)), why)
        if not self._labelled and not self._options.all_metrics:
            measures.add("agreement", values["accuracy"])
        if self._labelled and self._options.all_metrics and records is self._clean:
            table, brier = self._reliability()
            measures.add("ece", expected_error(table))
            measures.add("brier", brier)
        self._tally(measures, records, records["failed"].to_numpy())
        return measures

    def statistic(self, metric: str, records: pa.Table) -> Statistic:
        answers = self._answers(records)
        if metric in ("accuracy", "agreement", "label_accuracy"):
            return answers.shares_right(metric)
        return self._figures(answers).statistic(*self._about(metric, answers))

    def exact_interval(self, records: pa.Table) -> tuple[np.ndarray, str] | None:
        if self._of_class is None:
            return None
        return self._figures(self._answers(records)).interval(split_metric(self.metric)[0], self._of_class)

    def is_no_better_than_constant(self) -> bool:
        answers = self._answers(self._clean)
        if self.metric in ("accuracy", "agreement", "label_accuracy"):
            rows, counts = np.unique(self._truth == 1, axis=0, return_counts=True)
            usual = (self._truth == 1).sum(axis=0) > (self._truth == 0).sum(axis=0)
            constants = (
                replace(answers, margins=np.broadcast_to(row, self._truth.shape))
                for row in (rows[counts.argmax()], usual)
            )
            best = max(constant.shares_right(self.metric).values[0] for constant in constants)
            return bool(answers.shares_right(self.metric).values[0] <= best)
        chosen = np.isin(answers.classes, self._about(self.metric, answers)[1])
        if needs_scores(self.metric):
            return not defined_mean(answers.by_class("auc")[chosen]) > 0.5
        return not defined_mean((answers.by_class("recall") + answers.by_class("specificity"))[chosen]) > 1 + 1e-12

    def is_constant(self) -> bool:
        calls = self._margins(self._clean) > 0
        return bool((calls == calls[0]).all() and (not self._labelled or (self._truth != self._truth[0]).any()))

    def class_values(self, records: pa.Table) -> pd.Series | None:
        if not self._labelled or len((answers := self._answers(records)).classes) > FEW_CLASSES:
            return None
        return pd.Series(answers.by_class("recall"), [self._names[label] for label in answers.classes], name="recall")

    def metric_names(self) -> list[str]:
        assert self._classes is not None
        return [self.metric, *multilabel.METRICS, "ece", "brier", *class_metric_names(self._classes.distinct)]

    def _probability(self, margins: np.ndarray) -> np.ndarray:
        return as_probability(margins + self._options.threshold_odds, probabilities=False)

    def analysis(self, perturbed: Sequence[pa.Table]) -> Analysis:
        answers, shown = self._answers(self._clean), "auc" if self.metric == "auc" else "recall"
        tables, notes = self._figures(answers).tables(answers.classes, self._names, self._probability), []
        before, measures = tables["classes"][shown], class_measures(tables["classes"]) if self._labelled else Measures()
        if not self._labelled:
            tables = {"classes": tables["classes"][["class", "name", "samples", "predicted"]]}
        if perturbed:
            after = np.mean([self._answers(records).by_class(shown) for records in perturbed], axis=0)
            tables["classes"] = tables["classes"].assign(clean=before, perturbed=after, change=after - before)
        if not self._labelled:
            notes.append("The data has no labels, so only agreement with the model's own clean decisions is scored.")
        elif self._options.all_metrics:
            tables["reliability"] = self._reliability()[0]
        if self._labelled and len(flat := tables["classes"].query("auc.isna()")):
            notes.append(f"The mean AUC leaves out {listing(flat['name'])}, which lack positive or negative samples.")
        if unsure := int((self._truth[:, (self._truth >= 0).any(axis=0)] < 0).sum()):
            notes.append(f"The metrics leave out {count(unsure, 'label')} with the value -1.")
        errors = np.where(self._truth < 0, 0, np.where(self._truth == 1, -answers.margins, answers.margins)).max(axis=1)
        worst = np.lexsort((self._source.keys[self._clean["sample"].to_numpy()], -errors.round(4)))[:_SHOWN]
        worst = worst[errors[worst] > 0]
        remarks = [f"labelled {self._listed(self._truth[row] == 1)}" for row in worst]
        showcase = Showcase("Most confident mistakes on clean images", worst.tolist(), remarks)
        return Analysis(tables=tables, measures=measures, showcases=[showcase], notes=notes)

    def describe(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "outputs": self._network.outputs or "logits",
            "threshold": self._options.threshold,
        }

    def kept_for_pairing(self, conditions: Sequence[pa.Table]) -> tuple[Sequence[str], dict[str, Any]]:
        assert self._classes is not None
        cut = self._options.threshold if self._network.outputs == "probabilities" else self._options.threshold_odds
        return ManyLabels.COLUMNS, {"classes": self._classes.distinct, "cut": float(cut)}

    def _listed(self, chosen: np.ndarray) -> str:
        return listing([self._names[at] for at in np.flatnonzero(chosen)], 3) or "no finding"

    def caption(self, records: pa.Table, row: int) -> tuple[str, bool]:
        return self._listed(self._margins(records.slice(row, 1))[0] > 0), records["correct"][row].as_py()
