"""`Engine.sweep`: a model under perturbations and attacks of rising strength."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from assay.attacks import diagnostics
from assay.core.errors import InputError, check_choice
from assay.data.options import as_data
from assay.data.sources.imagenet_c import CorruptedTree
from assay.data.sources.registry import allow
from assay.metrics import robustness
from assay.metrics.classification import ratio
from assay.metrics.intervals import bounds
from assay.metrics.measures import Measures
from assay.results.result import Result
from assay.runner.catalogue import known
from assay.runner.conditions import Selection, select
from assay.runner.context import Context
from assay.runner.driver import run_jobs
from assay.runner.evaluation import Request
from assay.runner.imagenet_c import NO_CLEAN, add_corruption_errors, open_tree, stored_plan
from assay.runner.options import RunOptions
from assay.runner.predictions import Predictions
from assay.runner.scoring import EvaluationJob, Scored, Scorer
from assay.runner.settings import Settings
from assay.runner.step import Series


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
        allow(stated, "an ImageNet-C tree", "clean")
        plan = stored_plan(tree, selection)
        source = tree.first if stated.clean is None else tree.originals(Path(stated.clean).expanduser())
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
    scorer = _Scorer(plan, options.safe_fraction, weights, tree, request.has_clean)
    return replace(request, plan=plan, scoring=scoring), scorer


@dataclass(frozen=True)
class _Scorer:
    plan: Sequence[Series]
    safe_fraction: float
    weights: Mapping[str, float]
    tree: CorruptedTree | None
    has_clean: bool

    def _table(self, predictions: Predictions) -> pd.DataFrame:
        """A row per condition, with each metric that the perturbed conditions have."""
        metrics = predictions.metrics()
        if not self.has_clean:
            metrics = metrics.iloc[1:].reindex(metrics.index)
        values = metrics["value"]
        safe = robustness.is_safe(values[0], values, self.safe_fraction) | np.isnan(values[0])
        table = predictions.evaluation.conditions.join(metrics[["value", "low", "high"]]).assign(
            change=values - values[0], safe=safe
        )
        others = metrics.drop(columns=["value", "low", "high"])
        others = others.loc[:, others.iloc[1:].notna().any()]
        moving = others.drop(
            columns=["non_finite", "no_gradient", "target_rate", "truths", "one_empty"], errors="ignore"
        )
        return table.join(others).join((moving - moving.iloc[0]).add_suffix("_change"))

    def _scores(self, names: pd.Series, values: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Each perturbation's scores and the totals, from the conditions' values, or from their draws."""
        clean, curves = values[0], [values[(names == series.name).to_numpy()] for series in self.plan]
        mean = np.array([curve.mean(axis=0) for curve in curves])
        flatness = np.array([robustness.flatness(clean, curve) for curve in curves])
        extreme = np.array([robustness.extreme(clean, curve, self.safe_fraction) for curve in curves])
        score, weights = flatness + extreme, np.array(list(self.weights.values()))
        totals = {
            "clean": clean,
            "mpc": mean.mean(axis=0),
            "rpc": ratio(mean.mean(axis=0), clean),
            "robustness": np.average(score[weights > 0], axis=0, weights=weights[weights > 0]),
        }
        return {"mean": mean, "flatness": flatness, "extreme": extreme, "score": score}, totals

    def __call__(self, predictions: Predictions) -> Scored:
        metric, measured, table = predictions.task.metric, predictions.measures, self._table(predictions)
        notes, void = diagnostics.review(table, len(predictions.records[0]))
        names = table["perturbation"]
        scores, overall = self._scores(names, table["value"].mask(names.isin(void)).to_numpy())
        curves = pd.DataFrame(
            {"perturbation": list(self.weights), "unit": [series.distortion.unit for series in self.plan]}
        )
        curves, draws = (
            curves.assign(**scores, weight=list(self.weights.values())),
            self._scores(names, predictions.draws)[1],
        )
        reasons = [*void.values(), *(each.reasons[metric] for each in measured if metric in each.reasons)]
        why = next(iter(reasons), f"clean {metric} is 0") if self.has_clean else NO_CLEAN
        totals = Measures()
        for name, value in overall.items():
            totals.add(name, value, why)
            totals.add_interval(name, predictions.intervals[0][0] if name == "clean" else bounds(draws[name]))
        if self.tree:
            notes += add_corruption_errors(totals, table, self.tree)
        for score in ("flatness", "extreme"):
            for name, value in zip(curves["perturbation"], curves[score], strict=True):
                totals.add(f"{score}/{name}", value, void.get(name, why))
        if tolerance := predictions.evaluation.request.options.tolerance:
            totals.add("images_used", used := len(predictions.samples))
            widest = (table["high"] - table["low"]).max() / 2
            notes.append(
                f"For a tolerance of {tolerance:g}, {used:,} of {len(predictions.evaluation.source):,} images were "
                f"used, in a seeded random order. The widest interval is ±{widest:.4f}."
            )
        if failures := int(table["non_finite"].sum()):
            notes.append(f"{failures:,} perturbed output(s) were NaN or infinite, and count as wrong.")
        return Scored(measures=totals, table=table, tables={"scores": curves}, notes=notes, draws=draws)
