"""The jobs that run a model on labelled data."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.facade.base import Jobs

if TYPE_CHECKING:
    from assay.results.result import Result
    from assay.runner.conditions import Selection
    from assay.runner.evaluation import Request
    from assay.runner.scoring import Scorer


class ModelJobs(Jobs):
    def evaluate(
        self,
        model: Any,
        data: Any,
        *,
        metric: str | None = None,
        positive: str | int | None = None,
        threshold: float = 0.5,
        per_group: str | None = None,
        samples: int | None = None,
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
        from assay.jobs.requests import request_of

        return evaluate(request_of("evaluate", locals()), self._settings)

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
        per_group: str | None = None,
        samples: int | None = None,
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
        tolerance: float | None = None,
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
                for a detector ``ap`` (the default) or another of its metrics for which higher is better; for a
                segmenter ``dice`` (the default) or ``iou``; for a multi-label model ``auc`` is the default.
            safe_fraction: The share of the clean value that counts as safe.
            score_weights: Each perturbation's weight in `robustness`; 1 where it is not named.
            positive: Of two named classes, the one that precision and recall are about.
            threshold: With two classes, the probability above which a sample is called positive.
            per_group: Score groups, such as patients, by their samples' ``"mean"`` or ``"max"`` probability.
            samples: Use only this many, chosen by the seed; with groups, whole ones until there are as many.
            targets: For targeted attacks: ``"random"`` (the default), ``"least_likely"``, or a class per sample.
            attack_steps: Gradient steps per budget; by default 10 for `pgd` and 100 for `apgd`.
            attack_queries: Queries per budget for `square`; by default 1,000.
            metrics: With `low`, `high`, `min_confidence` and `max_detections`: for a detector, as in `detections`.
            ap_intervals: Bootstrap intervals for AP too, which takes 1,000 evaluations of each condition.
            perturb_at: ``"model"`` perturbs a detector's images after its resize, not at their own size.
            keep_scores: Keep every class's score under every condition, not only for clean data.
            tolerance: Stop once every interval reaches no further than this from its middle.
            pictures: Whether the report shows example images from the data.
            run_id: Vouches that a callable or a Dataset, which cannot be hashed, is the same as in `out`.
        """
        given = {name: value for name, value in locals().items() if name != "self"}
        from assay.runner.running import run_evaluations

        return run_evaluations(lambda: [self._planned(**given)], self._settings)[0]

    def _planned(self, *arguments: Any, **options: Any) -> "tuple[Request, Scorer]":
        """What `sweep` would run, and what would score it, for these arguments."""
        from assay.jobs.requests import request_of
        from assay.jobs.sweep import as_sweep

        (call := inspect.signature(self.sweep).bind(*arguments, **options)).apply_defaults()
        scoring = (call.arguments[name] for name in ("perturbations", "safe_fraction", "score_weights"))
        return as_sweep(request_of("sweep", call.arguments), self._settings, *scoring)

    def compare(
        self,
        models: Mapping[str, Any] | Sequence[Any],
        data: Any,
        perturbations: "Selection | None" = None,
        out: str | Path | None = None,
        *,
        metric_weights: Mapping[str, float] | Sequence[float] | None = None,
        k: float | None = None,
        metric: str | None = None,
        safe_fraction: float = 0.8,
        score_weights: Mapping[str, float] | None = None,
        positive: str | int | None = None,
        threshold: float = 0.5,
        per_group: str | None = None,
        samples: int | None = None,
        attack_steps: int | None = None,
        attack_queries: int | None = None,
        run_id: str | None = None,
    ) -> "Result":
        """Rank classifiers by quality against size, with a row per model. The data is decoded once for them all.

        Args:
            models: ``{name: model}``, or a list of specs or checkpoints, which then name them.
            perturbations: If given, each model is swept too. This and the remaining arguments are as in `sweep`.
            metric_weights: The shares of accuracy, precision, recall and AUC in L; a quarter each by default.
            k: How much their standard deviation counts against L; by default twice the least share.
        """
        from assay.jobs.compare import compare
        from assay.jobs.requests import request_of
        from assay.jobs.sweep import as_sweep
        from assay.metrics.comparison import Blend

        request = request_of("compare", locals() | {"model": models})
        swept = partial(as_sweep, request, self._settings, perturbations, safe_fraction, score_weights)
        return compare(
            swept if perturbations is not None else lambda: (request, None), Blend.of(metric_weights, k), self._settings
        )
