"""Single-label classification."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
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
from assay.metrics.intervals import Statistic
from assay.metrics.measures import Measures
from assay.metrics.names import USUAL_SPECIFICITIES, split_metric
from assay.models.adapters.zoo import IMAGENET_CLASSES, imagenet_classes
from assay.models.network import Network
from assay.models.options import Model
from assay.models.outputs import MASKED
from assay.perturb.draws import Draws
from assay.tasks.analysis import Analysis
from assay.tasks.base import Task, TaskOptions, above_constant_answer
from assay.tasks.classification.analysis import describe
from assay.tasks.classification.figures import check_metric, class_metric_names, needs_scores
from assay.tasks.classification.numbering import check_numbering, has_rivals, outputs_of
from assay.tasks.classification.objective import ClassObjective, choose_targets
from assay.tasks.classification.scorecard import SingleLabel
from assay.tasks.classification.scoring import METRICS, Scoring, log_chances
from assay.tasks.labels import Labels, are_wordnet_ids
from assay.tasks.outputs import as_logits, as_scores, check_kind, is_usable
from assay.tasks.pooling import first_samples, group_labels, labels_by_group, pooled_log_chances, pooled_log_odds
from assay.tasks.records import Record, as_table, matrix

_SATURATED = 4.0
"""The log-odds beyond which float16 probabilities are too coarse to tell a margin."""


class Classification(Task):
    """Records hold ``prediction`` (-1 for a non-finite output), ``correct`` and ``confidence``.

    Clean ones add the raw ``scores`` and the ``label``. Unlabelled data is scored against the clean predictions.
    """

    is_classifier = True
    labels: Labels

    @classmethod
    def adapt(cls, network: Network, options: Model) -> tuple[Network, Model]:
        return super().adapt(replace(network, subset=bool(options.subset)), replace(options, subset=None))

    def __init__(self, network: Network, source: Source, options: TaskOptions) -> None:
        super().__init__(network, source, options)
        options.refuse("a classifier", "metrics", "rules", "surface_tolerance", "ap_intervals", "perturb_at")
        self.metric = options.metric or "accuracy"
        check_metric(self.metric, (*METRICS, "top5"))
        check_choice("rule for targets", options.targets or "random", ("random", "least_likely"))
        if (needs_scores(self.metric) or self.metric == "top5") and options.attacked and not options.per_group:
            raise InputError(f"Attacks stop at a sample's first mistake, so {self.metric!r} means nothing for them.")
        self._probabilities = network.outputs == "probabilities"
        self._keep_scores = options.keep_scores or needs_scores(self.metric) or options.per_group
        self._width: int | None = None
        self._kind_checked = False
        self._positive: int | None = None
        self._of_class: int | None = None
        self._left_out: torch.Tensor | None = None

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
        if self._network.subset:
            self._left_out = self._classes_left_out()
        if self.metric == "top5" and count <= 5:
            raise InputError(f"top5 needs more than five classes, and the model has {count}.")
        if count > 2 and (options.positive is not None or options.threshold != 0.5):
            raise InputError(f"positive and threshold apply to two classes, but the model has {count}.")
        if options.positive is not None:
            self._positive = self.labels.of_label(options.positive)
            if self._positive is None:
                raise unknown("positive class", options.positive, self.labels.names)
        elif count == 2 and (self.labels.numeric or width == 1):
            self._positive = self.labels.of_label("1") if self.labels.numeric and self._source.numbering != "1" else 1
        if (of_class := split_metric(self.metric)[1]) is not None:
            self._of_class = self.labels.named(of_class)
            self.metric = f"{split_metric(self.metric)[0]}/{self.labels.distinct[self._of_class]}"
        is_one_sided = self._of_class is None and self.metric not in ("accuracy", "auc")
        needed = (
            (options.all_metrics and self._of_class is None)
            or is_one_sided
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

    def _classes_left_out(self) -> torch.Tensor:
        if not (own := self._source.labels or list(self._source.class_names or ())):
            raise InputError("subset needs to know the data's classes: give labels, or a Dataset that has `classes`.")
        if len(kept := set(self.labels.encode(own))) < 2:
            raise InputError("subset needs data of at least two classes; with one, every answer would be right.")
        return torch.tensor([output not in kept for output in range(self.labels.count)], device="cpu")

    def _logits(self, outputs: Any, samples: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The scores, as the model gives them but for classes that are left out; and a logit per class."""
        scores = as_scores(outputs, samples)
        if self._width not in (None, scores.shape[1]):
            raise InputError(f"The model returned {self._width} scores per image, and later {scores.shape[1]}.")
        if self._left_out is None or scores.shape[1] <= 2:
            return scores, as_logits(scores, self._probabilities)
        self._left_out = send(self._left_out, scores.device)
        scores = scores.masked_fill(self._left_out, 0 if self._probabilities else -torch.inf)
        scores = scores / scores.sum(dim=1, keepdim=True) if self._probabilities else scores
        return scores, as_logits(scores, self._probabilities).masked_fill(self._left_out, MASKED)

    def targets(self, batch: Batch, outputs: Any) -> torch.Tensor:
        scores, logits = self._logits(outputs, len(batch))
        if self._width is None:
            self._bind(scores.shape[1], batch.labels)
            if self._network.subset:  # The records will not show what kind the whole outputs are.
                check_kind(scores.cpu().numpy(), self._network.outputs, complete=False)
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
        return not self._keep_scores and self.metric != "top5"

    @property
    def falls_early(self) -> bool:
        return not self._options.per_group

    def decide(self, outputs: Any, samples: int) -> Record:
        decisive, record = self._decision(outputs, samples)
        first, second = decisive.topk(2, dim=1).values.unbind(1)
        margin = (first - second).clamp_(max=_SATURATED) if self._probabilities else first - second
        return record | {"_margin": torch.where(as_scores(outputs, samples).isfinite().all(dim=1), margin, torch.nan)}

    def amend(self, records: pd.DataFrame, clean: pa.Table) -> pd.DataFrame:
        truth = clean["label" if "label" in clean.column_names else "prediction"].to_numpy()
        return records.assign(correct=records["prediction"] == truth)

    def record(self, outputs: Any, targets: torch.Tensor, *, clean: bool) -> Record:
        logits, record = self._score(outputs, targets)
        if self._labelled and logits.shape[1] > 5 and (clean or self._keep_scores or self.metric == "top5"):
            is_near = (logits.topk(5).indices == targets[:, None]).any(dim=1)
            record["top5"] = is_near & (record["prediction"] >= 0)
        if clean and self._labelled:
            record["label"] = targets.int()
        if clean or self._keep_scores:
            # A copy: the outputs may be a view of something large, or be reused.
            record["scores"] = self._logits(outputs, len(targets))[0].clone()
        return record

    def objective(self, batch: Batch, outputs: Any, targets: torch.Tensor, aim: Draws | None) -> Objective:
        wanted, given, logits = None, self._source.attack_targets, self._score(outputs, targets)[0]
        if aim and given is None:
            wanted = choose_targets(self._options.targets or "random", logits, targets, aim)
        elif aim and given is not None:
            wanted = self._encoded([given[index] for index in batch.indices], targets.device)
            if len(same := batch.indices[(wanted == targets).cpu().numpy()]):
                raise InputError(
                    f"The attack's target is the label itself for {listing(self._source.shown_ids[same])}."
                )
        if self._options.per_group:
            return ClassObjective(self._with_scores, self._group_targets(batch, targets), wanted, persists=True)
        return ClassObjective(self._score, targets, wanted)

    def _with_scores(self, outputs: Any, labels: torch.Tensor) -> tuple[torch.Tensor, Record]:
        decisive, record = self._score(outputs, labels)
        return decisive, record | {"scores": self._logits(outputs, len(labels))[0]}

    @cached_property
    def _labels_of_groups(self) -> np.ndarray:
        flip = int(self._positive == 0)
        return labels_by_group(self._source, lambda labels: np.array(self.labels.encode(labels)) ^ flip) ^ flip

    def _group_targets(self, batch: Batch, own: torch.Tensor) -> torch.Tensor:
        """To turn a patient's answer, every slice is pushed away from the patient's label."""
        if self._options.per_group == "mean" and self._labelled:
            return own
        return send(torch.from_numpy(self._labels_of_groups[batch.indices]), own.device)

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
            units = self._units(clean)
            check_numbering(self._source, self.labels, clean["label"].to_numpy(), clean["prediction"].to_numpy(), units)

    def _bind_to_records(self, clean: pa.Table) -> None:
        if self._width is None:  # Every record came from an earlier start of this run.
            self._bind(len(clean["scores"][0]), [] if "label" in clean.column_names else None)

    def _pooled_scores(self, records: pa.Table, units: np.ndarray) -> torch.Tensor:
        """What the model would return for the group's mean probabilities, or its most positive slice."""
        chances = log_chances(records, self._probabilities).numpy()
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
            labels = torch.from_numpy(
                group_labels(
                    self._scoring.truth ^ flip, units, str(self._options.per_group), self._groups(conditions[0])
                )
                ^ flip
            )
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
        self._scoring = Scoring(
            clean=clean,
            truth=clean["label" if self._labelled else "prediction"].to_numpy(),
            units=self._units(clean),
            is_grouped=self._source.groups is not None,
            names=self.labels.names,
            probabilities=self._probabilities,
            positive=self._positive,
            metric=self.metric,
            of_class=self._of_class,
        )

    def measure(self, records: pa.Table) -> Measures:
        if self._labelled:
            measures = self._scoring.measure(records, in_full=self._options.all_metrics and records is self._clean)
        else:
            measures = Measures()
            for name in METRICS:
                measures.add(name, np.nan, "the data has no labels")
            if not self._options.all_metrics:
                measures.add("agreement", records["correct"].to_numpy().mean())
        self._tally(measures, records, records["prediction"].to_numpy() < 0)
        return measures

    def statistic(self, metric: str, records: pa.Table) -> Statistic:
        return self._scoring.statistic(metric, records)

    def exact_interval(self, records: pa.Table) -> tuple[np.ndarray, str] | None:
        return self._scoring.exact_interval(records)

    def is_no_better_than_constant(self) -> bool:
        return self._scoring.is_no_better_than_constant()

    def is_constant(self) -> bool:
        is_varied = len(np.unique(self._scoring.truth)) > 1 or not self._labelled
        return is_varied and len(self._clean["prediction"].unique()) == 1

    def class_values(self, records: pa.Table) -> pd.Series | None:
        return self._scoring.recalls(records) if self._labelled else None

    def metric_names(self) -> list[str]:
        return [
            self.metric,
            *METRICS,
            *["top5"] * (self.labels.count > 5),
            *USUAL_SPECIFICITIES,
            "ece",
            "brier",
            *class_metric_names(self.labels.distinct),
        ]

    def _about_other_classes(self) -> Iterator[str]:
        own = np.unique(
            self.labels.encode(list(set(self._source.labels))) if self._source.labels else self._scoring.truth
        )
        if len(own) > 1 and (outside := np.count_nonzero(~np.isin(self._clean["prediction"].to_numpy(), own))):
            yield (
                f"The data has {len(own):,} of the model's {self.labels.count:,} classes, and the model chose others "
                f"for {outside:,} of its clean images. To choose among the data's classes alone, as for ImageNet-R "
                "and -A, use --subset (assay.Model(subset=True))."
            )

    def analysis(self, perturbed: Sequence[pa.Table]) -> Analysis:
        keys, macro_matters = (
            self._source.keys[self._clean["sample"].to_numpy()],
            self._options.all_metrics or self.metric in counting.RATES,
        )
        analysis = describe(self._scoring, perturbed, keys, labelled=self._labelled, macro_matters=macro_matters)
        analysis = replace(analysis, notes=[*analysis.notes, *self._about_other_classes()])
        if self._labelled and self._options.all_metrics:
            analysis.tables["reliability"] = self._scoring.reliability()
        return analysis

    def agreement(self, first: pa.Table, second: pa.Table) -> np.ndarray:
        return first["prediction"].to_numpy() == second["prediction"].to_numpy()

    def describe(self) -> dict[str, Any]:
        described: dict[str, Any] = {"metric": self.metric, "outputs": self._network.outputs or "logits"}
        if self._left_out is not None:
            described["subset"] = f"the data's {int((~self._left_out).sum()):,} of {self.labels.count:,} classes"
        if self._positive is not None:
            described |= {"positive": self.labels.names[self._positive], "threshold": self._options.threshold}
        return described

    def kept_for_pairing(self, conditions: Sequence[pa.Table]) -> tuple[Sequence[str], dict[str, Any]]:
        about = {"classes": self.labels.distinct, "positive": self._positive, "probabilities": self._probabilities}
        return SingleLabel.COLUMNS, about

    def caption(self, records: pa.Table, row: int) -> tuple[str, bool]:
        prediction, confidence = (records[name][row].as_py() for name in ("prediction", "confidence"))
        text = f"{self.labels.names[prediction]} {confidence:.0%}" if prediction >= 0 else "non-finite output"
        return text, records["correct"][row].as_py()
