"""The options of the jobs that score a model on data. `Engine.sweep` says what each means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral

from assay.attacks.arena import AttackOptions
from assay.core.errors import InputError
from assay.metrics.detection import Rules
from assay.tasks.base import TaskOptions


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """A sweep's keyword arguments, which are also the keys of a plan's ``[sweep]``. Other jobs take some of them."""

    metric: str | None = None
    safe_fraction: float = 0.8
    score_weights: Mapping[str, float] | None = None
    positive: str | int | None = None
    threshold: float = 0.5
    per_group: str | None = None
    samples: int | None = None
    targets: str | Sequence[int | str] | None = None
    attack_steps: int | None = None
    attack_queries: int | None = None
    save_examples: bool = False
    metrics: str | Sequence[str] | None = None
    low: float = 0.3
    high: float = 0.5
    min_confidence: float = 0.25
    max_detections: int = 100
    surface_tolerance: float = 1.0
    ap_intervals: bool = True
    perturb_at: str = "image"
    keep_scores: bool = False
    tolerance: float | None = None
    pictures: bool = True
    run_id: str | None = None

    def __post_init__(self) -> None:
        if self.samples is not None and not (isinstance(self.samples, Integral) and self.samples > 0):
            raise InputError(f"samples must be a positive whole number, not {self.samples!r}.")
        if self.tolerance is not None and not 0 < self.tolerance < 0.5:
            raise InputError(f"tolerance is half an interval's width, above 0 and below 0.5; not {self.tolerance}.")

    @property
    def attack_targets(self) -> Sequence[int | str] | None:
        """A class for each sample, if `targets` is that and not the name of a rule."""
        return None if isinstance(self.targets, str) else self.targets

    def for_attacks(self) -> AttackOptions:
        return AttackOptions(steps=self.attack_steps, queries=self.attack_queries)

    def for_task(self, *, all_metrics: bool, attacked: bool) -> TaskOptions:
        return TaskOptions(
            metric=self.metric,
            positive=self.positive,
            threshold=self.threshold,
            keep_scores=self.keep_scores,
            targets=self.targets if isinstance(self.targets, str) else None,
            metrics=(self.metrics,) if isinstance(self.metrics, str) else tuple(self.metrics or ()) or None,
            rules=Rules(
                low=self.low, high=self.high, min_confidence=self.min_confidence, max_detections=self.max_detections
            ),
            surface_tolerance=self.surface_tolerance,
            ap_intervals=self.ap_intervals,
            perturb_at=self.perturb_at,
            per_group=self.per_group,
            all_metrics=all_metrics,
            attacked=attacked,
        )
