"""The jobs that score one model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.facade.base import Jobs

if TYPE_CHECKING:
    from assay.jobs.plan import Selection
    from assay.results.result import Result


def _names(given: str | Sequence[str] | None) -> tuple[str, ...] | None:
    return (given,) if isinstance(given, str) else tuple(given or ()) or None


class ModelJobs(Jobs):
    def evaluate(
        self,
        model: Any,
        data: Any,
        *,
        positive: str | int | None = None,
        threshold: float = 0.5,
        metrics: str | Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        min_confidence: float = 0.25,
        max_detections: int = 100,
        ap_intervals: bool = False,
        pictures: bool = True,
        run_id: str | None = None,
        out: str | Path | None = None,
    ) -> "Result":
        """A model's metrics on clean data, with a row per class. The arguments are those of `sweep`."""
        from assay.jobs.evaluate import evaluate
        from assay.jobs.trial import Request
        from assay.metrics.detection import Rules
        from assay.tasks.base import TaskOptions

        rules = Rules(low=low, high=high, min_confidence=min_confidence, max_detections=max_detections)
        options = TaskOptions(
            positive=positive,
            threshold=threshold,
            metrics=_names(metrics),
            rules=rules,
            ap_intervals=ap_intervals,
            all_metrics=True,
        )
        request = Request(
            job="evaluate", model=model, data=data, options=options, pictures=pictures, run_id=run_id, out=out
        )
        return evaluate(request, self._settings)

    def sweep(
        self,
        model: Any,
        data: Any,
        perturbations: "Selection | None" = None,
        out: str | Path | None = None,
        *,
        metric: str | None = None,
        safe_fraction: float = 0.8,
        score_weights: Mapping[str, float] | None = None,
        positive: str | int | None = None,
        threshold: float = 0.5,
        targets: str | Sequence[int | str] | None = None,
        attack_steps: int | None = None,
        attack_queries: int | None = None,
        metrics: str | Sequence[str] | None = None,
        low: float = 0.3,
        high: float = 0.5,
        min_confidence: float = 0.25,
        max_detections: int = 100,
        ap_intervals: bool = False,
        perturb_at: str = "image",
        keep_scores: bool = False,
        pictures: bool = True,
        run_id: str | None = None,
    ) -> "Result":
        """A model under perturbations of rising strength, with a row per condition.

        Args:
            model: A module or callable on float images in [0, 1], a spec such as ``"timm:NAME"``, or `assay.Model`.
            data: A folder, a table, ``(images, labels)``, a Dataset, a DataLoader, or `assay.Data`.
            perturbations: A name or suite, a list of them, or ``{name: [strengths]}``. By default ``"quick"``;
                for an ImageNet-C tree, the corruptions in it.
            out: The run folder to write. The same call carries an unfinished one on.
            metric: The headline metric: ``accuracy`` (the default), ``precision``, ``recall``, ``f1`` or ``auc``;
                for a detector ``ap`` (the default) or another of its metrics for which higher is better.
            safe_fraction: The share of the clean value that counts as safe.
            score_weights: Each perturbation's weight in `robustness`; 1 where it is not named.
            positive: Of two named classes, the one that precision and recall are about.
            threshold: With two classes, the probability above which a sample is called positive.
            targets: For targeted attacks: ``"random"`` (the default), ``"least_likely"``, or a class per sample.
            attack_steps: Gradient steps per budget; by default 10 for `pgd` and 100 for `apgd`.
            attack_queries: Queries per budget for `square`; by default 1,000.
            metrics: With `low`, `high`, `min_confidence` and `max_detections`: for a detector, as in `detections`.
            ap_intervals: Bootstrap intervals for AP too, which takes 1,000 evaluations of each condition.
            perturb_at: ``"model"`` perturbs a detector's images after its resize, not at their own size.
            keep_scores: Keep every class's score under every condition, not only for clean data.
            pictures: Whether the report shows example images from the data.
            run_id: Vouches that a callable or a Dataset, which cannot be hashed, is the same as in `out`.
        """
        from assay.attacks.arena import Effort
        from assay.jobs.sweep import sweep
        from assay.jobs.trial import Request
        from assay.metrics.detection import Rules
        from assay.tasks.base import TaskOptions

        rule, given = (targets, None) if isinstance(targets, str) else (None, targets)
        request = Request(
            job="sweep",
            model=model,
            data=data,
            options=TaskOptions(
                metric=metric,
                positive=positive,
                threshold=threshold,
                keep_scores=keep_scores,
                targets=rule,
                metrics=_names(metrics),
                rules=Rules(low=low, high=high, min_confidence=min_confidence, max_detections=max_detections),
                ap_intervals=ap_intervals,
                perturb_at=perturb_at,
            ),
            effort=Effort(steps=attack_steps, queries=attack_queries),
            attack_targets=given,
            pictures=pictures,
            run_id=run_id,
            out=out,
        )
        return sweep(request, self._settings, perturbations, safe_fraction, score_weights)
