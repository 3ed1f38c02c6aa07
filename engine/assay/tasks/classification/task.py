"""Single-label classification."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.attacks.objective import Objective
from assay.core.errors import InputError, check_choice, listing, unknown
from assay.core.pixels import send
from assay.data.batch import Batch
from assay.data.sources.base import Source
from assay.metrics import classification as counting
from assay.metrics import ranking
from assay.metrics.intervals import Mean, Statistic, wilson
from assay.metrics.measures import Measures
from assay.metrics.reliability import expected_error, reliability
from assay.models.adapters.zoo import IMAGENET_CLASSES, imagenet_classes
from assay.models.network import Network
from assay.models.outputs import MASKED
from assay.perturb.draws import Draws
from assay.tasks.analysis import Analysis
from assay.tasks.base import Task, TaskOptions, above_constant_answer
from assay.tasks.classification.analysis import Decisions, describe
from assay.tasks.classification.numbering import check_numbering, has_rivals, outputs_of
from assay.tasks.classification.objective import ClassObjective, choose_targets
from assay.tasks.labels import Labels, are_wordnet_ids
from assay.tasks.outputs import as_logits, as_scores, check_kind, is_usable
from assay.tasks.pooling import first_samples, group_labels, pooled_log_chances, pooled_log_odds
from assay.tasks.records import Record, as_table, matrix

METRICS = ("accuracy", *counting.ALL_RATES, "auc")
_SATURATED = 4.0
"""The log-odds beyond which float16 probabilities are too coarse to tell a margin."""
_NO_POSITIVE = "with two named classes, say which is positive: --positive NAME (positive=...)"


class Classification(Task):
    """Records hold ``prediction`` (-1 for a non-finite output), ``correct`` and ``confidence``.

    Clean ones add the raw ``scores`` and the ``label``. Unlabelled data is scored against the clean predictions.
    """

    comparable = True
    labels: Labels

    def __init__(self, network: Network, source: Source, options: TaskOptions) -> None:
        super().__init__(network, source, options)
        options.refuse("a classifier", "metrics", "rules", "ap_intervals", "perturb_at")
        self.metric = options.metric or "accuracy"
        check_choice("metric", self.metric, METRICS)
        check_choice("rule for targets", options.targets or "random", ("random", "least_likely"))
        if self.metric == "auc" and options.attacked:
            raise InputError(
                "Attacks stop at a sample's first mistake, so AUC means nothing for them. Use another metric."
            )
        self._probabilities = network.outputs == "probabilities"
        self._keep_scores = options.keep_scores or self.metric == "auc" or options.per_group
        self._width: int | None = None
        self._kind_checked = False
        self._positive: int | None = None

    def _bind(self, width: int, labels: Sequence[Any] | None) -> None:
        """Settle what depends on the number of outputs, and check every label that is known by now."""
        count, classes = max(2, width), self._network.classes
        self._width, self._labelled = width, labels is not None
        labels = self._source.labels or labels or []
        own = self._source.class_names or {}
        if (
            classes is None
            and count == IMAGENET_CLASSES
            and (own or labels)
            and are_wordnet_ids(own.values() or set(labels))
        ):
            classes = imagenet_classes()
        self.labels = Labels(count, classes)
        self.labels.outputs = outputs_of(self._source, self.labels)
        if classes is None and self.labels.outputs is None and sorted(own) == list(range(count)):
            self.labels = Labels(count, [(own[label],) for label in range(count)])
            self.labels.outputs = {label: label for label in own}
        self.labels.encode(labels)
        options = self._options
        if count > 2 and (options.positive is not None or options.threshold != 0.5):
            raise InputError(f"positive and threshold apply to two classes, but the model has {count}.")
        if options.positive is not None:
            self._positive = self.labels.of_label(options.positive)
            if self._positive is None:
                raise unknown("positive class", options.positive, self.labels.names)
        elif count == 2 and (self.labels.numeric or width == 1):
            self._positive = self.labels.of_label("1") if self.labels.numeric and self._source.numbering != "1" else 1
        needed = (
            options.all_metrics
            or self.metric in counting.ALL_RATES
            or options.threshold != 0.5
            or options.per_group == "max"
        )
        if count == 2 and self._positive is None and needed:
            either = " or ".join(map(repr, self.labels.names))
            raise InputError(f"Is {either} the positive class? Use --positive NAME (positive=...).")
        if not self._labelled:
            if options.metric:
                raise InputError(f"{options.metric} needs labels, and the data has none.")
            self.metric = "agreement"

    def _logits(self, outputs: Any, samples: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The raw scores, and a logit per class."""
        scores = as_scores(outputs, samples)
        if self._width not in (None, scores.shape[1]):
            raise InputError(f"The model returned {self._width} scores per image, and later {scores.shape[1]}.")
        return scores, as_logits(scores, self._probabilities)

    def targets(self, batch: Batch, outputs: Any) -> torch.Tensor:
        scores, logits = self._logits(outputs, len(batch))
        if self._width is None:
            self._bind(scores.shape[1], batch.labels)
        if batch.labels is None:
            return self._past_threshold(logits, self._positive).argmax(dim=1)
        return self._encoded(batch.labels, logits.device)

    def _decision(self, outputs: Any, samples: int) -> tuple[torch.Tensor, Record]:
        """The logits that decide, and what they come to."""
        scores, logits = self._logits(outputs, samples)
        decisive = self._past_threshold(logits, self._positive)
        chosen = decisive.argmax(dim=1)
        prediction = torch.where(is_usable(scores), chosen, -1)
        confidence = logits.softmax(dim=1).gather(1, chosen[:, None])[:, 0]
        return decisive, {"prediction": prediction.int(), "confidence": confidence}

    def _score(self, outputs: Any, labels: torch.Tensor) -> tuple[torch.Tensor, Record]:
        """The logits that decide, and the part of a record that every condition has."""
        decisive, record = self._decision(outputs, len(labels))
        return decisive, {"prediction": record["prediction"], "correct": record["prediction"] == labels} | record

    @property
    def can_screen(self) -> bool:
        return not self._keep_scores

    def decide(self, outputs: Any, samples: int) -> Record:
        decisive, record = self._decision(outputs, samples)
        first, second = decisive.topk(2, dim=1).values.unbind(1)
        margin = (first - second).clamp_(max=_SATURATED) if self._probabilities else first - second
        return record | {"_margin": torch.where(as_scores(outputs, samples).isfinite().all(dim=1), margin, torch.nan)}

    def amend(self, records: pd.DataFrame, clean: pa.Table) -> pd.DataFrame:
        truth = clean["label" if "label" in clean.column_names else "prediction"].to_numpy()
        return records.assign(correct=records["prediction"] == truth)

    def record(self, outputs: Any, targets: torch.Tensor, *, clean: bool) -> Record:
        _, record = self._score(outputs, targets)
        if clean and self._labelled:
            record["label"] = targets.int()
        if clean or self._keep_scores:
            # A copy: the outputs may be a view of something large, or be reused.
            record["scores"] = as_scores(outputs, len(targets)).clone()
        return record

    def objective(self, batch: Batch, outputs: Any, targets: torch.Tensor, aim: Draws | None) -> Objective:
        wanted, given, logits = None, self._source.attack_targets, self._score(outputs, targets)[0].clone()
        if aim and given is None:
            wanted = choose_targets(self._options.targets or "random", logits, targets, aim)
        elif aim and given is not None:
            wanted = self._encoded([given[index] for index in batch.indices], targets.device)
            if len(same := batch.indices[(wanted == targets).cpu().numpy()]):
                raise InputError(
                    f"The attack's target is the label itself for {listing(self._source.shown_ids[same])}."
                )
        return ClassObjective(self._score, targets, logits, wanted)

    def _encoded(self, labels: Sequence[Any], device: torch.device) -> torch.Tensor:
        return send(torch.tensor(self.labels.encode(labels), device="cpu"), device)

    def check(self, clean: pa.Table) -> None:
        self._refuse_failures(clean, clean["prediction"].to_numpy() < 0)
        check_kind(matrix(clean, "scores"), self._network.outputs, complete=False)

    @property
    def has_rival_readings(self) -> bool:
        return has_rivals(self._source)

    def check_readings(self, clean: pa.Table) -> None:
        if self.has_rival_readings and "label" in clean.column_names:
            self._bind_to_records(clean)
            samples, groups = clean["sample"].to_numpy(), self._source.groups
            units = np.arange(len(samples)) if groups is None else pd.factorize(groups[samples])[0]
            check_numbering(self._source, self.labels, clean["label"].to_numpy(), clean["prediction"].to_numpy(), units)

    def _bind_to_records(self, clean: pa.Table) -> None:
        if self._width is None:  # Every record came from an earlier start of this run.
            self._bind(len(clean["scores"][0]), [] if "label" in clean.column_names else None)

    def _log_chances(self, records: pa.Table) -> torch.Tensor:
        scores = torch.tensor(matrix(records, "scores"), dtype=torch.float64, device="cpu")
        return as_logits(scores, self._probabilities).log_softmax(dim=1)

    def _pooled_scores(self, records: pa.Table, units: np.ndarray) -> torch.Tensor:
        """What the model would return for the group's mean probabilities, or its most positive slice."""
        chances = self._log_chances(records).numpy()
        if self._options.per_group == "mean":
            pooled = torch.from_numpy(pooled_log_chances(chances, units))
        else:
            signs = np.where(np.arange(2) == self._positive, 0.5, -0.5)
            pooled = torch.from_numpy(pooled_log_odds(2 * chances @ signs[:, None], units, "max") * signs)
        if self._probabilities:
            return pooled.softmax(dim=1)[:, 1:] if self._width == 1 else pooled.softmax(dim=1)
        return pooled.diff(dim=1) if self._width == 1 else pooled

    def per_group(self, conditions: Sequence[pa.Table], units: np.ndarray) -> list[pa.Table]:
        self.begin_scoring(conditions[0])
        if self._options.per_group == "max" and self.labels.count > 2:
            raise InputError(f"per_group='max' applies to two classes, but the model has {self.labels.count}.")
        scores, flip = [self._pooled_scores(records, units) for records in conditions], int(self._positive == 0)
        if self._labelled:
            labels = torch.from_numpy(group_labels(self._truth ^ flip, units, str(self._options.per_group)) ^ flip)
        else:
            labels = self._past_threshold(self._logits(scores[0], len(scores[0]))[1], self._positive).argmax(dim=1)
        samples = first_samples(conditions[0], units)
        return [as_table(samples, [self.record(each, labels, clean=each is scores[0])]) for each in scores]

    def sample_scores(self, clean: pa.Table) -> np.ndarray:
        return clean["correct"].to_numpy().astype(float)

    def least_useful_score(self, clean: pa.Table) -> float:
        return above_constant_answer(clean["label"].to_numpy())

    def begin_scoring(self, clean: pa.Table) -> None:
        self._bind_to_records(clean)
        if self._width == 1 and not self._kind_checked:
            check_kind(matrix(clean, "scores"), self._network.outputs, complete=True)
            self._kind_checked = True
        self._clean = clean
        self._truth = clean["label" if self._labelled else "prediction"].to_numpy()
        self._clean_auc = self._class_auc(clean) if self._labelled else {}

    def _cases(self, records: pa.Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each class that AUC covers, which samples belong to it and how they score."""
        scores, failed = matrix(records, "scores"), records["prediction"].to_numpy() < 0
        scores = np.where(failed[:, None], 0, scores) if failed.any() else scores
        scores = np.maximum(scores, MASKED) if scores.min() < MASKED else scores
        classes = self._ranked_classes()
        columns: Iterator[np.ndarray]
        if scores.shape[1] == 1:
            columns = (scores[:, 0] * (1 if label else -1) for label in classes)
        else:
            columns = (
                (scores[:, label] for label in classes) if self._probabilities else ranking.log_odds(scores, classes)
            )
        for label, column in zip(classes, columns, strict=True):
            member = self._truth == label
            yield member, np.where(failed, np.where(member, -np.inf, np.inf), column) if failed.any() else column

    def _ranked_classes(self) -> list[int]:
        return np.unique(self._truth).tolist()

    def _class_auc(self, records: pa.Table) -> dict[int, float]:
        return dict(zip(self._ranked_classes(), (ranking.auc(*case) for case in self._cases(records)), strict=True))

    def measure(self, records: pa.Table) -> Measures:
        measures, predicted = Measures(), records["prediction"].to_numpy()
        share_right = records["correct"].to_numpy().mean()
        if not self._labelled:
            for name in METRICS:
                measures.add(name, np.nan, "the data has no labels")
            if not self._options.all_metrics:
                measures.add("agreement", share_right)
        else:
            measures.add("accuracy", share_right)
            counts = counting.class_counts(self._truth, predicted, self.labels.count)
            why = {"precision": "nothing was predicted positive", "specificity": "no sample is negative"}
            why |= dict.fromkeys(("recall", "sensitivity"), "no sample is positive")
            for name in counting.ALL_RATES:
                if self.labels.count == 2 and self._positive is None:
                    measures.add(name, np.nan, _NO_POSITIVE)
                else:
                    value = counting.overall_rate(name, *counts, self._positive)
                    measures.add(name, value, why.get(name, "no sample is positive or predicted so"))
            if "scores" in records.column_names:
                areas = self._clean_auc if records is self._clean else self._class_auc(records)
                measures.add("auc", np.mean(list(areas.values())), "only one class is present")
            if self._options.all_metrics and records is self._clean:
                measures.add("ece", expected_error(self._reliability()))
                measures.add("brier", self._brier())
        self._tally(measures, records, predicted < 0)
        return measures

    def _reliability(self) -> pd.DataFrame:
        return reliability(self._clean["confidence"].to_numpy().astype(float), self._clean["correct"].to_numpy())

    def _brier(self) -> float:
        """The mean squared distance from the probabilities to the label's corner; halved for two classes."""
        total = 0.0
        for at in range(0, len(self._truth), step := max(1, 2**20 // self.labels.count)):
            chances = self._log_chances(self._clean.slice(at, step)).exp().numpy()
            chances[np.arange(len(chances)), self._truth[at : at + step]] -= 1
            total += np.square(chances).sum()
        return total / len(self._truth) / (2 if self.labels.count == 2 else 1)

    def statistic(self, metric: str, records: pa.Table, units: np.ndarray) -> Statistic:
        if metric == "auc":
            return ranking.resampled_auc((*case, units) for case in self._cases(records))
        if metric in counting.ALL_RATES:
            predicted = records["prediction"].to_numpy()
            return counting.resampled_rate(metric, self._truth, predicted, self.labels.count, self._positive, units)
        return Mean(records["correct"].to_numpy(), units)

    def exact_interval(self, records: pa.Table) -> tuple[tuple[float, float], str] | None:
        if self.metric not in ("accuracy", "agreement") or self._source.groups is not None:
            return None
        return wilson(int(records["correct"].to_numpy().sum()), len(records)), "Wilson"

    def agreement(self, first: pa.Table, second: pa.Table) -> np.ndarray:
        return first["prediction"].to_numpy() == second["prediction"].to_numpy()

    def analysis(self, perturbed: Sequence[pa.Table]) -> Analysis:
        right = np.zeros(len(self._truth), np.int64)
        for records in perturbed:
            right += records["correct"].to_numpy()
        samples = self._clean["sample"].to_numpy()
        decisions = Decisions(
            names=self.labels.names,
            labelled=self._labelled,
            macro_matters=self._options.all_metrics or self.metric in counting.RATES,
            keys=self._source.keys[samples],
            truth=self._truth,
            predicted=self._clean["prediction"].to_numpy(),
            confidence=self._clean["confidence"].to_numpy(),
            auc=self._clean_auc,
            conditions=len(perturbed),
            right=right,
        )
        analysis = describe(decisions)
        if self._labelled and self._options.all_metrics:
            analysis.tables["reliability"] = self._reliability()
        return analysis

    def describe(self) -> dict[str, Any]:
        described: dict[str, Any] = {"metric": self.metric, "outputs": self._network.outputs or "logits"}
        if self._positive is not None:
            described |= {"positive": self.labels.names[self._positive], "threshold": self._options.threshold}
        return described

    def caption(self, records: pa.Table, row: int) -> tuple[str, bool]:
        prediction, confidence = (records[name][row].as_py() for name in ("prediction", "confidence"))
        text = f"{self.labels.names[prediction]} {confidence:.0%}" if prediction >= 0 else "non-finite output"
        return text, records["correct"][row].as_py()
