"""`Engine.sweep`: a model under perturbations and attacks of rising strength."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from assay.core.errors import InputError, check_choice
from assay.data.options import allow, as_data
from assay.results.result import Result
from assay.runner.catalogue import known
from assay.runner.conditions import Selection, select
from assay.runner.context import Context
from assay.runner.driver import run_jobs
from assay.runner.evaluation import Request
from assay.runner.imagenet_c import open_tree, stored_plan
from assay.runner.options import RunOptions
from assay.runner.robustness import SweepScorer
from assay.runner.scoring import EvaluationJob, Scorer
from assay.runner.settings import Settings


def sweep(
    model: Any, data: Any, selection: Selection | None, options: RunOptions, folder: Path | None, settings: Settings
) -> Result:
    def open_job(context: Context) -> list[EvaluationJob]:
        request, score = plan_sweep(model, data, selection, options, settings)
        return [EvaluationJob(replace(request, folder=folder), score, context)]

    return run_jobs(open_job, settings)[0]


def plan_sweep(
    model: Any, data: Any, selection: Selection | None, options: RunOptions, settings: Settings
) -> tuple[Request, Scorer]:
    """A sweep's request, with its data opened and its conditions chosen, and what will score it."""
    stated = as_data(data)
    if tree := open_tree(stated):
        allow(stated, "ImageNet-C or CIFAR-C", "clean")
        plan = stored_plan(tree, selection)
        source = tree.first if stated.clean is None else tree.originals(stated.clean)
        request = replace(Request.of("sweep", model, source, options, None), has_clean=stated.clean is not None)
    else:
        request = Request.of("sweep", model, stated, options, None)
        plan = select(
            "quick" if selection is None else selection, known(settings.frost_textures), request.source.holds_volumes
        )
    if not 0 < options.safe_fraction <= 1:
        raise InputError(f"safe_fraction must be above 0 and at most 1, not {options.safe_fraction}.")
    weights = {series.name: 1.0 for series in plan}
    for name, weight in (options.score_weights or {}).items():
        check_choice("perturbation in score_weights:", name, weights)
        weights[name] = float(weight)
    if min(weights.values()) < 0 or not 0 < sum(weights.values()) < math.inf:
        raise InputError(f"score_weights must be finite, not negative and not all 0: {weights}.")
    scoring = {
        "safe_fraction": float(options.safe_fraction),
        "score_weights": weights if options.score_weights else None,
    }
    scorer = SweepScorer(plan, options.safe_fraction, weights, tree, request.has_clean)
    return replace(request, plan=plan, scoring=scoring), scorer
