"""What a task provides. The runner and the jobs know no task by name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from assay.attacks.objective import Objective
from assay.core.errors import InputError, check_choice, listing
from assay.core.overlay import Mark, Outlines
from assay.data.batch import Batch
from assay.data.sources.base import Source
from assay.metrics.detection import Rules
from assay.metrics.intervals import Statistic
from assay.metrics.measures import Measures
from assay.models.network import Network
from assay.models.options import Model
from assay.perturb.draws import Draws
from assay.tasks.analysis import Analysis
from assay.tasks.pooling import RULES
from assay.tasks.records import Pending, Record


@dataclass(frozen=True, kw_only=True)
class TaskOptions:
    """The user's choices about scoring; see `Engine.sweep`. `all_metrics` is set where no single one is the point."""

    metric: str | None = None
    positive: str | int | None = None
    threshold: float = 0.5
    keep_scores: bool = False
    targets: str | None = None
    metrics: tuple[str, ...] | None = None
    rules: Rules = field(default_factory=Rules)
    surface_tolerance: float = 1.0
    ap_intervals: bool = True
    perturb_at: str = "image"
    per_group: str | None = None
    all_metrics: bool = False
    attacked: bool = False

    def __post_init__(self) -> None:
        check_choice("value of perturb_at", self.perturb_at, ("image", "model"))
        check_choice("rule for per_group", self.per_group or "mean", RULES)
        if not 0 < self.threshold < 1:
            raise InputError(f"threshold must lie between 0 and 1, not {self.threshold}.")
        if not 0 <= self.surface_tolerance < math.inf:
            raise InputError(f"surface_tolerance must be a distance from 0 up, not {self.surface_tolerance}.")

    @property
    def threshold_odds(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))

    def refuse(self, kind: str, *names: str) -> None:
        """Refuse options that this kind of model would ignore."""
        if idle := [name for name in names if getattr(self, name) != getattr(TaskOptions(), name)]:
            shown = listing(idle).replace("rules", "--low, --high, --min-confidence or --max-detections")
            raise InputError(f"The option {shown} does not apply to {kind}.")


class Task(ABC):
    """While the model runs, `targets` and `record` are called for each batch, and `check` as records reach the host.

    The other methods take whole conditions: Arrow tables in sample order, with ``sample`` and a record's fields.
    """

    metric: str
    """The headline metric."""
    pictured = 256
    """How many samples, those with the least keys, the report's strips may be chosen from."""
    rival_samples = 64
    """From how many samples on `sample_scores` can tell a wrong normalisation from a right one."""
    is_classifier = False
    """Whether it has the four metrics that `Engine.compare` blends into L."""
    _clean: pa.Table

    @classmethod
    def adapt(cls, network: Network, options: Model) -> tuple[Network, Model]:
        """The network as this task runs it, and the options that are still to be applied."""
        if idle := [name for name in ("patch", "slices", "sigmoid") if getattr(options, name) is not None]:
            raise InputError(f"{idle[0]} applies only to segmenters.")
        return network, options

    @classmethod
    def fit(cls, network: Network, options: Model, source: Source) -> Network:
        """The network as it runs on this data, once its options have been applied."""
        return network

    def __init__(self, network: Network, source: Source, options: TaskOptions) -> None:
        if source.task not in (None, network.task):
            data, hint = source.shown_name, " Name the folder of masks with --masks." * (network.task == "segmentation")
            raise InputError(f"{data} is labelled for {source.task}, but {network.name} is for {network.task}.{hint}")
        if source.ignore and network.task != "segmentation":
            raise InputError("ignore applies only to a segmenter's masks.")
        if options.per_group and type(self).per_group is Task.per_group:
            raise InputError(f"The option per_group does not apply to {network.task}.")
        if options.per_group and source.groups is None:
            raise InputError("Scoring by group needs groups: a column called group or patient, or --column group=NAME.")
        self._network, self._source, self._options, self._labelled = network, source, options, True

    @property
    def is_labelled(self) -> bool:
        """Otherwise the model's own clean answers stand in for the truth."""
        return self._labelled

    def _units(self, records: pa.Table) -> np.ndarray:
        """Each row's group, numbered by name or key so that the order of the samples changes no interval."""
        names = self._source.keys if self._source.groups is None else self._source.groups
        return np.unique(names[records["sample"].to_numpy()], return_inverse=True)[1]

    def _groups(self, records: pa.Table) -> np.ndarray | None:
        """Each row's group, as a message may name it."""
        return None if (groups := self._source.shown_groups) is None else groups[records["sample"].to_numpy()]

    def _past_threshold(self, logits: torch.Tensor, positive: int | None) -> torch.Tensor:
        """Logits whose largest is the prediction, also under a threshold other than 0.5."""
        if self._options.threshold == 0.5:
            return logits
        chosen = torch.arange(2, device=logits.device).eq(positive or 0)
        return logits - self._options.threshold_odds * chosen.view(2, *[1] * (logits.ndim - 2))

    def _refuse_failures(self, clean: pa.Table, failed: np.ndarray) -> None:
        if len(names := self._source.shown_ids[clean["sample"].to_numpy()[failed]]):
            raise InputError(f"The model gives NaN or infinite outputs on clean images: {listing(names)}.")

    def _tally(self, measures: Measures, records: pa.Table, failed: np.ndarray) -> None:
        """Add what a sweep counts for every task."""
        if not (self._options.all_metrics and records is self._clean):
            measures.add("non_finite", failed.sum())
        if "target_hit" in records.column_names:
            measures.add("target_rate", records["target_hit"].to_numpy().mean())
        if "no_gradient" in records.column_names:
            measures.add("no_gradient", records["no_gradient"].to_numpy().sum())

    @abstractmethod
    def targets(self, batch: Batch, outputs: Any) -> Any:
        """What the batch is scored against, given the model's clean `outputs` for it."""

    def moved(self, targets: Any, maps: torch.Tensor, through: int) -> Any:
        """The targets once the images have been warped by these `maps`. A volume's slices lie along `through`."""
        return targets

    @abstractmethod
    def record(self, outputs: Any, targets: Any, *, clean: bool) -> Pending:
        """Reduce outputs to what the metrics need, without reading the device."""

    @abstractmethod
    def objective(self, batch: Batch, outputs: Any, targets: Any, aim: Draws | None) -> Objective:
        """What an attack on this batch climbs, and when it has won. A targeted attack brings draws to `aim` with."""

    @property
    def falls_early(self) -> bool:
        """Whether most samples leave an attack before its end, so that it pays to pool several batches' survivors."""
        return False

    @property
    def can_screen(self) -> bool:
        """Whether only its decisions on perturbed samples count, so that `decide` and `amend` can serve screening."""
        return False

    def decide(self, outputs: Any, samples: int) -> Record:
        """The part of a record that needs no labels, with a ``prediction`` and the ``_margin`` by which it won."""
        raise NotImplementedError

    def amend(self, records: pd.DataFrame, clean: pa.Table) -> pd.DataFrame:
        """Bring the rest of a condition's records into line with new decisions."""
        raise NotImplementedError

    def settle(self, kept: Record, outputs: Any, targets: Any) -> Pending:
        """A condition's record, from what was kept of an attack's best attempts. `outputs` are the clean ones."""
        return kept

    def per_group(self, conditions: Sequence[pa.Table], units: np.ndarray) -> list[pa.Table]:
        """The same conditions with a row for each group, under its first sample. Some tasks have no such thing."""
        raise NotImplementedError

    @abstractmethod
    def check(self, clean: pa.Table) -> None:
        """Raise InputError if some of the clean records show that the run cannot give right numbers."""

    @property
    def has_rival_readings(self) -> bool:
        """Whether `check_readings` could find anything."""
        return False

    def check_readings(self, clean: pa.Table) -> None:  # noqa: B027 - most labels can be read in only one way
        """Raise InputError if another usual reading of the labels plainly fits these clean records better."""

    @abstractmethod
    def sample_scores(self, clean: pa.Table) -> np.ndarray:
        """How well each of some clean, labelled samples went, from 0 to 1."""

    def worst(self, conditions: Sequence[pa.Table]) -> pa.Table:
        """Each sample's record from the condition in which it went worst."""
        shared = [name for name in conditions[0].column_names if all(name in own.column_names for own in conditions)]
        chosen, count = np.argmin([self._outcomes(own) for own in conditions], axis=0), len(conditions[0])
        joined = pa.concat_tables(
            [own.select([name for name in shared if name != "no_gradient"]) for own in conditions]
        )
        return joined.take(chosen * count + np.arange(count)).combine_chunks()

    def _outcomes(self, records: pa.Table) -> np.ndarray:
        """How well each sample went under any condition."""
        return self.sample_scores(records)

    def least_useful_score(self, clean: pa.Table) -> float:
        """A mean of `sample_scores` on these samples that no model reaches by luck, or by a constant answer."""
        return 0.5

    @abstractmethod
    def begin_scoring(self, clean: pa.Table) -> None:
        """Take in all the clean records, before any of the methods below."""

    @abstractmethod
    def measure(self, records: pa.Table) -> Measures:
        """Every metric of one condition."""

    def headline(self, records: pa.Table) -> float:
        return self.measure(records).values.get(self.metric, np.nan)

    @abstractmethod
    def statistic(self, metric: str, records: pa.Table) -> Statistic:
        """One condition's metric under the resampling of samples or groups."""

    @abstractmethod
    def is_no_better_than_constant(self) -> bool:
        """Whether some answer that ignores the image would do as well on the clean data."""

    def is_constant(self) -> bool:
        """Whether the model gives all clean samples one answer, though they call for several."""
        return False

    def class_values(self, records: pa.Table) -> pd.Series | None:
        """By name, each class's recall or Dice, if there are few classes. The series is named after the figure."""
        return None

    @abstractmethod
    def metric_names(self) -> list[str]:
        """Every name that `measure` or `analysis` could give. It needs one batch to have been through `targets`."""

    @property
    def no_intervals(self) -> str | None:
        """Why the headline metric is not resampled, if it is not."""
        return None

    def exact_interval(self, records: pa.Table) -> tuple[np.ndarray, str] | None:
        """Bounds on the headline metric and the method's name, where a formula gives them."""
        return None

    def agreement(self, first: pa.Table, second: pa.Table) -> np.ndarray:
        """For each sample, whether two clean records of it come to the same."""
        return np.array([self.caption(first, row) == self.caption(second, row) for row in range(len(first))])

    @abstractmethod
    def analysis(self, perturbed: Sequence[pa.Table]) -> Analysis:
        """Break the clean records down, beside the other conditions if there are any."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The task's settings as they were applied, ``metric`` among them."""

    @abstractmethod
    def kept_for_pairing(self, conditions: Sequence[pa.Table]) -> tuple[Sequence[str], dict[str, Any]]:
        """The columns of these records that the task's `Scorecard` reads, and what it must know about them."""

    @abstractmethod
    def caption(self, records: pa.Table, row: int) -> tuple[str, bool]:
        """What the model made of one sample, and whether that was right."""

    def marks(self, records: pa.Table, row: int) -> list[Mark] | Outlines | None:
        """Boxes or masks to draw over one sample."""
        return None


def above_constant_answer(labels: np.ndarray) -> float:
    """A quarter of the way from always giving the commonest label to always being right."""
    commonest = np.unique(labels, axis=0, return_counts=True)[1].max() / len(labels)
    return commonest + (1 - commonest) / 4
