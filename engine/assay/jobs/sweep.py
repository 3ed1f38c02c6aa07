"""A model under perturbations of rising strength."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from assay.errors import InputError, check_choice
from assay.jobs.trial import Outcome, Request, Scored, run_trial
from assay.metrics import robustness
from assay.metrics.measures import Measures
from assay.perturb.catalogue import PERTURBATIONS, Selection, Series, select
from assay.results.result import Result
from assay.runner.settings import Settings


def sweep(
    request: Request,
    settings: Settings,
    perturbations: Selection,
    safe_fraction: float,
    score_weights: Mapping[str, float] | None,
) -> Result:
    plan = select(perturbations, PERTURBATIONS)
    if not 0 < safe_fraction <= 1:
        raise InputError(f"safe_fraction must be above 0 and at most 1, not {safe_fraction}.")
    weights = {series.name: 1.0 for series in plan}
    for name, weight in (score_weights or {}).items():
        check_choice("perturbation in score_weights:", name, weights)
        weights[name] = float(weight)
    if min(weights.values()) < 0 or not 0 < sum(weights.values()) < math.inf:
        raise InputError(f"score_weights must be finite, not negative and not all 0: {weights}.")
    scoring = {"safe_fraction": float(safe_fraction), "score_weights": weights if score_weights else None}
    request = replace(request, plan=plan, scoring=scoring)
    return run_trial(request, settings, partial(_score, plan, safe_fraction, weights))


def _curves(table: pd.DataFrame, plan: Sequence[Series], safe_fraction: float) -> pd.DataFrame:
    """A row of scores for each perturbation."""
    clean, rows = table["value"].iloc[0], []
    for series in plan:
        values = table.loc[table["perturbation"] == series.name, "value"].tolist()
        flatness, extreme = robustness.flatness(clean, values), robustness.extreme(clean, values, safe_fraction)
        rows.append((series.name, series.scale.unit, np.mean(values), flatness, extreme, flatness + extreme))
    return pd.DataFrame(rows, columns=["perturbation", "unit", "mean", "flatness", "extreme", "score"])


def _score(plan: Sequence[Series], safe_fraction: float, weights: Mapping[str, float], outcome: Outcome) -> Scored:
    metric = outcome.task.metric
    measured = [outcome.task.measure(records) for records in outcome.records]
    others = pd.DataFrame([measures.values for measures in measured])
    values = others[metric]
    clean = values.iloc[0]
    table = outcome.conditions.assign(
        value=values,
        low=outcome.bounds[:, 0],
        high=outcome.bounds[:, 1],
        change=values - clean,
        safe=robustness.is_safe(clean, values, safe_fraction),
    ).join(others.loc[:, others.iloc[1:].notna().any()])
    curves = _curves(table, plan, safe_fraction).assign(weight=list(weights.values()))

    why = next(
        (measures.reasons[metric] for measures in measured if metric in measures.reasons), f"clean {metric} is 0"
    )
    totals, mpc = Measures(), curves["mean"].mean(skipna=False)
    totals.add("clean", clean, why)
    totals.add("mpc", mpc, why)
    totals.add("rpc", mpc / clean if clean > 0 else np.nan, why)
    weighted = curves[curves["weight"] > 0]
    totals.add("robustness", np.average(weighted["score"], weights=weighted["weight"]), why)
    for score in ("flatness", "extreme"):
        for name, value in zip(curves["perturbation"], curves[score], strict=True):
            totals.add(f"{score}/{name}", value, why)

    notes = []
    if failures := int(others["non_finite"].sum()):
        notes.append(f"{failures:,} perturbed output(s) were NaN or infinite, and count as wrong.")
    return Scored(measures=totals, table=table, tables={"scores": curves}, notes=notes)
