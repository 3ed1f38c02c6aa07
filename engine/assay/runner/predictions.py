"""An evaluation's records, with their metrics, intervals and tables."""

import copy
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from assay.core.hashing import digest
from assay.data.loader import left_out
from assay.data.sources.files import FileSource
from assay.metrics.intervals import bounds, resample
from assay.metrics.proportions import LEAST_UNITS
from assay.metrics.strata import each_stratum
from assay.perturb.ct import Acquisition
from assay.runner import worst_case
from assay.runner.evaluation import Evaluation
from assay.store.outcomes import HeldOutcomes, about_images
from assay.store.samples import RecordedSamples
from assay.tasks.analysis import Analysis
from assay.tasks.base import Task


class Predictions:
    """An evaluation's records, on the first rank. Making one has its `task` begin scoring.

    Attributes:
        by_sample: Each condition's records, clean first.
        records: The same, or their groups' where those are scored; and then those of the attacks' worst cases.
        conditions: A row for each of the `records`.
        units: How many samples or groups the bootstrap draws from.
    """

    def __init__(self, evaluation: Evaluation, by_sample: Sequence[pa.Table], task: Task | None = None) -> None:
        self.evaluation, self.by_sample, self.task = evaluation, by_sample, task or evaluation.task
        source, request = evaluation.source, evaluation.request
        self.samples, self.records = by_sample[0]["sample"].to_numpy(), list(by_sample)
        names = source.keys if source.groups is None else source.groups
        units = np.unique(names[self.samples], return_inverse=True)[1]
        self.units = int(units.max() + 1)
        if task is None and request.has_clean:
            self.task.check_readings(by_sample[0])
        if request.options.per_group:
            self.records = self.task.per_group(by_sample, units)
        self.task.begin_scoring(self.records[0])
        if request.options.per_group:
            self.records = worst_case.nested(self.task, request.plan, self.records)
        self.worst_cases, self.conditions = worst_case.worst_cases(request.plan), evaluation.conditions
        self.measures = [self.task.measure(records) for records in self.records]
        for case in self.worst_cases:
            self._add(case)

    def _add(self, case: worst_case.WorstCase) -> None:
        for rows in case.rows:
            values = [self.measures[row].values.get(self.task.metric, np.nan) for row in rows]
            self.records.append(worst_case.lowest(self.task, [self.records[row] for row in rows], values))
            self.measures.append(self.task.measure(self.records[-1]))
        own = {"perturbation": case.name, "severity": case.severities, "strength": case.budgets}
        self.conditions = pd.concat([self.conditions, pd.DataFrame(own)], ignore_index=True)

    @cached_property
    def draws(self) -> np.ndarray:
        """(conditions, draws) values of the headline metric under resampling; NaN where there is to be none."""
        if self.task.no_intervals or self.units < LEAST_UNITS:
            return np.full((len(self.records), 1), np.nan)
        statistics = [self.task.statistic(self.task.metric, records) for records in self.records]
        return resample(statistics, self.units, self.evaluation.settings.seed)

    @cached_property
    def intervals(self) -> tuple[np.ndarray, str]:
        """(conditions, 2) bounds on the headline metric, and the method's name."""
        kind = "samples" if self.evaluation.source.groups is None else "groups"
        method = f"bootstrap over {kind}"
        if exact := list(filter(None, map(self.task.exact_interval, self.records))):
            found, method = np.array([interval for interval, _ in exact]), exact[0][1]
        else:
            found = np.array(list(map(bounds, self.draws)))
        found[np.isnan([own.values.get(self.task.metric, np.nan) for own in self.measures])] = np.nan
        is_too_few = self.units < LEAST_UNITS and np.isnan(found).all()
        return found, self.task.no_intervals or (f"none with fewer than {LEAST_UNITS} {kind}" if is_too_few else method)

    @cached_property
    def analysis(self) -> Analysis:
        if not self.evaluation.request.has_clean:
            return Analysis(tables={})
        return self.task.analysis(self.records[1 : len(self.by_sample)])

    def metrics(self) -> pd.DataFrame:
        """A row per condition: the headline ``value`` with its ``low`` and ``high``, then every metric."""
        values = [
            {
                name: own
                for name, own in each.values.items()
                if not name.endswith(("_low", "_high")) or name == self.task.metric
            }
            for each in self.measures
        ]
        metrics, (low, high) = pd.DataFrame(values), self.intervals[0].T
        return pd.DataFrame({"value": metrics.get(self.task.metric, np.nan), "low": low, "high": high}).join(metrics)

    def worst_classes(self) -> pd.DataFrame:
        """For each condition, the class that lost the most, and how much. It has no columns if classes are many."""
        if not self.evaluation.request.has_clean or (clean := self.task.class_values(self.records[0])) is None:
            return pd.DataFrame()
        changes = pd.DataFrame([self.task.class_values(own) for own in self.records]).reset_index(drop=True) - clean
        changes = changes[changes.min(axis=1) < 0]
        return pd.DataFrame(
            {"worst_class": changes.idxmin(axis=1).astype(str), "worst_class_change": changes.min(axis=1)}
        )

    def _strata(self) -> dict[str, pd.DataFrame]:
        """Every metric under each condition, and each class's clean figures, for each value of each column."""
        source, tables, classes = self.evaluation.source, [], []
        strata = {column: values[self.samples] for column, values in source.strata.items()}
        for names, rows in each_stratum(strata, None if source.groups is None else source.groups[self.samples]):
            part = Predictions(self.evaluation, [each.take(rows) for each in self.by_sample], copy.copy(self.task))
            tables.append(pd.DataFrame(names, part.conditions.index).join([part.conditions, part.metrics()]))
            if (figures := part.task.analysis([]).tables.get("classes")) is not None:
                classes.append(pd.DataFrame(names, figures.index)[["column", "level"]].join(figures))
        return {"strata": pd.concat(tables, ignore_index=True), "strata_classes": pd.concat(classes, ignore_index=True)}

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = dict(self.analysis.tables)
        for name, parts in self.analysis.by_condition.items():
            joined = pd.concat(parts, keys=range(len(parts))).droplevel(1)
            tables[name] = self.evaluation.conditions.join(joined).reset_index(drop=True)
        if self.evaluation.source.strata:
            tables |= self._strata()
        if len(skipped := self.evaluation.loader.skipped()):
            tables["skipped"] = skipped
        return tables

    def data_notes(self) -> list[str]:
        """What holds for any model on this data."""
        evaluation, notes = (
            self.evaluation,
            left_out(self.evaluation.loader.skipped()["id"]) + sorted(self.evaluation.source.notes),
        )
        for distortion in (series.distortion for series in evaluation.request.plan):
            if isinstance(distortion, Acquisition) and distortion.caveat:
                first = evaluation.loader.again(self.samples[:1]).values()
                notes += filter(None, (distortion.caveat(batch.scans[0] if batch.scans else None) for batch in first))
        return notes

    def _data_checksum(self) -> str | None:
        """Of a Dataset's images as they were read, with their labels and groups."""
        clean, source = self.by_sample[0], self.evaluation.source
        if "_checksum" not in clean.column_names or (sums := clean["_checksum"].to_numpy()).min() < 0:
            return None
        return digest([sums, self.samples, source.listing_digest()])

    def describe(self) -> dict[str, Any]:
        groups = None if self.evaluation.source.groups is None else self.units
        counts = {"samples": len(self.samples), "groups": groups, "intervals": self.intervals[1]}
        settings = self.evaluation.describe() | {
            "unlabelled": not self.task.is_labelled or None,
            "constant_answer": self.task.is_constant() or None,
            "data_checksum": self._data_checksum(),
        }
        return {name: settings[name] for name in ("title", "model", "data")} | counts | settings

    def _outcomes(self, model: str | None) -> HeldOutcomes:
        """Only a run whose report may show its pictures and their names says where they lie."""
        source, options = self.evaluation.source, self.evaluation.request.options
        samples, groups = self.records[0]["sample"].to_numpy(), source.shown_groups
        # Units are numbered by their keys, which follow neither the order of the data nor that of patients' names.
        keys = pd.Series(source.keys[samples])
        keys = keys if groups is None else keys.groupby(groups[samples]).transform("min")
        rows = {"id": source.shown_ids[samples], "unit": np.unique(keys, return_inverse=True)[1], "sample": samples}
        if groups is not None:
            rows["id" if options.per_group else "group"] = groups[samples]
        columns, about = self.task.kept_for_pairing(self.records)
        names = self.conditions["perturbation"] + "@" + self.conditions["severity"].astype(str)
        about |= {"model": model, "conditions": ["clean", *names[1:]]}
        is_shown = options.pictures and self.evaluation.request.has_clean
        is_shown = is_shown and not (options.per_group or source.pseudonymise or source.has_scans)
        if (
            is_shown
            and isinstance(source, FileSource)
            and source.lies_in_files
            and source.scaling.leaves_pictures_alone
        ):
            about |= about_images(source.root, source.ids[samples[0]])
        if options.pictures and "_preview" in self.records[0].column_names:
            columns = [*columns, "_preview"]
        return HeldOutcomes(about, pa.table(rows), self.records, columns)

    def sample_store(self, **names: Any) -> RecordedSamples:
        """`names` are further columns, with one value each."""
        evaluation, groups = self.evaluation, self.evaluation.source.shown_groups
        shared = {"id": evaluation.source.shown_ids[self.samples]} | (
            {} if groups is None else {"group": groups[self.samples]}
        )
        conditions = evaluation.conditions.to_dict("records") if evaluation.request.plan else [{}]
        shown = slice(0 if evaluation.request.has_clean else 1, None)
        named, outcomes = [names | each for each in conditions[shown]], self._outcomes(names.get("model"))
        return RecordedSamples(pa.table(shared), named, self.by_sample[shown], partial(copy.copy, outcomes))
