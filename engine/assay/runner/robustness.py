"""A sweep's table and totals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from assay.attacks import diagnostics
from assay.core.formatting import count
from assay.metrics import robustness
from assay.metrics.intervals import bounds
from assay.metrics.measures import Measures
from assay.runner.imagenet_c import NO_CLEAN, Corrupted, add_corruption_errors
from assay.runner.predictions import Predictions
from assay.runner.scoring import Scored
from assay.runner.step import Series

_COUNTS = ["non_finite", "no_gradient", "target_rate", "truths", "one_empty"]
_CONSTANT = "the model does no better on clean data than a constant answer, whose steadiness would be perfect"
_UNLABELLED = "the data has no labels, so there is only agreement with the model's own clean answers"


@dataclass(frozen=True)
class SweepScorer:
    plan: Sequence[Series]
    safe_fraction: float
    weights: Mapping[str, float]
    tree: Corrupted | None
    has_clean: bool

    def _table(self, predictions: Predictions) -> pd.DataFrame:
        """A row per condition, with each metric that the perturbed conditions have."""
        metrics = predictions.metrics()
        if not self.has_clean:
            metrics = metrics.iloc[1:].reindex(metrics.index)
        values = metrics["value"]
        safe = robustness.is_safe(values[0], values, self.safe_fraction) | np.isnan(values[0])
        table = predictions.conditions.join(metrics[["value", "low", "high"]]).assign(
            change=values - values[0], safe=safe
        )
        others = metrics.drop(columns=["value", "low", "high"])
        others = others.loc[:, others.iloc[1:].notna().any()]
        moving = others.drop(columns=_COUNTS, errors="ignore")
        return table.join([others, (moving - moving.iloc[0]).add_suffix("_change")]).join(predictions.worst_classes())

    def _series(self, predictions: Predictions) -> pd.DataFrame:
        """A row for each curve. Attacks count through their worst case alone, so a weak one cannot raise a total."""
        rows = {own.name: (own.distortion.unit, self.weights[own.name], True) for own in self.plan}
        for case in predictions.worst_cases:
            rows[case.name] = case.unit, max(self.weights[name] for name in case.attacks), True
            rows |= dict.fromkeys(case.attacks, (case.unit, 0.0, False))
        return pd.DataFrame(
            [(name, *own) for name, own in rows.items()], columns=["perturbation", "unit", "weight", "in_mpc"]
        )

    def _notes(self, predictions: Predictions, table: pd.DataFrame, totals: Measures) -> list[str]:
        notes = add_corruption_errors(totals, table, self.tree) if self.tree else []
        if tolerance := predictions.evaluation.request.options.tolerance:
            totals.add("images_used", used := len(predictions.samples))
            widest = (table["high"] - table["low"]).max() / 2
            notes.append(
                f"For a tolerance of {tolerance:g}, {used:,} of {len(predictions.evaluation.source):,} images were "
                f"used, in a seeded random order. The widest interval is ±{widest:.4f}."
            )
        if failures := int(table["non_finite"][: len(predictions.by_sample)].sum()):
            notes.append(
                f"The model gave NaN or infinity for {count(failures, 'perturbed image')}. That counts as wrong."
            )
        return notes

    def __call__(self, predictions: Predictions) -> Scored:
        task, table, series = predictions.task, self._table(predictions), self._series(predictions)
        notes, void = diagnostics.review(table, len(predictions.by_sample[0]))
        void |= {case.name: void[case.attacks[0]] for case in predictions.worst_cases if set(case.attacks) <= set(void)}
        names, is_constant = (
            table["perturbation"],
            self.has_clean and (task.is_constant() or task.is_no_better_than_constant()),
        )
        values = table["value"].mask(names.isin(void)).to_numpy()
        scores, overall = robustness.totals(series, names, values, self.safe_fraction, is_constant)
        draws = robustness.totals(series, names, predictions.draws, self.safe_fraction, is_constant)[1]
        counted = [void[name] for name in series["perturbation"][series["in_mpc"]] if name in void]
        reasons = [
            *counted,
            *(each.reasons[task.metric] for each in predictions.measures if task.metric in each.reasons),
        ]
        why = (
            next(iter(reasons), _CONSTANT if is_constant else f"clean {task.metric} is 0")
            if self.has_clean
            else NO_CLEAN
        )
        if not task.is_labelled:
            overall |= {"clean": np.array(np.nan), "mpc": overall["mpc"] * (np.nan if is_constant else 1)}
            table.loc[
                0,
                table.columns.intersection(["value", "low", "high", *predictions.measures[0].values]).difference(
                    _COUNTS
                ),
            ] = np.nan
        totals = Measures()
        for name, value in overall.items():
            totals.add(name, value, _UNLABELLED if name == "clean" and not task.is_labelled else why)
            totals.add_interval(name, predictions.intervals[0][0] if name == "clean" else bounds(draws[name]))
        notes += self._notes(predictions, table, totals)
        for score in ("flatness", "extreme"):
            for name, value in zip(series["perturbation"], scores[score], strict=True):
                totals.add(f"{score}/{name}", value, void.get(name, why))
        totals.include(predictions.analysis.measures)
        curves = series[["perturbation", "unit"]].assign(**scores, weight=series["weight"], in_mpc=series["in_mpc"])
        return Scored(measures=totals, table=table, tables={"scores": curves}, notes=notes, draws=draws)
