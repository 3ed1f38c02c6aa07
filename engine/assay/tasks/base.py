"""What a task provides. The runner and the jobs know no task by name."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from assay.attacks.arena import Goal
from assay.data.batch import Batch
from assay.errors import InputError, check_choice, listing
from assay.metrics.detection import Rules
from assay.metrics.measures import Measures
from assay.overlay import Mark
from assay.perturb.draws import Draws
from assay.tasks.findings import Findings

Record = dict[str, torch.Tensor]
"""One condition's outcome for a batch: a few small tensors with a row per sample, left on the device.

A tensor of (samples, k, columns) is a table for each sample, padded with rows of NaN.
"""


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
    ap_intervals: bool = False
    perturb_at: str = "image"
    all_metrics: bool = False
    attacked: bool = False

    def __post_init__(self) -> None:
        check_choice("value of perturb_at", self.perturb_at, ("image", "model"))

    def refuse(self, kind: str, *names: str) -> None:
        """Refuse options that this kind of model would ignore."""
        if idle := [name for name in names if getattr(self, name) != getattr(TaskOptions(), name)]:
            shown = listing(idle).replace("rules", "low, high, min_confidence or max_detections")
            raise InputError(f"The option {shown} does not apply to {kind}.")


class Task(ABC):
    """While the model runs, `targets` and `record` are called for each batch, and `check` as records reach the host.

    The other methods take whole conditions: Arrow tables in sample order, with ``sample`` and a record's fields.
    """

    metric: str
    """The headline metric."""

    @abstractmethod
    def targets(self, batch: Batch, outputs: Any) -> Any:
        """What the batch is scored against, given the model's clean `outputs` for it."""

    @abstractmethod
    def record(self, outputs: Any, targets: Any, *, clean: bool) -> Record:
        """Reduce outputs to what the metrics need, without reading the device."""

    @abstractmethod
    def goal(self, batch: Batch, outputs: Any, targets: Any, aim: Draws | None) -> Goal:
        """What an attack on this batch climbs, and when it has won. A targeted attack brings draws to `aim` with."""

    @abstractmethod
    def check(self, clean: pa.Table) -> None:
        """Raise InputError if some of the clean records show that the run cannot give right numbers."""

    @abstractmethod
    def begin_scoring(self, clean: pa.Table) -> None:
        """Take in all the clean records, before any of the methods below."""

    @abstractmethod
    def measure(self, records: pa.Table) -> Measures:
        """Every metric of one condition."""

    @abstractmethod
    def intervals(self, conditions: Sequence[pa.Table], units: np.ndarray, seed: int) -> tuple[np.ndarray, str]:
        """(conditions, 2) bounds on the headline metric, and the method's name. `units` numbers each sample's group."""

    @abstractmethod
    def findings(self, perturbed: Sequence[pa.Table]) -> Findings:
        """Break the clean records down, beside the other conditions if there are any."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The task's settings as they were applied, ``metric`` among them."""

    @abstractmethod
    def caption(self, records: pa.Table, row: int) -> tuple[str, bool]:
        """What the model made of one sample, and whether that was right."""

    def marks(self, records: pa.Table, row: int) -> list[Mark] | None:
        """Boxes to draw over one sample."""
        return None
