"""Evaluations and sweeps as jobs: from one model's records to a Result."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from assay.metrics.measures import Measures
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

_AGREEMENT_SAMPLES = 64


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
    """Of a few samples, the share on which plain float32 comes to the same. None if that is what ran."""
    evaluation, settings = predictions.evaluation, context.settings
    if (settings.dtype == "float32" and not settings.compile) or not evaluation.request.has_clean:
        return None
    rows = np.sort(np.argsort(evaluation.source.keys[predictions.samples], kind="stable")[:_AGREEMENT_SAMPLES])
    plain = copy.copy(evaluation)
    plain.request, plain.conditions = replace(evaluation.request, plan=()), evaluation.conditions[:1]
    plain.model, plain.task = evaluation.prepared.model, copy.copy(evaluation.task)
    alone = replace(context, ranks=Ranks(), settings=replace(settings, progress=False))
    collect([collector := Collector(plain, predictions.samples[rows])], alone, "float32")
    plain.task.begin_scoring(reference := collector.records()[0])
    return float(plain.task.agreement(predictions.by_sample[0].take(rows), reference).mean())


def model_notes(evaluation: Evaluation, agreement: float | None) -> list[str]:
    notes = list(evaluation.network.notes)
    if evaluation.prepared.is_random:
        notes.append(
            "The model answers differently to the same input, so each figure rests on one draw for each image. "
            "Attacks average over several draws, and judge the input that they end on by a fresh one."
        )
    if agreement is not None and agreement < 0.99:
        notes.append(f"Only {agreement:.1%} of a sample of clean results are the same as plain float32 gives.")
    return notes


class EvaluationJob(Job):
    """One model on one data set, whose records `score` turns into the job's own metrics and table."""

    def __init__(self, request: Request, score: Scorer, context: Context) -> None:
        context.check_folders(request.folder)
        self.name, self.folder, self._score, self._context = request.job, request.folder, score, context
        self._collector = Collector(Evaluation(request, context))
        self.workloads = [self._collector]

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
        own_notes = [*predictions.analysis.notes, *scored.notes, *model_notes(evaluation, agreement)]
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
