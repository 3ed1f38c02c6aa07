"""Evaluations and sweeps as jobs: from one model's records to a Result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from assay.metrics.measures import Measures
from assay.results import gates
from assay.results.contents import Identifier
from assay.results.result import Result
from assay.runner.collector import Collector
from assay.runner.context import Context
from assay.runner.driver import collect
from assay.runner.evaluation import Evaluation, Request
from assay.runner.examples import Examples
from assay.runner.job import Job
from assay.runner.predictions import Predictions
from assay.runner.ranks import Ranks
from assay.runner.recheck import with_rechecks
from assay.runner.step import PerturbationSeries
from assay.runner.worst_case import worst_cases

_AGREEMENT_SAMPLES, _AGREEMENT_PASSES = 64, 512


@dataclass(frozen=True, kw_only=True)
class Scored:
    """A job's own part of the Result, and its totals under resampling."""

    measures: Measures
    table: pd.DataFrame
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()
    draws: dict[str, np.ndarray] = field(default_factory=dict)


Scorer = Callable[[Predictions], Scored]


def float32_agreement(predictions: Predictions, context: Context) -> float | None:
    """The share of a few predictions that plain float32 repeats, or None if the job itself ran in plain float32.

    They are made on clean images, and at each perturbation's greatest strength, where the margins are smallest.
    """
    evaluation, settings, plan = predictions.evaluation, context.settings, predictions.evaluation.request.plan
    if settings.precision == "float32" and not settings.compile:
        return None
    lasts = np.cumsum([len(series.strengths) for series in plan])
    harshest = {
        last: replace(series, strengths=series.strengths[-1:])
        for last, series in zip(lasts, plan, strict=True)
        if isinstance(series, PerturbationSeries)
    }
    count = min(_AGREEMENT_SAMPLES, _AGREEMENT_PASSES // (1 + len(harshest)))
    rows = np.sort(np.argsort(evaluation.source.keys[predictions.samples], kind="stable")[:count])
    plain = evaluation.in_float32(list(harshest.values()))
    alone = replace(context, ranks=Ranks(), settings=replace(settings, progress=False))
    collect([collector := Collector(plain, predictions.samples[rows])], alone, "float32")
    plain.task.begin_scoring((references := collector.records())[0])
    pairs = zip((0, *harshest), references, strict=True)
    return float(np.mean([plain.task.agreement(predictions.by_sample[at].take(rows), own) for at, own in pairs]))


def model_notes(evaluation: Evaluation, agreement: float | None) -> list[str]:
    notes = list(evaluation.network.notes)
    if evaluation.prepared.is_random:
        notes.append(
            "The model answers differently to the same input, so each figure rests on one draw for each image. "
            "Attacks average over several draws, and judge the input that they end on by a fresh one."
        )
    if agreement is not None and agreement < 0.99:
        notes.append(f"Only {agreement:.1%} of a sample of results are the same as plain float32 gives.")
    return notes


def _check_expected(evaluation: Evaluation, expected: Sequence[str]) -> None:
    """Refuse gates on metrics that this run will not have. One sample is run first, to learn the model's classes."""
    if first := evaluation.loader.first_readable(np.arange(len(evaluation.source))):
        evaluation.member.meet(first)
    plan = evaluation.request.plan
    conditions = [(series.name, severity) for series in plan for severity in series.severities]
    conditions += [(case.name, severity) for case in worst_cases(plan) for severity in case.severities]
    for name in expected:
        gates.check_known(name, evaluation.request.job, evaluation.task.metric_names(), conditions)


class EvaluationJob(Job):
    """One model on one data set, whose records `score` turns into the job's own metrics and table."""

    def __init__(self, request: Request, score: Scorer, context: Context) -> None:
        context.check_folders(request.folder)
        self.name, self.folder, self._score, self._context = request.job, request.folder, score, context
        self._collector = Collector(Evaluation(request, context))
        self.workloads = with_rechecks([self._collector])
        if context.settings.expected:
            _check_expected(self._collector.evaluation, context.settings.expected)

    def identifier(self) -> Identifier:
        return self._collector.evaluation.identifier()

    def result(self, identify: Identifier) -> Result:
        evaluation, request = self._collector.evaluation, self._collector.evaluation.request
        predictions = Predictions(evaluation, self._collector.records())
        scored = self._score(predictions)
        if (agreement := float32_agreement(predictions, self._context)) is not None:
            scored.measures.add("float32_agreement", agreement)
        examples = Examples(evaluation.loader, evaluation.settings.seed, evaluation.resize)
        if request.options.pictures and request.has_clean:
            examples.add_strips(evaluation.task, request.plan, predictions.by_sample)
            examples.add_showcases(evaluation.task, predictions.records[0], predictions.analysis.showcases)
        own_notes = [*predictions.analysis.notes, *scored.notes, *model_notes(evaluation, agreement), *examples.notes()]
        return Result(
            job=request.job,
            metrics=scored.measures.public(),
            undefined=scored.measures.reasons,
            table=scored.table,
            tables=scored.tables | predictions.tables(),
            notes=[*predictions.data_notes(), *own_notes],
            settings=predictions.describe(),
            identify=identify,
            environment=evaluation.settings.environment(),
            sample_store=predictions.sample_store(),
            draw_pictures=examples.draw,
        )
