"""A model under perturbations and attacks of rising strength."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from assay.attacks.catalogue import Attack
from assay.data.corrupted import CorruptedTree
from assay.data.opening import allow
from assay.data.options import Data
from assay.errors import InputError, check_choice
from assay.jobs import masking
from assay.jobs.catalogue import known
from assay.jobs.inputs import as_data
from assay.jobs.plan import Selection, Series, select
from assay.jobs.stored import NO_CLEAN, add_corruption_errors, open_tree, stored_plan
from assay.jobs.trial import Outcome, Request, Scored, run_trial
from assay.metrics import robustness
from assay.metrics.measures import Measures
from assay.results.result import Result
from assay.runner.settings import Settings


def sweep(
    request: Request,
    settings: Settings,
    perturbations: Selection | None,
    safe_fraction: float,
    score_weights: Mapping[str, float] | None,
) -> Result:
    data = as_data(request.data)
    if tree := open_tree(data):
        allow(data, "an ImageNet-C tree", "clean")
        plan = stored_plan(tree, perturbations)
        source = tree.first if data.clean is None else tree.originals(Path(data.clean).expanduser())
        request = replace(request, data=Data(source), has_clean=data.clean is not None)
    else:
        plan = select("quick" if perturbations is None else perturbations, known(settings.frost_textures))
    if not 0 < safe_fraction <= 1:
        raise InputError(f"safe_fraction must be above 0 and at most 1, not {safe_fraction}.")
    weights = {series.name: 1.0 for series in plan}
    for name, weight in (score_weights or {}).items():
        check_choice("perturbation in score_weights:", name, weights)
        weights[name] = float(weight)
    if min(weights.values()) < 0 or not 0 < sum(weights.values()) < math.inf:
        raise InputError(f"score_weights must be finite, not negative and not all 0: {weights}.")
    scoring = {"safe_fraction": float(safe_fraction), "score_weights": weights if score_weights else None}
    options = replace(request.options, attacked=any(isinstance(series.scale, Attack) for series in plan))
    scorer = _Scorer(plan, safe_fraction, weights, tree, request.has_clean)
    return run_trial(replace(request, plan=plan, options=options, scoring=scoring), settings, scorer)


@dataclass(frozen=True)
class _Scorer:
    plan: Sequence[Series]
    safe_fraction: float
    weights: Mapping[str, float]
    tree: CorruptedTree | None
    has_clean: bool

    def _table(self, outcome: Outcome, measured: Sequence[Measures]) -> pd.DataFrame:
        """A row per condition, with each metric that the perturbed conditions have."""
        metrics = pd.DataFrame([measures.values for measures in measured])
        metrics = metrics.assign(
            value=metrics[outcome.task.metric], low=outcome.bounds[:, 0], high=outcome.bounds[:, 1]
        )
        if not self.has_clean:
            metrics = metrics.iloc[1:].reindex(metrics.index)
        values = metrics["value"]
        safe = robustness.is_safe(values[0], values, self.safe_fraction) | np.isnan(values[0])
        table = outcome.conditions.join(metrics[["value", "low", "high"]]).assign(change=values - values[0], safe=safe)
        others = metrics.drop(columns=["value", "low", "high"])
        others = others.loc[:, others.iloc[1:].notna().any()]
        moving = others.drop(columns=["non_finite", "no_gradient", "target_rate", "truths"], errors="ignore")
        return table.join(others).join((moving - moving.iloc[0]).add_suffix("_change"))

    def _curves(self, table: pd.DataFrame, void: Mapping[str, str]) -> pd.DataFrame:
        """A row of scores for each perturbation; none for those that are `void`."""
        clean, rows = table["value"].iloc[0], []
        for series in self.plan:
            values = (
                [np.nan] if series.name in void else table.loc[table["perturbation"] == series.name, "value"].tolist()
            )
            flatness, extreme = (
                robustness.flatness(clean, values),
                robustness.extreme(clean, values, self.safe_fraction),
            )
            rows.append((series.name, series.scale.unit, np.mean(values), flatness, extreme, flatness + extreme))
        curves = pd.DataFrame(rows, columns=["perturbation", "unit", "mean", "flatness", "extreme", "score"])
        return curves.assign(weight=list(self.weights.values()))

    def __call__(self, outcome: Outcome) -> Scored:
        metric, measured = outcome.task.metric, [outcome.task.measure(records) for records in outcome.records]
        for measures, records in zip(measured, outcome.records, strict=True):
            if "no_gradient" in records.column_names:
                measures.add("no_gradient", records["no_gradient"].to_numpy().sum())
        table = self._table(outcome, measured)
        notes, void = masking.review(table, len(outcome.records[0]))
        curves = self._curves(table, void)

        reasons = [*void.values(), *(each.reasons[metric] for each in measured if metric in each.reasons)]
        why = next(iter(reasons), f"clean {metric} is 0") if self.has_clean else NO_CLEAN
        totals, clean, mpc = Measures(), table["value"].iloc[0], curves["mean"].mean(skipna=False)
        totals.add("clean", clean, why)
        totals.add("mpc", mpc, why)
        totals.add("rpc", mpc / clean if clean > 0 else np.nan, why)
        weighted = curves[curves["weight"] > 0]
        totals.add("robustness", np.average(weighted["score"], weights=weighted["weight"]), why)
        if self.tree:
            notes += add_corruption_errors(totals, table, self.tree)
        for score in ("flatness", "extreme"):
            for name, value in zip(curves["perturbation"], curves[score], strict=True):
                totals.add(f"{score}/{name}", value, void.get(name, why))
        if failures := int(table["non_finite"].sum()):
            notes.append(f"{failures:,} perturbed output(s) were NaN or infinite, and count as wrong.")
        return Scored(measures=totals, table=table, tables={"scores": curves}, notes=notes)
